"""The history that builds itself, from the snapshots of a source that shows only the present."""

from bisect import bisect_left
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cache, cached_property, partial
from itertools import pairwise
from threading import Lock
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.connections.folders import Place
from churn_pipeline.connections.parquet import read_parquet, write_parquet
from churn_pipeline.connections.queries import Queries
from churn_pipeline.domain.decisions import Ledger
from churn_pipeline.domain.horizon import DEFAULT_HORIZON, Horizon
from churn_pipeline.domain.rhythm import Move
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.leaving import LONG_AGO, leaving_of
from churn_pipeline.history.moves import Moves, joined, within, without
from churn_pipeline.history.protocol import ID, LEFT_ON, MARK, SEEN_ON, History
from churn_pipeline.history.sightings import (
    IS_CHANGE,
    IS_PRESENT,
    Link,
    compare,
    composed,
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
            OR day > $first AND list_contains($resumed_days::date[], day)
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
_LAST_SEEN_AS_LEAVERS = """
    SELECT customer_id FROM ({sightings}) SEMI JOIN newcomers USING (customer_id) WHERE is_present
    GROUP BY ALL HAVING arg_max(coalesce(mark + $wait_days <= seen_on, false), seen_on)"""
_REMEMBERED_ABSENCE = timedelta(days=35)


@dataclass(frozen=True, kw_only=True)
class Nights:
    """The sound nights before a snapshot's own, which today's rule of leaving can judge."""

    days: dict[str, date] = field(default_factory=dict)  # by the id of each day's last run
    snapshots: list[Snapshot] = field(default_factory=list)  # those still stored, newest first
    damaged: set[str] = field(default_factory=set)  # files that are to be done without
    sightings: "Place | None" = None  # the folder
    retracted: Collection[str] = ()  # the ids of runs whose sightings only lead across a gap
    imported_days: list[date] = field(default_factory=list)  # on which 0.1.0 noted who had left
    resumed_days: list[date] = field(default_factory=list)  # the first sound ones after a gap
    imported: Callable[[date], pa.Table] | None = None  # what it noted after a date


def _composed_from(files: list[Place], earlier: date, later: date) -> pa.Table:
    return composed([*map(read_parquet, files)], earlier, later)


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
        self._snapshots = {then.manifest.data_date: then for then in (*by_use, snapshot)}
        self._departures: tuple[date, pa.Table] | None = None  # all after that date
        self._compared: dict[Link, pa.Table] = {}
        self._comparing = Lock()  # the checks and the scoring ask at the same time

    @property
    def rests_on_earlier_nights(self) -> bool:
        return True

    @property
    def idle_since(self) -> str | None:
        return self.leaving.column if self.leaving.runs_on_time else None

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
        return then.sound_columns(self.kinds, self._ledger)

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

    def moves_since(self, earlier: History | None) -> Moves | None:
        if earlier is None or not has_marks(earlier.snapshot, self.leaving):
            return None
        rows, leaving = self._compare(earlier.snapshot, self.snapshot), self.leaving
        was, changes = rows.filter(~pc.field(IS_CHANGE)), rows.filter(pc.field(IS_CHANGE))
        now, absent = (
            changes.filter(pc.field(IS_PRESENT)),
            changes.filter(~pc.field(IS_PRESENT))[ID],
        )

        def leavers(seen: pa.Table, day: date) -> pa.ChunkedArray:
            return seen[ID].filter(leaving.is_due(seen[MARK], day))

        had_left, has_left = leavers(was, earlier.today), leavers(changes, self.today)
        stayers, arrived = without(was[ID], had_left), without(now[ID], was[ID])
        lapsed = without(pa.concat_tables(self._lapsed(earlier.today))[ID], now[ID])
        if leaving.keeps_leavers:
            gone = joined(had_left, self._left_and_went_missing(arrived, earlier))
        else:
            gone = within(arrived, departed := earlier.departures()[ID])
        back = now.filter(pc.is_in(now[ID], without(gone, has_left)))
        then = earlier.snapshot.manifest
        return Moves(
            current=then.current_customers,
            leavers=then.leavers if leaving.keeps_leavers else len(departed),
            ids={
                Move.LEFT: joined(within(has_left, stayers), lapsed),
                Move.RETURNED: back[ID],
                Move.VANISHED: without(within(absent, stayers), has_left),
                Move.ARRIVED: arrived,
            },
            doubtful=back[ID].filter(back[MARK].is_null()) if leaving.runs_on_time else back[ID],
        )

    def _left_and_went_missing(self, ids: pa.ChunkedArray, earlier: History) -> pa.ChunkedArray:
        """Return those of these newcomers who were leavers when last seen, not long ago."""
        if not (len(ids) and isinstance(earlier, StoredHistory)):
            return ids[:0]
        query, inputs = earlier._sightings_after(self.today - _REMEMBERED_ABSENCE)
        parameters = {"wait_days": self.leaving.wait_days}
        newcomers = pa.table({ID: ids})
        return self._queries.run(
            _LAST_SEEN_AS_LEAVERS.format(sightings=query), parameters, newcomers=newcomers, **inputs
        )[ID]

    def outcomes_key(self, on: date, horizon: Horizon) -> str:
        is_settled = (self.today - horizon.after(on)).days > self.leaving.glitch_days
        return "settled" if is_settled else super().outcomes_key(on, horizon)

    def record(self) -> None:
        assert self._nights.sightings is not None
        for link, rows in self._unrecorded.items():
            write_parquet(self._nights.sightings / link.file_name, rows())

    def _current(self, snapshot: Snapshot, columns: list[str]) -> pa.Table:
        manifest = snapshot.manifest
        is_judged = manifest.meaning == self.leaving.meaning
        marks = manifest.label if is_judged else str(self.leaving.column)
        pieces = []
        for part in snapshot.parts([*dict.fromkeys([self.id, *columns, marks])]):
            left = (
                snapshot.has_left(part)
                if is_judged
                else self.leaving.has_left(part, manifest.data_date)
            )
            pieces.append(part.filter(pc.invert(left.fill_null(False))).select([self.id, *columns]))
        return pa.concat_tables(pieces)

    @cached_property
    def _days(self) -> dict[str, date]:
        return self._nights.days | {self.snapshot.folder.name: self.today}

    @cached_property
    def _stored(self) -> dict[Link, Place]:
        folder = self._nights.sightings
        links = stored_links(folder) if folder else {}
        return {link: file for link, file in links.items() if str(file) not in self._nights.damaged}

    @cached_property
    def _recorded(self) -> dict[Link, Place]:
        """Return each sound night's file: the one that reaches least far back."""
        sound = [link for link in self._stored if {*link} <= self._days.keys()]
        nearest = {
            link.later: link for link in sorted(sound, key=lambda link: self._days[link.earlier])
        }
        return {link: self._stored[link] for link in nearest.values()}

    @cached_property
    def _unrecorded(self) -> dict[Link, Callable[[], pa.Table]]:
        """Return how to compare each night that has no file yet with the sound one before it."""
        stored = (*reversed(self._nights.snapshots), self.snapshot)
        marked = [s for s in stored if s.folder.name in self._days and has_marks(s, self.leaving)]
        marked.sort(key=lambda then: then.manifest.data_date)
        found = self._across_gaps()
        compared_with = {link.later: self._days[link.earlier] for link in (*self._recorded, *found)}
        return found | {
            Link(later.folder.name, earlier.folder.name): partial(self._compare, earlier, later)
            for earlier, later in pairwise(marked)
            if compared_with.get(later.folder.name, date.min) < earlier.manifest.data_date
        }

    def _across_gaps(self) -> dict[Link, Callable[[], pa.Table]]:
        """Join up the files that lead through retracted nights. The snapshots may be gone."""
        leads_to = {link.later: link for link in sorted(self._stored)}
        found: dict[Link, Callable[[], pa.Table]] = {}
        for link in (link for link in leads_to.values() if link.later in self._days):
            steps = [link]
            while steps[0].earlier in self._nights.retracted and steps[0].earlier in leads_to:
                steps.insert(0, leads_to[steps[0].earlier])
            across = Link(link.later, steps[0].earlier)
            if across.earlier in self._days and across not in self._stored:
                files = [self._stored[step] for step in steps]
                days = self._days[across.earlier], self._days[across.later]
                found[across] = cache(partial(_composed_from, files, *days))
        return found

    def _compare(self, earlier: Snapshot, later: Snapshot) -> pa.Table:
        with self._comparing:
            if (link := Link(later.folder.name, earlier.folder.name)) not in self._compared:
                self._compared[link] = compare(earlier, later, self.leaving)
            return self._compared[link]

    @cached_property
    def _looked_on(self) -> list[date]:
        linked = {self._days[run] for link in (*self._recorded, *self._unrecorded) for run in link}
        return sorted({*linked, *self._snapshots, *self._nights.imported_days})

    def _lapsed(self, since: date) -> list[pa.Table]:
        """Return today's sightings of those whose marks have grown old enough since a day."""
        if not (self.leaving.holds_dates and has_marks(self.snapshot, self.leaving)):
            return [self._nobody]
        wait = timedelta(self.leaving.wait_days)
        is_due = (pc.field(MARK) > max(since - wait, LONG_AGO)) & (
            pc.field(MARK) <= self.today - wait
        )
        return [
            sightings(part.filter(is_due), self.today, is_change=False)
            for part in marks_in(self.snapshot, self.leaving)
        ]

    def _sightings_after(self, day: date, *more: pa.Table) -> tuple[str, dict[str, Any]]:
        """Return a query for the sightings from a night on, and its inputs."""
        files = [file for link, file in self._recorded.items() if self._days[link.later] > day]
        fresh = [rows() for link, rows in self._unrecorded.items() if self._days[link.later] > day]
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
        query, inputs = self._sightings_after(first, *self._lapsed(first))
        is_imported = nights.imported and nights.imported_days and first < nights.imported_days[-1]
        parameters = {
            "first": first,
            "wait_days": self.leaving.wait_days,
            "glitch_days": self.leaving.glitch_days,
            "resumed_days": nights.resumed_days,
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
