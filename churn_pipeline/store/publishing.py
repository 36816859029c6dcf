"""All-or-nothing publishing: a run's rows are loaded unseen, then one pointer moves."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from datetime import date

import pyarrow as pa
import sqlalchemy as sa

from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.store.database import Tables, as_record, now
from churn_pipeline.store.departures import COPY, IMPORTED
from churn_pipeline.store.run_rows import LIST, SCORES, RunRows, run_rows
from churn_pipeline.store.runs import Run, Runs, RunStatus, unfinished


class Publisher:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._runs = tables["runs"]
        self._state = tables["state"]
        self.scores, self.list = run_rows(tables, SCORES), run_rows(tables, LIST)

    def is_loaded(self, run: Run) -> bool:
        """Whether all of a scored run's rows are in place."""
        expected = {self.scores: run.scored, self.list: (run.listed or 0) + (run.controls or 0)}
        return all(
            rows.count(run.run_number, str(run.model_version)) == count
            for rows, count in expected.items()
        )

    def clear(self, rows: RunRows, run: Run) -> None:
        """Remove what an earlier try loaded."""
        with self._alone():
            if Runs(self._tables).get(run.run_id).status == RunStatus.PUBLISHED:
                raise ChurnError(
                    f"Run {run.run_id} has been published meanwhile, and stays as it is."
                )
            rows.clear(run.run_number)

    def commit(self, run: Run, today: date) -> bool:
        """Mark the run published, and make it live unless a newer list is. Says if it went live."""
        with self._alone():
            if not self.is_loaded(run):
                raise ChurnError(f"Run {run.run_id} has lost some of its rows. Start a new run.")
            return self._move_pointer(run, today)

    def _alone(self) -> AbstractContextManager[None]:
        """Hold the lock that keeps a run from going live while its rows are being discarded."""
        return self._tables.lock("rows", wait_seconds=600, busy="Old rows are being removed.")

    def _move_pointer(self, run: Run, today: date) -> bool:
        with self._tables.changing_state() as (connection, state):
            self._tables.database.require_locks()
            if state.pinned and state.champion != run.model_version:
                raise ChurnError(f"{run.model_version} was rolled back meanwhile. Start a new run.")
            marked = connection.execute(
                self._runs.update()
                .filter_by(
                    run_id=run.run_id, status=RunStatus.RUNNING, validated=True, is_retracted=False
                )
                .values(status=RunStatus.PUBLISHED, finished_at=now())
            )
            if not marked.rowcount:
                raise ChurnError(f"Run {run.run_id} was ended by another process. Start a new run.")
            row = connection.execute(
                self._runs.select().filter_by(run_number=state.list_run_number)
            ).first()
            goes_live = True
            if row is not None:
                taken = sa.select(self._runs.c.run_number).filter_by(run_id=row.snapshot_id)
                read_by = connection.execute(taken).scalar_one()
                goes_live = _supersedes(run, as_record(Run, row), read_by, today)
            if goes_live:
                connection.execute(self._state.update().values(list_run_number=run.run_number))
                connection.execute(
                    self._runs.update().filter_by(run_id=run.run_id).values(went_live=True)
                )
            return goes_live

    def discard_unneeded(self, keep_from: date) -> None:
        """Drop old lists, the rows of runs that came to nothing, and all but the latest scores."""
        with self._alone():
            self._discard_unneeded(keep_from)

    def _discard_unneeded(self, keep_from: date) -> None:
        # Read before the runs, so that rows loaded meanwhile are never taken for leftovers.
        loaded = {rows: rows.runs() for rows in (self.scores, self.list)}
        with self._tables.changing_state() as (connection, state):
            runs = [as_record(Run, row) for row in connection.execute(self._runs.select())]
        running = {run.run_number for run in unfinished(runs)}
        published = sorted(run.run_number for run in runs if run.status == RunStatus.PUBLISHED)
        expired = {run.run_number: run for run in runs if run.as_of < keep_from}
        expired.pop(state.list_run_number or 0, None)
        for number in sorted(loaded[self.list] & expired.keys() & {*published}):
            if any(run.control_share for run in runs):
                self._remember_entries(number)
            self._tables.change(
                self._runs.update().filter_by(run_number=number).values(is_expired=True)
            )
        # The scores before the live ones stay for a transaction that began before the switch.
        earlier = [number for number in published if number < (state.list_run_number or 0)]
        needed = {
            self.list: {*published} - {*expired},
            self.scores: {state.list_run_number or 0, *earlier[-1:]},  # which a reader may hold up
        }
        for rows, kept in needed.items():
            for number in sorted(loaded[rows] - running - kept):
                self._tables.database.require_locks()
                rows.discard(number)

    def erase(self, customer: int | str) -> int:
        """Delete a customer's scores, list rows and departures, and say how many there were."""
        with self._tables.database.writing() as connection:
            return sum(
                connection.execute(sa.text(f"DELETE {rows}"), {"id": customer}).rowcount
                for rows in self._rows_of_a_customer()
            )

    def count(self, customer: int | str) -> int:
        """Return how many rows `erase` would delete."""
        with self._tables.database.reading() as connection:
            return sum(
                connection.scalar(sa.text(f"SELECT count(*) {rows}"), {"id": customer})
                for rows in self._rows_of_a_customer()
            )

    def stored_ids(self, run: int | None = None) -> Iterator[pa.ChunkedArray]:
        """Yield the ids of every row that `erase` can reach, or of one run's."""
        for name, rows in ((SCORES, self.scores), (LIST, self.list)):
            for number in [run] if run else rows.runs():
                yield self._tables.customer_rows(name, f"run_number = {number}")[0]
        for name in () if run else (COPY, IMPORTED):
            yield self._tables.customer_rows(name, "1 = 1")[0]

    def _rows_of_a_customer(self) -> list[str]:
        prefix = self._tables.prefix
        departures = [f"FROM {prefix}{name} WHERE customer_id = :id" for name in (COPY, IMPORTED)]
        return [*self.scores.of_customer(), *self.list.of_customer(), *departures]

    def go_back_to(
        self, run: Run | None, scores: Iterable[pa.Table], *changes: sa.Executable
    ) -> None:
        """Make an earlier list live again, or none, in one transaction with `changes`."""
        with self._alone():
            if run and self._tables.state().list_run_number != run.run_number:
                number = run.run_number
                if number in self.scores.runs():
                    self.scores.clear(number)
                self.scores.prepare(number)
                for part, rows in enumerate(scores):
                    self.scores.load(number, part, str(run.model_version), rows)
                self.scores.index(number)
            with self._tables.changing_state() as (connection, _):
                self._tables.database.require_locks()
                pointer = self._state.update().values(list_run_number=run and run.run_number)
                for statement in (*changes, pointer):
                    connection.execute(statement)

    def _remember_entries(self, number: int) -> None:
        """Mark the later arrivals of an expiring list's customers, which are not their first."""
        table = self._tables.prefix + LIST
        self._tables.change(
            sa.text(f"""
                UPDATE {table} SET was_listed_before = true
                WHERE run_number > {number} AND is_new AND NOT was_listed_before
                  AND customer_id IN (SELECT customer_id FROM (
                    SELECT DISTINCT customer_id FROM {table} WHERE run_number = {number}) earlier)
                """)
        )


def _supersedes(run: Run, live: Run, read_by: int, today: date) -> bool:
    """`read_by` is the number of the run that took the live list's snapshot."""
    if run.reuses_snapshot:
        return run.as_of > live.as_of or run.snapshot_id == live.snapshot_id
    if run.run_number < read_by:
        return False  # overtaken by a run that read the source later
    # A list that a wrong clock dated ahead must not shut out today's.
    return run.as_of >= live.as_of or run.as_of == today
