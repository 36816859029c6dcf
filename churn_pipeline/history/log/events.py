"""The history of a log of events."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.domain.horizon import Horizon
from churn_pipeline.history.log.history import LogHistory
from churn_pipeline.history.moves import Ids, within, without
from churn_pipeline.history.protocol import ID
from churn_pipeline.history.snapshots import Snapshot

_ACTIVE = """
    SELECT DISTINCT customer_id FROM days
    WHERE events > 0 AND day >= $first AND day < $on ORDER BY 1"""
_SILENCES = """
    SELECT customer_id, day, lead(day) OVER (PARTITION BY customer_id ORDER BY day) AS next
    FROM (SELECT DISTINCT customer_id, day FROM days WHERE events > 0 AND day < $today {sampled})"""


class EventHistory(LogHistory):
    """A customer is current with activity in the last `inactive_days`."""

    def leavers(self, on: date, horizon: Horizon) -> Ids:
        return without(self.current(on), self.current(horizon.after(on)))

    def departures(self, after: date = date.min) -> pa.Table:
        query = f"""
            SELECT customer_id, day + $wait + 1 AS left_on FROM ({_SILENCES.format(sampled="")})
            WHERE coalesce(next, $today) > day + $wait AND left_on > $after"""
        known = {"wait": self.leaving.wait_days, "today": self.today, "after": after}
        return self._queries.run(
            query, known, days=self._months(self._activity, date.min, self.today)
        )

    def silences(self, most: int) -> pa.Table:
        """Return some customers' days with activity, each with the `next` one, or NULL."""
        stored = sum(d.customers for t in self._activity for d in self.feeds[t.table].days.values())
        query = _SILENCES.format(sampled=f"AND hash(customer_id) % {stored // most + 1} = 0")
        days = self._months(self._activity, date.min, self.today)
        return self._queries.run(query, {"today": self.today}, days=days)

    def can_leave(self, on: date, ids: Ids) -> NDArray[np.bool_] | None:
        first = self.horizon.after(on) - timedelta(self.leaving.wait_days)
        return None if first >= on else ~pc.is_in(ids, self._active(first, on)).to_numpy()

    def _current(self, on: date) -> Ids:
        return self._active(on - timedelta(self.leaving.wait_days), on)

    def _active(self, first: date, on: date) -> Ids:
        days = self._months(self._activity, first, on)
        return self._queries.run(_ACTIVE, {"first": first, "on": on}, days=days)[0]

    def _known(self, ids: Ids) -> Ids:
        query = "SELECT customer_id FROM wanted SEMI JOIN days USING (customer_id)"
        days = self._months(self._activity, date.min, self.today)
        return within(ids, self._queries.run(query, {}, days=days, wanted=pa.table({ID: ids}))[0])

    def _rows_of(self, snapshot: Snapshot, ids: Ids, on: date, columns: list[str]) -> pa.Table:
        rows = self._table(snapshot, columns)
        return rows.select(columns).take(pc.index_in(ids, rows[0]))
