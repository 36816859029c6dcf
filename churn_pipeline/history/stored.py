"""The history that builds itself, from the snapshots of a source that shows only the present."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.connections.folders import Place
from churn_pipeline.connections.parquet import write_parquet
from churn_pipeline.connections.queries import Queries
from churn_pipeline.domain.decisions import Ledger
from churn_pipeline.domain.horizon import DEFAULT_HORIZON, Horizon
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.leaving import LONG_AGO, leaving_of
from churn_pipeline.history.protocol import ID, LEFT_ON, MARK, SEEN_ON, History
from churn_pipeline.history.sightings import (
    Link,
    compare,
    has_marks,
    marks_in,
    sightings,
    stored_links,
)
from churn_pipeline.history.snapshots import Snapshot

# A leaver is first seen as one on the night that their mark changed. If it is the mark's age that
# makes them one, they left on the first night on which it was old enough.
_DEPARTURES = """
    WITH judged AS (
        SELECT *, mark + $wait_days AS due, coalesce(due <= seen_on, false) AS has_left
        FROM ({sightings}) WHERE seen_on >= $first
    ),
    suspects AS (
        SELECT customer_id FROM judged WHERE has_left UNION SELECT customer_id FROM imported
    ),
    followed AS (
        SELECT *, lag(has_left, 1, false) OVER nights AS had_left,
            lag(seen_on, 1, $first) OVER nights AS seen_before
        FROM judged SEMI JOIN suspects USING (customer_id)
        WINDOW nights AS (PARTITION BY customer_id ORDER BY seen_on, is_change DESC)
    ),
    departed AS (
        SELECT customer_id, day AS left_on FROM (
            SELECT customer_id, if(is_change, seen_on, due) AS since FROM followed
            WHERE has_left AND NOT had_left AND (is_change OR due > seen_before)
        ) ASOF JOIN looked_on ON since <= day
        WHERE day > $first AND NOT (day > $imported_from AND day <= $imported_until)
        UNION SELECT customer_id, left_on FROM imported
    )
    SELECT * FROM departed d WHERE NOT EXISTS (
        SELECT 1 FROM followed back WHERE back.customer_id = d.customer_id
        AND back.is_present AND NOT back.has_left
        AND back.seen_on > d.left_on AND back.seen_on < d.left_on + $glitch_days
    )"""
_LAST_SEEN = """
    SELECT customer_id, max(seen_on) AS seen_on FROM (
        SELECT customer_id, seen_on FROM ({sightings})
        WHERE is_present AND NOT coalesce(mark + $wait_days <= seen_on, false)
    ) ANTI JOIN staying USING (customer_id) GROUP BY ALL"""


@dataclass(frozen=True, kw_only=True)
class Nights:
    """The sound nights before a snapshot's own, which today's rule of leaving can judge."""

    days: dict[str, date] = field(default_factory=dict)  # by the id of each day's last run
    snapshots: list[Snapshot] = field(default_factory=list)  # those still stored, newest first
    damaged: set[str] = field(default_factory=set)  # files that are to be done without
    sightings: "Place | None" = None  # the folder
    imported_days: list[date] = field(default_factory=list)  # on which 0.1.0 noted who had left
    imported: Callable[[date], pa.Table] | None = None  # what it noted after a date


class StoredHistory(History):
    def __init__(
        self,
        snapshot: Snapshot,
        settings: Settings,
        queries: Queries,
        ledger: Ledger,
        nights: Nights,
    ) -> None:
        self.snapshot, self.kinds = snapshot, settings.snapshot_columns
        self.leaving, self.horizon = leaving_of(settings.source), settings.source.churn_horizon
        self._queries, self._ledger, self._nights = queries, ledger, nights
        # A day's first run may have stored a column that a later one was told to leave out.
        by_use = sorted(nights.snapshots, key=lambda s: (len(self._sound_columns(s)), s.run_number))
        self._snapshots = {then.manifest.as_of: then for then in (*by_use, snapshot)}
        self._departures: tuple[date, pa.Table] | None = None  # all after that date

    @property
    def shows_leavers(self) -> bool:
        return self.leaving.keeps_leavers

    def dates(self) -> list[date]:
        # Months reach further back than weeks, in case a short horizon has only been tried.
        oldest = min(h.history_from(self.today) for h in (self.horizon, Horizon(DEFAULT_HORIZON)))
        return sorted(day for day in self._snapshots if day >= oldest)

    def looked_on(self) -> list[date]:
        return self._looked_on

    def columns_on(self, day: date) -> set[str]:
        return self._sound_columns(self._snapshots[day]) if day in self._snapshots else set()

    def _sound_columns(self, then: Snapshot) -> set[str]:
        alike = {name for name, _ in self.kinds.items() & then.manifest.kinds.items()}
        return alike - self._ledger.redefined_after(then.run_number) if then.run_number else alike

    def customers(self, on: date, columns: list[str] | None = None) -> pa.Table:
        columns = [*self.kinds] if columns is None else columns
        rows = self._current(self._snapshots[on], [*self.columns_on(on).intersection(columns)])
        return self.with_gaps(rows, columns).sort_by(self.id)

    def departures(self, after: date = date.min) -> pa.Table:
        found = self._departures
        if found is None or after < found[0]:
            # Recent departures are cheap to find. Each longer look goes at least twice as far.
            reach = found[0] if found else self.today
            since = min(after.toordinal(), 2 * reach.toordinal() - self.today.toordinal())
            day = date.fromordinal(max(since, 1))
            found = self._departures = day, self._find_departures(day)
        return found[1].filter(pc.field(LEFT_ON) > after)

    def last_seen(self) -> pa.Table:
        return self._last_seen

    def outcomes_key(self, on: date, horizon: Horizon) -> str:
        is_settled = (self.today - horizon.after(on)).days > self.leaving.glitch_days
        return "settled" if is_settled else super().outcomes_key(on, horizon)

    def record(self) -> None:
        assert self._nights.sightings is not None
        for link, rows in self._unrecorded.items():
            write_parquet(self._nights.sightings / link.file_name, rows)

    def _current(self, snapshot: Snapshot, columns: list[str]) -> pa.Table:
        manifest = snapshot.manifest
        is_judged = manifest.meaning == self.leaving.meaning
        marks = manifest.label if is_judged else str(self.leaving.column)
        pieces = []
        for part in snapshot.parts([*dict.fromkeys([self.id, *columns, marks])]):
            left = (
                snapshot.has_left(part)
                if is_judged
                else self.leaving.has_left(part, manifest.as_of)
            )
            pieces.append(part.filter(pc.invert(left.fill_null(False))).select([self.id, *columns]))
        return pa.concat_tables(pieces)

    @cached_property
    def _days(self) -> dict[str, date]:
        return self._nights.days | {self.snapshot.folder.name: self.today}

    @cached_property
    def _recorded(self) -> dict[Link, Place]:
        folder = self._nights.sightings
        links = stored_links(folder) if folder else {}
        return {
            link: file
            for link, file in links.items()
            if {*link} <= self._days.keys() and str(file) not in self._nights.damaged
        }

    @cached_property
    def _pairs(self) -> dict[Link, tuple[Snapshot, Snapshot]]:
        """Return the stored snapshots that have not been compared with the one before them."""
        stored = (*reversed(self._nights.snapshots), self.snapshot)
        marked = [s for s in stored if s.folder.name in self._days and has_marks(s, self.leaving)]
        marked.sort(key=lambda then: then.manifest.as_of)
        compared_with = {link.later: self._days[link.earlier] for link in sorted(self._recorded)}
        return {
            Link(later.folder.name, earlier.folder.name): (earlier, later)
            for earlier, later in pairwise(marked)
            if compared_with.get(later.folder.name, date.min) < earlier.manifest.as_of
        }

    @cached_property
    def _unrecorded(self) -> dict[Link, pa.Table]:
        return {link: compare(*pair, self.leaving) for link, pair in self._pairs.items()}

    @cached_property
    def _looked_on(self) -> list[date]:
        linked = {self._days[run_id] for link in self._recorded for run_id in link}
        return sorted({*linked, *self._snapshots, *self._nights.imported_days})

    def _sightings_after(self, day: date, *more: pa.Table) -> tuple[str, dict[str, Any]]:
        """Return a query for the sightings from a night on, and its inputs."""
        files = [file for link, file in self._recorded.items() if self._days[link.later] > day]
        fresh = [rows for link, rows in self._unrecorded.items() if self._days[link.later] > day]
        inputs: dict[str, Any] = {"fresh": pa.concat_tables([self._nobody, *fresh, *more])}
        inputs |= {"recorded": files} if files else {}
        return " UNION ALL ".join(f"FROM {name}" for name in inputs), inputs

    @cached_property
    def _nobody(self) -> pa.Table:
        ids = self.snapshot.part(0, [self.id])[0][:0]
        marks = pa.table({ID: ids, MARK: pa.nulls(0, pa.date32())})
        return sightings(marks, self.today, is_change=False)

    def _find_departures(self, after: date) -> pa.Table:
        nights, looked_on = self._nights, self._looked_on
        first = looked_on[max(bisect_left(looked_on, after + timedelta(1)) - 1, 0)]
        none = self._nobody.select([ID, SEEN_ON]).rename_columns([ID, LEFT_ON])
        if first == self.today:
            return none
        lapsed = []  # whose marks have grown old without changing
        if self.leaving.holds_dates and has_marks(self.snapshot, self.leaving):
            since = max(first - timedelta(self.leaving.wait_days), LONG_AGO)
            until = self.today - timedelta(self.leaving.wait_days)
            is_due = (pc.field(MARK) > since) & (pc.field(MARK) <= until)
            lapsed = [
                sightings(part.filter(is_due), self.today, is_change=False)
                for part in marks_in(self.snapshot, self.leaving)
            ]
        query, inputs = self._sightings_after(first, *lapsed)
        is_imported = nights.imported and nights.imported_days and first < nights.imported_days[-1]
        parameters = {
            "first": first,
            "wait_days": self.leaving.wait_days,
            "glitch_days": self.leaving.glitch_days,
            "imported_from": min(nights.imported_days, default=first),
            "imported_until": max(nights.imported_days, default=first),
        }
        return self._queries.run(
            _DEPARTURES.format(sightings=query),
            parameters,
            looked_on=pa.table({"day": looked_on}),
            imported=nights.imported(first) if nights.imported and is_imported else none,
            **inputs,
        ).filter(pc.field(LEFT_ON) <= self.today)

    @cached_property
    def _last_seen(self) -> pa.Table:
        staying = self._current(self.snapshot, []).rename_columns([ID])
        query, inputs = self._sightings_after(date.min)
        parameters = {"wait_days": self.leaving.wait_days}
        others = self._queries.run(
            _LAST_SEEN.format(sightings=query), parameters, staying=staying, **inputs
        )
        today = staying.append_column(SEEN_ON, pa.repeat(self.today, len(staying)))
        return pa.concat_tables([today, others])
