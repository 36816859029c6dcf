"""The history of subscriptions, with renewals, grace and customers who are won back."""

from collections.abc import Iterator
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.connections.folders import Place
from churn_pipeline.connections.parquet import column_names, read_parquet
from churn_pipeline.connections.queries import Queries
from churn_pipeline.domain.event_features import SUBSCRIPTIONS
from churn_pipeline.domain.horizon import Horizon
from churn_pipeline.history.log.feeds import TABLE_FILE, Day, Feed
from churn_pipeline.history.log.history import LogHistory
from churn_pipeline.history.moves import Ids, within
from churn_pipeline.history.protocol import ID, LEFT_ON
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.history.timeline import Timeline

# The table's first three columns are the id, the start and the end, whatever their names.
_TERMS = """
    SELECT DISTINCT customer_id, started, coalesce(ended, DATE '9000-01-01') AS ended
    FROM stored t(customer_id, started, ended) WHERE started <= $on"""
# A gap begins on the day after a customer's cover ends, and lasts until their next start.
_GAPS = f"""
    SELECT customer_id, covered + 1 AS left_on, next FROM (
        SELECT customer_id, max(ended) OVER terms AS covered, lead(started) OVER terms AS next
        FROM ({_TERMS})
        WINDOW terms AS (PARTITION BY customer_id ORDER BY started, ended ROWS UNBOUNDED PRECEDING)
    ) WHERE covered < $on AND coalesce(next > covered + 1, true)"""
_CURRENT = f"SELECT DISTINCT customer_id FROM ({_TERMS}) WHERE ended + $grace >= $on ORDER BY 1"
# An end that had not come by then is unknown, since today's table may have overwritten it. So is
# one on the day before, with its renewal: a run may start before that day's billing.
_TIMELINE = f"""
    SELECT place, $on - started AS age, if(ended < $on - 1, $on - ended, NULL) AS since_end,
        started - 1 - max(ended) OVER (
            PARTITION BY place ORDER BY started, ended
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS break
    FROM ({_TERMS}) JOIN wanted USING (customer_id)
    QUALIFY age > 0 OR coalesce(break > 0, true) ORDER BY place, age, ended DESC"""


def subscription_feed(queries: Queries, folder: Place, on: date) -> Feed:
    """Count the terms that began, and the covers that lapsed, on each day."""
    query = f"""
        SELECT day, sum(starts)::int, sum(1 - starts)::int FROM (
            SELECT started AS day, 1 AS starts FROM ({_TERMS})
            UNION ALL SELECT left_on, 0 FROM ({_GAPS})
        ) GROUP BY day ORDER BY day"""
    found = queries.run(query, {"on": on}, stored=[folder / TABLE_FILE])
    rows = zip(*(column.to_pylist() for column in found.columns), strict=True)
    return Feed(days={day: Day(n, n, n, n, lapses=lapses) for day, n, lapses in rows})


class SubscriptionHistory(LogHistory):
    """A customer is current while a row covers the date, or ended within the grace."""

    @property
    def settling(self) -> timedelta:
        return timedelta(self.leaving.wait_days)

    def departures(self, after: date = date.min) -> pa.Table:
        return self._departures.filter(pc.field(LEFT_ON) > after)

    def leavers(self, on: date, horizon: Horizon) -> Ids:
        began = self.departures(on - self.settling)
        return within(self.current(on), began.filter(pc.field(LEFT_ON) <= horizon.after(on))[ID])

    def timelines(self, table: str, ids: Ids, on: date) -> Iterator[Timeline]:
        if table != SUBSCRIPTIONS:
            yield from super().timelines(table, ids, on)
            return
        wanted = pa.table({ID: ids, "place": np.arange(len(ids), dtype=np.int32)})
        rows = self._queries.run(_TIMELINE, {"on": on}, stored=self._file, wanted=wanted)
        yield Timeline(rows, len(ids))

    @property
    def _file(self) -> list[Place]:
        return [self.snapshot.folder / TABLE_FILE]

    @cached_property
    def _departures(self) -> pa.Table:
        query = f"""
            SELECT customer_id, left_on FROM ({_GAPS})
            WHERE left_on + $grace <= $on AND coalesce(next > left_on + $grace, true)"""
        known = {"on": self.today, "grace": self.leaving.wait_days}
        return self._queries.run(query, known, stored=self._file)

    def _current(self, on: date) -> Ids:
        known = {"on": on, "grace": self.leaving.wait_days}
        return self._queries.run(_CURRENT, known, stored=self._file)[0]

    def _known(self, ids: Ids) -> Ids:
        return within(ids, self._table(self.snapshot, [])[0])

    def _rows_of(self, snapshot: Snapshot, ids: Ids, on: date, columns: list[str]) -> pa.Table:
        """Take each customer's newest row that had begun. The file has the newest first."""
        file = snapshot.folder / TABLE_FILE
        starts = read_parquet(file, column_names(file)[1:2])[0]
        rows = self._table(snapshot, columns).filter(pc.less_equal(starts, on))
        return rows.select(columns).take(pc.index_in(ids, rows[0]))
