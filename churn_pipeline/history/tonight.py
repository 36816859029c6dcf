"""One reading of the source beside the last sound one, and the returns that are in doubt."""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.connections.ids import folded
from churn_pipeline.connections.parquet import read_parquet, write_parquet
from churn_pipeline.domain.decisions import DecisionKind
from churn_pipeline.domain.finding import Finding
from churn_pipeline.domain.rhythm import Move, Movement
from churn_pipeline.history.archive import Archive
from churn_pipeline.history.moves import Ids, Moves, joined, within, without
from churn_pipeline.history.protocol import ID, History
from churn_pipeline.history.sightings import Link, stored_links
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.store.runs import Run

CREDIBLE_AFTER = timedelta(days=30)
SUBJECTS = {Move.LEFT: "leavers", Move.RETURNED: "returns", Move.VANISHED: "missing customers"}


@dataclass(frozen=True)
class Tonight:
    archive: Archive
    history: History

    @cached_property
    def before(self) -> Snapshot | None:
        return self.archive.last_sound(self.history.snapshot)

    @cached_property
    def moves(self) -> Moves | None:
        """Return who has moved since the last sound night, less those whom a person confirmed."""
        moves = self.moves_since(self.before)
        last = self.before.run_number or 0 if self.before else 0
        for run, move in self.confirmed:
            wave = self.archive.stored(run) if run.run_number > last else None
            if moves and wave and (known := self._moves(self.archive.history(wave), self.before)):
                ids = moves.ids | {move: without(moves.ids[move], known.ids[move])}
                real = known.ids[move] if move == Move.RETURNED else moves.doubtful[:0]
                moves = replace(moves, ids=ids, doubtful=without(moves.doubtful, real))
        return moves

    @cached_property
    def respelled(self) -> Ids:
        """Return the new ids that differ from a known one in case, padding or zeros alone."""
        arrived = self.moves.ids[Move.ARRIVED] if self.moves else self._nobody
        if not (self.before and len(arrived) and pa.types.is_string(arrived.type)):
            return self._nobody
        new, parts = folded(arrived), partial(self.before.parts, [self.before.manifest.id])
        known = joined(new[:0], *(within(folded(part[0]), new) for part in parts()))
        if len(known):  # in some systems, ids that differ only in case are different customers
            everyone = joined(new[:0], *(folded(part[0]) for part in parts()))
            known = known if len(everyone.unique()) == len(everyone) else known[:0]
        return arrived.filter(pc.is_in(new, known))

    def moves_since(self, earlier: Snapshot | None) -> Moves | None:
        return self._moves(self.history, earlier)

    @cached_property
    def runs(self) -> list[Run]:
        """Return the readings up to this one, sound or blocked, newest first."""
        own = self.history.snapshot
        return [
            run
            for run in self.archive.store.runs.observations()
            if run.as_of <= own.manifest.as_of
            and run.run_number <= (own.run_number or run.run_number)
        ]

    @cached_property
    def confirmed(self) -> list[tuple[Run, Move]]:
        """Return the waves that were accepted, each with the run that it had blocked."""
        accepted = self.archive.store.decisions.ledger().of(DecisionKind.ACCEPTED)
        pairs = {(made.detail, made.subject) for made in accepted}
        return [
            (r, move) for r in self.runs for move in SUBJECTS if (r.run_id, SUBJECTS[move]) in pairs
        ]

    def feed_findings(self) -> list[Finding]:
        """Judge a log's feeds against the last reading that was sound or accepted."""
        if not self.history.checks_its_feeds:
            return []
        runs = {run.run_id: run for run in self.runs}
        accepted = [
            (made.subject, runs[made.detail])
            for made in self.archive.store.decisions.ledger().of(DecisionKind.ACCEPTED)
            if made.detail in runs
        ]
        own, vouched = self.history.snapshot.run_number, {run.run_id for _, run in accepted}
        trusted = [
            run
            for run in self.runs
            if run.run_id in vouched or (run.validated and run.run_number != own)
        ]
        until = {subject: run.data_date for subject, run in accepted}
        return self.history.feed_findings(next(self.archive.log_readings(trusted), None), until)

    def movement(self, moves: Moves) -> Movement:
        manifest = self.history.snapshot.manifest
        # After a standstill, one night brings all that happened during it.
        since = self.before.manifest.last_changed_on if self.before else manifest.data_date
        return Movement(
            on=manifest.as_of,
            days=(manifest.as_of - since).days,
            current=moves.current,
            leavers=moves.leavers,
            counts={move: len(ids) for move, ids in moves.ids.items()},
        )

    def rhythm(self, move: Move) -> list[Movement]:
        """Return how customers moved on the sound nights, and in confirmed waves, oldest first."""
        waves = {run.run_id for run, _ in self.confirmed}
        recorded = [
            Movement.from_record(run.as_of, run.movement, is_confirmed=not run.validated)
            for run in reversed(self.runs)
            if run.movement and (run.validated or run.run_id in waves)
            if run.run_number != self.history.snapshot.run_number
        ]
        own = [night for night in self._past_movements if move in night.counts]
        return [*own, *(night for night in recorded if night.is_confirmed or not own)]

    def record(self) -> None:
        """Store tonight's doubtful returns, once the snapshot has passed its checks."""
        if self.before and len(ids := self._doubtful()):
            link = Link(self.history.snapshot.folder.name, self.before.folder.name)
            write_parquet(self.archive.returns / link.file_name, pa.table({ID: ids}))

    def kept_off(self) -> Ids:
        """Return those who were known to have left, and have not been back for long enough."""
        snapshot = self.history.snapshot
        sound = {run.run_id for run in self.runs if run.validated}
        since = snapshot.manifest.as_of - CREDIBLE_AFTER
        real = {
            run.run_id for run, move in self.confirmed if move == Move.RETURNED and run.validated
        }
        retracted = {r.run_id: r for r in self.archive.store.runs.find(is_retracted=True)}
        stored = []
        for link, file in stored_links(self.archive.returns).items():
            is_ours = {*link} <= {
                *sound,
                *retracted,
            } and since < link.day <= snapshot.manifest.as_of
            if not is_ours or link.later in real or self.archive.is_set_aside(file):
                continue
            ids = read_parquet(file)[ID]
            if unsound := [retracted[run].run_number for run in link if run in retracted]:
                # Only those remain whom a sound night had shown as leavers.
                moves = self.moves_since(self.archive.last_sound(snapshot, min(unsound)))
                ids = within(ids, moves.doubtful if moves else ids[:0])
            stored.append(ids)
        return joined(self._nobody if snapshot.folder.name in sound else self._doubtful(), *stored)

    @cached_property
    def _past_movements(self) -> list[Movement]:
        return self.history.past_movements()

    @property
    def _nobody(self) -> Ids:
        return pa.chunked_array([], self.archive.store.tables.arrow_id_type)

    def _doubtful(self) -> Ids:
        return joined(self.moves.doubtful, self.respelled) if self.moves else self._nobody

    def _moves(self, history: History, earlier: Snapshot | None) -> Moves | None:
        return history.moves_since(self.archive.history(earlier) if earlier else None)
