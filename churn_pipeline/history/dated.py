"""The history of a source that has a row for each customer and date.

Its snapshot holds the rows in a file for each month, and every date's marks in one more.
"""

from datetime import date, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.connections.folders import read_json
from churn_pipeline.connections.parquet import column_names, read_parquet
from churn_pipeline.connections.queries import Queries
from churn_pipeline.domain.decisions import Ledger
from churn_pipeline.domain.horizon import Horizon
from churn_pipeline.domain.rhythm import REMEMBERED_DAYS, Move, Movement
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.impossible import are_few, blanked, count_impossible
from churn_pipeline.history.leaving import leaving_of
from churn_pipeline.history.moves import Moves, within, without
from churn_pipeline.history.protocol import ID, LEFT_ON, SEEN_ON, History
from churn_pipeline.history.snapshots import Snapshot

MARKS_FILE = "marks.parquet"
CHECKS_FILE = "history-checks.json"  # validation's verdict on each past date
_DEPARTURES_FILE = "departures.parquet"  # which format 1 has in place of the marks

# Columns go by their place, as c0 (the id) and c1 (the date): DuckDB takes Age and age for one.
_CURRENT = """
    SELECT c0 {columns} FROM (
        FROM months t({places}) WHERE c1 BETWEEN $oldest AND $day
        QUALIFY row_number() OVER (PARTITION BY c0 ORDER BY c1 DESC) = 1
    ) ANTI JOIN gone ON customer_id = c0 AND ($is_final OR left_on >= c1)
    ORDER BY c0"""
_USUAL_GAP = """
    SELECT coalesce(floor(median(gap)), 31)::int FROM (
        SELECT seen_on - lag(seen_on) OVER (PARTITION BY customer_id ORDER BY seen_on) AS gap
        FROM marks WHERE seen_on >= $since
    ) WHERE gap > 0"""
# A customer whose next row is not yet overdue counts as seen today.
_LAST_SEEN = """
    SELECT customer_id, if(max(seen_on) + $overdue_days >= $today, $today, max(seen_on)) AS seen_on
    FROM marks t(customer_id, seen_on) GROUP BY customer_id"""


# For each date: the customers with a row, and what had become of them by the next date.
_PAST_MOVEMENTS = """
    WITH dates AS (
        SELECT day, lead(day) OVER (ORDER BY day) AS next FROM (SELECT unnest($days::date[]) AS day)
    ),
    ends AS (SELECT customer_id, max(seen_on) AS last_seen FROM marks GROUP BY ALL)
    SELECT next, day, count(*) AS current, count(left_on) FILTER (left_on <= next) AS leavers,
        count(*) FILTER (last_seen = day AND left_on IS NULL) AS vanished
    FROM marks JOIN dates ON seen_on = day JOIN ends USING (customer_id)
    ASOF LEFT JOIN gone ON gone.customer_id = marks.customer_id AND left_on > day
    WHERE next IS NOT NULL GROUP BY ALL ORDER BY day"""


def month_file(day: date) -> str:
    return f"history-{day.year:04}-{day.month:02}.parquet"


def _up_to_date(history: History) -> pa.ChunkedArray:
    """Return those whose latest row is not overdue."""
    return history.last_seen().filter(pc.field(SEEN_ON) >= history.today)[ID]


class DatedHistory(History):
    def __init__(
        self, snapshot: Snapshot, settings: Settings, queries: Queries, ledger: Ledger
    ) -> None:
        assert snapshot.manifest.history
        self.snapshot, self.kinds = snapshot, settings.snapshot_columns
        self.leaving, self.horizon = leaving_of(settings.source), settings.source.churn_horizon
        self._queries, self._rows = queries, snapshot.manifest.history
        self._starts = {
            name: made.since or date.min for name, made in ledger.redefinitions().items()
        }

    def dates(self) -> list[date]:
        return self._rows.dates

    def looked_on(self) -> list[date]:
        return self._rows.dates

    def horizon_end(self, day: date, horizon: Horizon) -> date | None:
        if not self.leaving.has_exact_days:
            return super().horizon_end(day, horizon)
        end = horizon.after(day)
        return end if self.dates()[0] <= day and end <= self.today else None

    def columns_on(self, day: date) -> set[str]:
        file = self.snapshot.folder / CHECKS_FILE
        broken = read_json(file).get(str(day), {}).get("broken", ()) if file.exists() else ()
        return {
            name for name in self._readable_on(day) if self.snapshot.stored_name(name) not in broken
        }

    def customers(self, on: date, columns: list[str] | None = None) -> pa.Table:
        columns = [*self.kinds] if columns is None else columns
        rows = self.current(on, [*self.columns_on(on).intersection(columns)])
        ranges = {
            name: possible
            for name, possible in self.snapshot.manifest.possible.items()
            if name in rows.column_names
            and are_few(count_impossible(rows[name], possible), len(rows) - rows[name].null_count)
        }
        return self.with_gaps(blanked(rows, ranges), columns)

    def current(self, day: date, columns: list[str], max_age_days: int | None = None) -> pa.Table:
        """Return the latest row of everyone who has a recent one and has not left, in id order."""
        oldest = day - timedelta(max_age_days or self._rows.max_row_age_days)
        days = [d for d in self.dates() if oldest <= d <= day] or self.dates()[-1:]
        files = [self.snapshot.folder / name for name in sorted({*map(month_file, days)})]
        stored = {name: f"c{place}" for place, name in enumerate(column_names(files[0]))}
        selected = "".join(
            f", if(c1 >= '{self._starts.get(name, date.min)}', "
            f"{stored[self.snapshot.stored_name(name)]}, NULL)"
            for name in columns
        )
        return self._queries.run(
            _CURRENT.format(columns=selected, places=", ".join(stored.values())),
            {"oldest": oldest, "day": day, "is_final": self.leaving.is_final},
            months=files,
            gone=self._departures.filter(pc.field(LEFT_ON) <= day),
        ).rename_columns([self.id, *columns])

    def departures(self, after: date = date.min) -> pa.Table:
        return self._departures.filter(pc.field(LEFT_ON) > after)

    def last_seen(self) -> pa.Table:
        return self._last_seen

    def moves_since(self, earlier: History | None) -> Moves | None:
        if earlier is None and (len(self.dates()) < 2 or self._overdue_days):
            return None
        now, has_left = self.snapshot.read([self.id])[0], self._departures[ID]
        if earlier is None:  # the source's own previous date stands in, for who is missing alone
            was = awaited = self._with_a_row_on(self.dates()[-2])
            had_left = now[:0]
        else:
            was = earlier.snapshot.read([earlier.id])[0]
            awaited, had_left = within(was, _up_to_date(earlier)), earlier.departures()[ID]
        # If the newest date itself is gone, so is everyone's latest row.
        seen = now[:0] if earlier and earlier.today > self.today else _up_to_date(self)
        returned = without(within(now, had_left), was)
        return Moves(
            current=len(was),
            leavers=pc.count_distinct(had_left).as_py(),
            ids={
                Move.LEFT: within(without(was, now), has_left) if earlier else now[:0],
                Move.RETURNED: returned,
                Move.VANISHED: without(awaited, seen, without(has_left, now)),
                Move.ARRIVED: without(now, was, had_left),
            },
            doubtful=now[:0] if self.leaving.runs_on_time else returned,
        )

    def past_movements(self) -> list[Movement]:
        days = [day for day in self.dates()[:-1] if (self.today - day).days <= REMEMBERED_DAYS]
        if len(days) < 2 or self._overdue_days or self.snapshot.manifest.format == 1:
            return []
        marks = [self.snapshot.folder / MARKS_FILE]
        found = self._queries.run(
            _PAST_MOVEMENTS, {"days": days}, marks=marks, gone=self._departures
        )
        return [
            Movement(
                on=row["next"],
                days=(row["next"] - row["day"]).days,
                current=row["current"],
                leavers=0,
                counts={Move.LEFT: row["leavers"], Move.VANISHED: row["vanished"]},
            )
            for row in found.to_pylist()
        ]

    def dated_leaving_dates(self) -> pa.Table | None:
        return (
            read_parquet(self.snapshot.folder / MARKS_FILE) if self.leaving.has_exact_days else None
        )

    def _with_a_row_on(self, day: date) -> pa.ChunkedArray:
        rows = read_parquet(self.snapshot.folder / MARKS_FILE, [ID, SEEN_ON])
        return rows.filter(pc.field(SEEN_ON) == day)[ID]

    def unchecked_dates(self) -> list[date]:
        return sorted(
            {*self.grid(), *self.horizon.lookback(self.today, self.dates())} - {self.today}
        )

    def count_before(self) -> int | None:
        earlier = self.horizon.lookback(self.today, self.dates())
        return len(self.current(earlier[0], [])) if earlier else self.snapshot.manifest.rows

    def suggested_settings(self) -> dict[str, Any]:
        since = {"since": self.today - timedelta(400)}
        gap = self._queries.run(_USUAL_GAP, since, marks=[self.snapshot.folder / MARKS_FILE])
        return {"max_row_age_days": max(2 * gap[0][0].as_py() + 3, self.leaving.wait_days)}

    def _readable_on(self, day: date) -> set[str]:
        alike = self.kinds.items() & self.snapshot.manifest.kinds.items()
        return {name for name, _ in alike if self._starts.get(name, day) <= day}

    @cached_property
    def _overdue_days(self) -> int:
        """Where customers have dates of their own, a row is missed only once it is overdue."""
        gap = (self._rows.max_row_age_days - 3) // 2
        steps = np.diff([*map(date.toordinal, self.dates())])
        return gap if len(steps) and np.median(steps) < gap / 2 else 0

    @cached_property
    def _departures(self) -> pa.Table:
        folder, as_of = self.snapshot.folder, self.snapshot.manifest.as_of
        if self.snapshot.manifest.format == 1:
            return read_parquet(folder / _DEPARTURES_FILE)
        rule = self.leaving.dated_departures
        known = {"wait_days": self.leaving.wait_days, "overdue_days": self._overdue_days}
        return self._queries.run(
            f"WITH dates AS (SELECT DISTINCT seen_on AS day FROM marks) FROM ({rule})"
            " WHERE left_on <= $as_of",
            {name: value for name, value in known.items() if f"${name}" in rule} | {"as_of": as_of},
            marks=[folder / MARKS_FILE],
        )

    @cached_property
    def _last_seen(self) -> pa.Table:
        months = [self.snapshot.folder / name for name in sorted({*map(month_file, self.dates())})]
        parameters = {"today": self.today, "overdue_days": self._overdue_days}
        return self._queries.run(_LAST_SEEN, parameters, marks=months)
