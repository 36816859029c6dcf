"""A workspace's stored observations, and the History that they make under today's settings."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from math import inf
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.connections.folders import Place, children
from churn_pipeline.connections.queries import Queries
from churn_pipeline.domain.decisions import DecisionKind, Ledger
from churn_pipeline.domain.errors import ChurnError, UsageError
from churn_pipeline.domain.rhythm import REMEMBERED_DAYS, days_of_patience
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.dated import DatedHistory
from churn_pipeline.history.leaving import column_in, leaving_of, renamed_meaning
from churn_pipeline.history.log.feeds import WHOLE_FILE
from churn_pipeline.history.log.reading import log_history
from churn_pipeline.history.protocol import ID, LEFT_ON, History
from churn_pipeline.history.sightings import has_marks
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.history.stored import Nights, StoredHistory
from churn_pipeline.store.runs import Run
from churn_pipeline.store.store import Store


def history_of(
    snapshot: Snapshot,
    settings: Settings,
    queries: Queries,
    ledger: Ledger | None = None,
    nights: Nights | None = None,
) -> History:
    if snapshot.manifest.log:
        earlier = nights.snapshots if nights else []
        return log_history(snapshot, settings, queries, ledger or Ledger(), earlier)
    if snapshot.manifest.history:
        return DatedHistory(snapshot, settings, queries, ledger or Ledger())
    return StoredHistory(snapshot, settings, queries, ledger or Ledger(), nights or Nights())


@dataclass(frozen=True)
class Archive:
    root: Place
    settings: Settings
    store: Store
    queries: Queries
    _damaged: set[str] = field(default_factory=set, init=False)
    _opened: dict[tuple[str, int], Snapshot | None] = field(default_factory=dict, init=False)

    @property
    def snapshots(self) -> Place:
        return self.root / "snapshots"

    @property
    def sightings(self) -> Place:
        return self.root / "history"

    @property
    def returns(self) -> Place:
        return self.sightings / "returns"

    @property
    def can_read_the_past(self) -> bool:
        """Whether the source itself can be read as of an earlier date."""
        return self.settings.source.snapshot_date is not None or self.settings.source.is_log

    @property
    def label_in_source(self) -> str | None:
        """Return the column that labels the source's rows just as they are, if there is one."""
        return None if self.can_read_the_past else self.settings.source.label

    def snapshot(self, snapshot_id: str) -> Snapshot:
        number = self.store.runs.get(snapshot_id).run_number
        return Snapshot.open(self.snapshots / snapshot_id, number, self.store.decisions.ledger())

    def validated(self, **equal: Any) -> Iterator[Snapshot]:
        """Yield the sound snapshots that are stored whole, newest first, whatever the settings."""
        return self._stored(self.store.runs.observations(validated=True, **equal))

    def stored(self, run: Run) -> Snapshot | None:
        """Return a run's snapshot, sound or not, if it is whole and today's rule can judge it."""
        return next(filter(self._can_judge, self._stored([run])), None)

    def last_sound(self, snapshot: Snapshot, before_run: int | None = None) -> Snapshot | None:
        """Return the snapshot to compare this one with, or the last before an earlier run."""
        before_run = before_run or snapshot.run_number
        earlier = [
            run
            for run in self.store.runs.observations(validated=True)
            if run.as_of <= snapshot.manifest.as_of and run.run_number < (before_run or inf)
        ]
        return next(filter(self._can_judge, self._stored(earlier)), None)

    def log_readings(self, runs: list[Run]) -> Iterator[Snapshot]:
        """Yield those of these runs' snapshots that have a log's counts, whatever the settings."""
        return (snapshot for snapshot in self._stored(runs) if snapshot.manifest.log)

    def patience(self, today: date) -> int:
        """Return the days for which the source may stand still."""
        readings = [
            (run.as_of, run.content_hash)
            for run in reversed(self.store.runs.observations(validated=True))
            if run.content_hash and (today - run.as_of).days <= REMEMBERED_DAYS
        ]
        return self.settings.source.changes_every_days or days_of_patience(readings)

    def for_today(self, **equal: Any) -> Snapshot | None:
        """Return the latest sound snapshot that has today's columns with today's meanings."""
        ledger = self.store.decisions.ledger()
        for snapshot in self.validated(**equal):
            if ledger.redefined_after(snapshot.run_number or 0) & {*self.settings.snapshot_columns}:
                break
            if snapshot.manifest.serves(self.settings) and _has_its_log(snapshot):
                return snapshot
        return None

    def latest(self) -> Snapshot | None:
        """Return the latest sound snapshot in which today's rule can tell who had left."""
        return next(filter(self._can_judge, self.validated()), None)

    def to_replay(self, as_of: date) -> Snapshot | None:
        """Return the stored snapshot of a past date, or None if the source can show that date."""
        if self.can_read_the_past:
            for name, made in self.store.decisions.ledger().redefinitions().items():
                if name in self.settings.snapshot_columns and as_of < (made.since or as_of):
                    raise UsageError(
                        f"{name} changed its meaning on {made.since}, so no model can score the "
                        f"rows of {as_of}. Give a later date."
                    )
            return None
        if snapshot := self.for_today(as_of=as_of):
            return snapshot
        raise UsageError(
            f"No validated snapshot of {as_of} with today's columns is stored, and the source "
            "shows customers only as they are now. Leave the date out, or give one that has a "
            "snapshot."
        )

    def history(self, snapshot: Snapshot) -> History:
        ledger = self.store.decisions.ledger()
        nights = None
        if snapshot.manifest.log:  # whose past is its own, but for the table beside it
            nights = Nights(snapshots=[*self.validated()] if self.settings.source.has_table else [])
        elif not snapshot.manifest.history:
            nights = self._nights(snapshot, ledger)
        return history_of(snapshot, self.settings, self.queries, ledger, nights)

    def record(self, history: History, run: Run) -> None:
        """Store what must outlive a sound snapshot, and update the table of departures."""
        history.record()
        last = next(iter(self.store.runs.observations(1, validated=True)), None)
        # Clearing an old task must not undo what later runs have written.
        if last is None or last.run_number > run.run_number:
            return
        is_alike = meaning_today(last, self.store.decisions.ledger()) == history.leaving.meaning
        unsettled = min(last.data_date, history.today) - timedelta(history.leaving.glitch_days + 1)
        after = unsettled if is_alike and self.store.departures.has_copy() else date.min
        self.copy_departures(history, after)

    def copy_departures(self, history: History, after: date = date.min) -> None:
        if not self.can_read_the_past:  # or the source itself shows them
            self.store.departures.write_copy(history.departures(after), after)

    def set_aside(self, file: str) -> bool:
        """Do without a file that has proved damaged. Return False if that was tried before."""
        is_history = file.startswith((str(self.snapshots), str(self.sightings)))
        is_new = is_history and file not in self._damaged
        self._damaged.add(file)
        return is_new

    def close_snapshots(self) -> None:
        self._opened.clear()

    def is_set_aside(self, file: Place) -> bool:
        return str(file) in self._damaged

    def damaged(self) -> list[str]:
        """Return the folders of sound snapshots that can no longer be read."""
        stored = {folder.name for folder in children(self.snapshots)}
        runs = self.store.runs.observations(validated=True)
        whole = {snapshot.folder.name for snapshot in self._stored(runs)}
        return [run.run_id for run in runs if run.run_id in stored - whole]

    def _stored(self, runs: list[Run]) -> Iterator[Snapshot]:
        ledger, stored = self.store.decisions.ledger(), {f.name for f in children(self.snapshots)}
        for run in (run for run in runs if run.run_id in stored):
            if (key := (run.run_id, len(ledger.of(DecisionKind.RENAMED)))) not in self._opened:
                self._opened[key] = self._open_if_whole(run, ledger)
            is_damaged = any(f"/{run.run_id}/" in file for file in self._damaged)
            if (snapshot := self._opened[key]) and not is_damaged:
                yield replace(snapshot)  # a copy, so that no sample stays in memory here

    def _open_if_whole(self, run: Run, ledger: Ledger) -> Snapshot | None:
        try:
            snapshot = Snapshot.open(self.snapshots / run.run_id, run.run_number, ledger)
        except ChurnError:
            return None
        return snapshot if snapshot.is_whole() else None

    def _can_judge(self, snapshot: Snapshot) -> bool:
        manifest, leaving = snapshot.manifest, leaving_of(self.settings.source)
        if manifest.log:
            return manifest.has_shape_of(self.settings) and _has_its_log(snapshot)
        is_raw = manifest.format > 1 if manifest.history else has_marks(snapshot, leaving)
        return manifest.has_shape_of(self.settings) and (
            manifest.meaning == leaving.meaning
            or (is_raw and leaving.reads_marks_of(manifest.meaning))
        )

    def _nights(self, snapshot: Snapshot, ledger: Ledger) -> Nights:
        leaving = leaving_of(self.settings.source)
        earlier = [
            run
            for run in self.store.runs.observations(validated=True)
            if run.data_date < snapshot.manifest.data_date
        ]
        meanings = {run.run_id: meaning_today(run, ledger) for run in earlier}
        earlier = [run for run in earlier if leaving.reads_marks_of(meanings[run.run_id])]
        runs = dict(sorted({run.data_date: run for run in reversed(earlier)}.items()))
        retracted = self.store.runs.find(is_retracted=True)
        upgrade = max((made.after_run for made in ledger.of(DecisionKind.UPGRADED)), default=0)
        noted = {
            run.run_number: day
            for day, run in runs.items()
            if run.run_number <= upgrade and meanings[run.run_id] == leaving.meaning
        }

        def imported(after: date) -> pa.Table:
            rows = self.store.departures.imported(after)
            return rows.filter(pc.field("run_number").isin([*noted])).select([ID, LEFT_ON])

        key = leaving.marks_key(ledger.first_name(str(leaving.column)))
        return Nights(
            days={run.run_id: day for day, run in runs.items()},
            snapshots=[*filter(self._can_judge, self._stored(earlier))],
            sightings=self.sightings / hashlib.sha256(key.encode()).hexdigest()[:12],
            damaged=self._damaged,
            retracted={run.run_id for run in retracted},
            resumed_days=[
                min((d for d in runs if d > r.data_date), default=date.max) for r in retracted
            ],
            imported_days=[*noted.values()],
            imported=imported,
        )


def _has_its_log(snapshot: Snapshot) -> bool:
    """Only the latest few snapshots keep a log's files, since each has all of its past."""
    return snapshot.manifest.log is None or (snapshot.folder / WHOLE_FILE).exists()


def meaning_today(run: Run, ledger: Ledger) -> str:
    """Return what leaving meant in a run, with its column under today's name."""
    meaning = run.meaning or ""
    return renamed_meaning(meaning, ledger.names_today(column_in(meaning), run.run_number))
