"""Who was a customer on each past date, what they looked like then, and who has left since."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.connections.folders import read_json
from churn_pipeline.connections.ids import IdSet
from churn_pipeline.domain.horizon import Horizon
from churn_pipeline.domain.schema import Kind
from churn_pipeline.history.conforming import ID, LEFT_ON
from churn_pipeline.history.dated import DatedRows
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.sources.values import ARROW_TYPES

CHECKS_FILE = "history-checks.json"
Mask = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class Timeline:
    """History as it was known on `today`."""

    today: date
    horizon: Horizon
    id: str
    kinds: dict[str, Kind]
    dates: list[date]  # that have rows
    customers: Callable[[date], pa.Table]  # those current on a date, in the same order each time
    departures: Callable[[], pa.Table]
    is_stored: bool = False  # by the pipeline, so that it has rows of no other dates
    # Where leavers are found by comparing one date's rows with another's: those dates.
    looked_on: list[date] | None = None
    # Where customers can vanish without having left: those still seen on a date, or later.
    accounted_for: Callable[[date], pa.ChunkedArray] | None = None
    unsound: dict[date, list[str]] = field(default_factory=dict)

    @property
    def grid(self) -> list[date]:
        return self.horizon.first_of_periods(self.dates)

    def matured(self) -> list[date]:
        return [day for day in self.grid if self.horizon_end(day)]

    def horizon_end(self, day: date) -> date | None:
        """None until it has passed, or if no snapshot was taken near enough to it."""
        end = self.horizon.after(day)
        if end > self.today or self.looked_on is None:
            return end if end <= self.today else None
        nearest = min(self.looked_on, key=lambda looked: abs(looked - end))
        return nearest if abs(nearest - end).days <= self.horizon.days / 4 else None

    def outcome(self, day: date, ids: pa.ChunkedArray) -> tuple[Mask, Mask]:
        """Whether each left within the horizon after a matured `day`, and whether that is known."""
        gone, end = self.departures(), self.horizon_end(day)
        later = gone.filter(pc.field(LEFT_ON) > day)
        left = pc.is_in(ids, later.filter(pc.field(LEFT_ON) <= end)[ID]).to_numpy()
        if self.accounted_for is None or end is None:
            return left, np.ones(len(ids), bool)
        known = pc.or_(pc.is_in(ids, later[ID]), pc.is_in(ids, self.accounted_for(end)))
        return left, known.to_numpy()

    def rows(self, day: date) -> pa.Table:
        """The id and today's columns. One that did not exist then, or was broken, is all gaps."""
        stored = self.customers(day)
        sound = set(stored.column_names) - set(self.unsound.get(day, ()))
        columns = {
            name: stored[name] if name in sound else pa.nulls(len(stored), ARROW_TYPES[kind])
            for name, kind in self.kinds.items()
        }
        return pa.table({self.id: stored[self.id]} | columns)


def dated_timeline(snapshot: Snapshot, horizon: Horizon) -> Timeline:
    manifest, checks = snapshot.manifest, snapshot.folder / CHECKS_FILE
    assert manifest.history
    stored = DatedRows(snapshot.folder, manifest.id, manifest.history)
    checked = read_json(checks) if checks.exists() else {}
    return Timeline(
        today=manifest.data_date,  # later departures may not have been loaded yet
        horizon=horizon,
        id=manifest.id,
        kinds=manifest.kinds,
        dates=manifest.history.dates,
        customers=stored.current,
        departures=lambda: stored.departures,
        looked_on=None if manifest.history.has_leaving_dates else manifest.history.dates,
        accounted_for=stored.seen_around,
        unsound={date.fromisoformat(day): found["broken"] for day, found in checked.items()},
    )


def stored_timeline(
    today: Snapshot,
    snapshots: Iterable[Snapshot],
    horizon: Horizon,
    *,
    looked_on: Collection[date],
    departures: Callable[[], pa.Table],
    unsound: dict[date, list[str]],
    leavers_are_deleted: bool,
) -> Timeline:
    """From the pipeline's own snapshots, one for each day."""
    manifest = today.manifest
    by_day = {snapshot.manifest.as_of: snapshot for snapshot in (*snapshots, today)}

    def customers(day: date) -> pa.Table:
        then = by_day[day]
        alike = [name for name, _ in manifest.kinds.items() & then.manifest.kinds.items()]
        rows = pa.concat_tables(then.current_parts()).select([manifest.id, *alike])
        plain = [(name, ARROW_TYPES[manifest.kinds[name]]) for name in alike]
        return rows.cast(pa.schema([rows.field(0), *plain])).sort_by(manifest.id)

    everyone = cache(lambda: today.read([manifest.id])[manifest.id])
    return Timeline(
        today=manifest.as_of,
        horizon=horizon,
        id=manifest.id,
        kinds=manifest.kinds,
        dates=sorted(by_day),
        customers=customers,
        departures=cache(departures),
        looked_on=sorted({*looked_on, manifest.as_of}),
        accounted_for=None if leavers_are_deleted else lambda _: everyone(),
        is_stored=True,
        unsound=unsound,
    )


def ids_of(snapshot: Snapshot, *, left: bool) -> pa.ChunkedArray:
    keys = [snapshot.manifest.id, snapshot.manifest.label]
    return pa.concat_tables(
        part.filter(pc.equal(snapshot.has_left(part).fill_null(False), left)).select([0])
        for part in snapshot.parts(keys)
    )[0]


def still_current(snapshot: Snapshot, ids: pa.ChunkedArray) -> pa.ChunkedArray:
    wanted, keys = IdSet(ids), [snapshot.manifest.id, snapshot.manifest.label]
    parts = map(snapshot.current, snapshot.parts(keys))
    return pa.concat_tables(part.filter(wanted.holds(part[0])) for part in parts)[0]


def newly_departed(before: Snapshot, today: Snapshot, *, are_deleted: bool) -> pa.ChunkedArray:
    if are_deleted:
        candidates, others = ids_of(before, left=False), ids_of(today, left=False)
    else:
        candidates, others = ids_of(today, left=True), ids_of(before, left=True)
    return candidates.filter(pc.invert(pc.is_in(candidates, others)))
