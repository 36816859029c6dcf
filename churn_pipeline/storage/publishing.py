"""All-or-nothing publishing: a run's rows are loaded unseen, then one pointer moves."""

import re
from collections.abc import Iterable
from datetime import date

import pyarrow as pa
import sqlalchemy as sa

from churn_pipeline.connections.arrow_writer import append_rows, sql_type
from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.domain.schema import LIST_COLUMNS, RESERVED_COLUMNS
from churn_pipeline.storage.database import Store, as_record, now
from churn_pipeline.storage.runs import Run, RunStatus
from churn_pipeline.storage.views import carried_columns, write_views

SCORES, LIST = "score_rows", "list_rows"


class Publisher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._database = store.database
        self._runs = store.table("runs")
        self._state = store.table("state")

    def load(self, run: Run, name: str, parts: Iterable[pa.Table]) -> None:
        """Store a run's rows in SCORES or LIST, over any that an earlier try left."""
        table = self._store.prefix + name
        number = run.run_number
        if not self._database.is_postgres:
            with self._database.writing() as connection:
                connection.exec_driver_sql(f"DELETE FROM {table} WHERE run_number = {number}")
                for part in parts:
                    keyed = part.append_column("run_number", pa.repeat(number, len(part)))
                    append_rows(connection, sa.table(table), keyed.sort_by("customer_id"))
            return
        # None of these statements takes a lock that a reader would wait behind.
        partition = f"{table}_{number}"
        with self._database.writing() as connection:
            if sa.inspect(connection).has_table(partition):
                connection.exec_driver_sql(f"DELETE FROM {partition}")
            else:
                # Attached while empty, long before the pointer moves: a reader's plan then has it.
                connection.exec_driver_sql(
                    f"CREATE TABLE {partition} (LIKE {table} INCLUDING DEFAULTS);"
                    f"ALTER TABLE {partition} ALTER run_number SET DEFAULT {number};"
                    f"ALTER TABLE {table} ATTACH PARTITION {partition} FOR VALUES IN ({number})"
                )
        with self._database.writing() as connection:
            for part in parts:
                append_rows(connection, sa.table(partition), part)
            connection.exec_driver_sql(
                f"CREATE UNIQUE INDEX IF NOT EXISTS {partition}_id ON {partition} (customer_id);"
                f"ANALYZE {partition} (run_number, probability)"
            )

    def commit(self, run: Run, today: date) -> bool:
        """Mark the run published, and make it live unless a newer list is. Says if it went live."""
        with self._store.changing_state() as (connection, state):
            if state.pinned and state.champion != run.model_version:
                raise ChurnError(f"{run.model_version} was rolled back meanwhile. Start a new run.")
            marked = connection.execute(
                self._runs.update()
                .filter_by(run_id=run.run_id, status=RunStatus.RUNNING)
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
            return goes_live

    def carry(self, schema: pa.Schema) -> None:
        """Give the list's table and views any of these columns that they lack."""
        prefix = self._store.prefix
        with self._database.reading() as connection:
            known = [*LIST_COLUMNS, *RESERVED_COLUMNS, *carried_columns(connection, prefix)]
        if not (new := [column for column in schema if column.name not in known]):
            return
        with self._database.writing() as connection:
            if self._database.is_postgres:  # readers queue behind this, so it must not wait long
                connection.exec_driver_sql("SET LOCAL lock_timeout = '2s'")
            for column in new:
                name = connection.dialect.identifier_preparer.quote_identifier(column.name)
                kind = sql_type(column.type).compile(connection.dialect)
                connection.exec_driver_sql(f"ALTER TABLE {prefix}{LIST} ADD COLUMN {name} {kind}")
            write_views(connection, prefix)

    def discard_unneeded(self, keep_from: date) -> None:
        """Drop old lists, the rows of runs that came to nothing, and all but the latest scores."""
        # Read before the runs, so that rows loaded meanwhile are never taken for leftovers.
        loaded = {name: self._loaded_runs(name) for name in (SCORES, LIST)}
        with self._store.changing_state() as (connection, state):
            runs = [as_record(Run, row) for row in connection.execute(self._runs.select())]
        running = {run.run_number for run in runs if run.status == RunStatus.RUNNING}
        published = sorted(run.run_number for run in runs if run.status == RunStatus.PUBLISHED)
        expired = {run.run_number: run for run in runs if run.as_of < keep_from}
        expired.pop(state.list_run_number or 0, None)
        for number in sorted(loaded[LIST] & expired.keys() & {*published}):
            if any(run.control_share for run in runs):
                self._remember_entries(number)
            self._store.change(
                self._runs.update().filter_by(run_number=number).values(is_expired=True)
            )
        # The scores before the live ones stay for a transaction that began before the switch.
        earlier = [number for number in published if number < (state.list_run_number or 0)]
        needed = {
            SCORES: {state.list_run_number or 0, *earlier[-1:]},
            LIST: {*published} - {*expired},
        }
        for name, numbers in loaded.items():
            for number in sorted(numbers - running - needed[name]):
                self._discard(self._store.prefix + name, number)

    def erase(self, customer: int | str) -> int:
        """Delete a customer's scores, list rows and departures, and say how many there were."""
        prefix = self._store.prefix
        tables = [prefix + name for name in (SCORES, LIST, "departures")]
        if self._database.is_postgres:  # where one that is being discarded may stand detached
            tables += [
                f"{prefix}{name}_{n}" for name in (SCORES, LIST) for n in self._loaded_runs(name)
            ]
        statements = [sa.text(f"DELETE FROM {table} WHERE customer_id = :id") for table in tables]
        with self._database.writing() as connection:
            return sum(connection.execute(s, {"id": customer}).rowcount for s in statements)

    def _remember_entries(self, number: int) -> None:
        """Or, once that list is gone, a customer's return would pass for their first arrival."""
        table = self._store.prefix + LIST
        self._store.change(
            sa.text(f"""
                UPDATE {table} SET was_listed_before = true
                WHERE run_number > {number} AND is_new AND NOT was_listed_before
                  AND customer_id IN (SELECT customer_id FROM {table} WHERE run_number = {number})
                """)
        )

    def _loaded_runs(self, name: str) -> set[int]:
        table = self._store.prefix + name
        with self._database.reading() as connection:
            if not self._database.is_postgres:
                # One index probe for each run, where DISTINCT would read every row.
                hops = f"""
                    WITH RECURSIVE runs(n) AS (
                        SELECT min(run_number) FROM {table} UNION ALL
                        SELECT (SELECT min(run_number) FROM {table} WHERE run_number > n)
                        FROM runs WHERE n IS NOT NULL)
                    SELECT n FROM runs WHERE n IS NOT NULL"""
                return set(connection.exec_driver_sql(hops).scalars())
            names = sa.inspect(connection).get_table_names()
        return {int(found[1]) for n in names if (found := re.fullmatch(rf"{table}_(\d+)", n))}

    def _discard(self, table: str, number: int) -> None:
        if not self._database.is_postgres:
            self._store.change(sa.text(f"DELETE FROM {table} WHERE run_number = {number}"))
            return
        partition = f"{table}_{number}"
        with self._database.reading() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.detach()  # its lock time-out must not go back into the pool
            connection.exec_driver_sql("SET lock_timeout = '1s'")
            pending = connection.exec_driver_sql(
                f"SELECT inhdetachpending FROM pg_inherits WHERE inhrelid = '{partition}'::regclass"
            ).scalar()
            if pending is not None:
                how = "FINALIZE" if pending else "CONCURRENTLY"
                connection.exec_driver_sql(
                    f"ALTER TABLE {table} DETACH PARTITION {partition} {how}"
                )
            connection.exec_driver_sql(f"DROP TABLE {partition}")


def _supersedes(run: Run, live: Run, read_by: int, today: date) -> bool:
    """`read_by` is the number of the run that took the live list's snapshot."""
    if run.is_replay:
        return run.as_of > live.as_of or run.snapshot_id == live.snapshot_id
    if run.run_number < read_by:
        return False  # overtaken by a run that read the source later
    # A list dated ahead by mistake must not shut out today's.
    return run.as_of >= live.as_of or run.as_of == today
