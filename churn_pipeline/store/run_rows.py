"""Each run's rows of scores and of the list, loaded part by part where no reader looks yet."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from churn_pipeline.connections.arrow_writer import append_rows, sql_type
from churn_pipeline.domain.schema import LIST_COLUMNS, RESERVED_COLUMNS
from churn_pipeline.store.database import Tables
from churn_pipeline.store.views import carried_columns, write_views

SCORES, LIST = "score_rows", "list_rows"


@dataclass(frozen=True, kw_only=True)
class Load:
    """Written in one transaction with a part's rows, so that each part is loaded exactly once."""

    part: int
    model_version: str
    row_count: int


def run_rows(tables: Tables, target: str) -> "RunRows":
    is_partitioned = tables.database.is_postgres and target == SCORES
    return (_Partitions if is_partitioned else RunRows)(tables, target)


class RunRows:
    """In one table, keyed by run number."""

    def __init__(self, tables: Tables, target: str) -> None:
        self._tables, self._database, self._target = tables, tables.database, target
        self._name, self._loads = tables.prefix + target, tables["loads"]

    def loads(self, run: int) -> list[Load]:
        statement = self._loads.select().filter_by(run_number=run, target=self._target)
        return self._tables.select(Load, statement)

    def prepare(self, run: int) -> None:
        """Call this before `load`. Any number of workers may."""

    def load(self, run: int, part: int, version: str, rows: pa.Table) -> None:
        record = {"part": part, "model_version": version, "row_count": len(rows)}
        with self._database.writing() as connection:
            connection.execute(
                self._loads.insert().values(run_number=run, target=self._target, **record)
            )
            self._append(connection, run, rows)

    def index(self, run: int) -> None:
        """Call this once every part is loaded."""
        if self._database.is_postgres:  # or plans would take the new run for an empty one
            quickly = "SET LOCAL default_statistics_target = 10; ANALYZE (SKIP_LOCKED)"
            self._tables.change(sa.text(f"{quickly} {self._name} (run_number)"))

    def count(self, run: int, version: str) -> int:
        """Of the rows that were loaded from that model, and that a reader would find."""
        probe = f"SELECT 1 FROM {self._name} WHERE run_number = {run} LIMIT 1"
        with self._database.reading() as connection:
            is_there = connection.exec_driver_sql(probe).first() is not None
        own = [load for load in self.loads(run) if load.model_version == version]
        return sum(load.row_count for load in own) if is_there else 0

    def clear(self, run: int) -> None:
        with self._database.writing() as connection:
            connection.exec_driver_sql(f"DELETE FROM {self._name} WHERE run_number = {run}")
            connection.execute(self._loads.delete().filter_by(run_number=run, target=self._target))

    def discard(self, run: int) -> None:
        self.clear(run)

    def runs(self) -> set[int]:
        statement = sa.select(self._loads.c.run_number).filter_by(target=self._target).distinct()
        with self._database.reading() as connection:
            return set(connection.scalars(statement))

    def of_customer(self) -> list[str]:
        """Return the FROM and WHERE clauses that find the rows of the customer `:id`."""
        # Naming the runs lets the key be used.
        runs = ", ".join(map(str, [0, *self.runs()]))
        return [f"FROM {self._name} WHERE run_number IN ({runs}) AND customer_id = :id"]

    def carry(self, schema: pa.Schema) -> None:
        """Give the list's table and views any of these columns that they lack."""
        prefix = self._tables.prefix
        with self._database.reading() as connection:
            known = [*LIST_COLUMNS, *RESERVED_COLUMNS, *carried_columns(connection, prefix)]
            # Written last, so on MySQL it tells if an earlier change was cut short.
            shown = {
                c["name"] for c in sa.inspect(connection).get_columns(f"{prefix}at_risk_history")
            }
        if {*schema.names} <= shown:
            return
        with self._database.writing() as connection:
            # Readers queue behind this, so it must not wait long.
            if self._database.is_postgres:
                connection.exec_driver_sql("SET LOCAL lock_timeout = '2s'")
            elif self._database.is_mysql:
                connection.detach()  # or the time-out would go back into the pool
                connection.exec_driver_sql("SET lock_wait_timeout = 2")
            for column in (column for column in schema if column.name not in known):
                name = connection.dialect.identifier_preparer.quote_identifier(column.name)
                kind = sql_type(column.type).compile(connection.dialect)
                connection.exec_driver_sql(f"ALTER TABLE {self._name} ADD COLUMN {name} {kind}")
            write_views(connection, self._tables.crm)

    def _append(self, connection: sa.Connection, run: int, rows: pa.Table) -> None:
        keyed = rows.append_column("run_number", pa.repeat(run, len(rows)))
        append_rows(connection, sa.table(self._name), keyed.sort_by("customer_id"))


class _Partitions(RunRows):
    """The scores on PostgreSQL. No statement here takes a lock that a reader would wait behind."""

    def prepare(self, run: int) -> None:
        partition = f"{self._name}_{run}"
        with self._database.reading() as connection:
            exists = sa.inspect(connection).has_table(partition)
            is_half_discarded = exists and self._is_detaching(connection, partition) is not False
        if is_half_discarded:
            self.discard(run)
        with self._tables.changing_state() as (connection, _):
            if sa.inspect(connection).has_table(partition):
                return
            # Attached while empty, long before the pointer moves: a reader's plan then has it.
            connection.exec_driver_sql(
                f"CREATE TABLE {partition} (LIKE {self._name} INCLUDING DEFAULTS)"
                "  WITH (autovacuum_vacuum_insert_threshold = -1);"
                f"ALTER TABLE {partition} ALTER run_number SET DEFAULT {run},"
                "  REPLICA IDENTITY FULL;"
                f"ALTER TABLE {self._name} ATTACH PARTITION {partition} FOR VALUES IN ({run})"
            )

    def index(self, run: int) -> None:
        partition = f"{self._name}_{run}"
        with self._database.writing() as connection:
            connection.exec_driver_sql(
                f"CREATE UNIQUE INDEX IF NOT EXISTS {partition}_id ON {partition} (customer_id)"
                "  WITH (fillfactor = 100);"  # no row is ever added
                "SET LOCAL default_statistics_target = 5;"  # plans need little more than its size
                f"ANALYZE {partition} (run_number, probability)"
            )

    def discard(self, run: int) -> None:
        partition = f"{self._name}_{run}"
        with self._database.reading() as connection, _cancelled_after(2, connection):
            connection.execution_options(isolation_level="AUTOCOMMIT")
            # A table may have only one partition that is half detached, so that one comes first.
            detach = f"ALTER TABLE {self._name} DETACH PARTITION"
            pending = connection.exec_driver_sql(
                "SELECT inhrelid::regclass FROM pg_inherits"
                f" WHERE inhdetachpending AND inhparent = '{self._name}'::regclass"
            ).scalar()
            if pending:
                connection.exec_driver_sql(f"{detach} {pending} FINALIZE")
            if self._is_detaching(connection, partition) is not None:
                connection.exec_driver_sql(f"{detach} {partition} CONCURRENTLY")
            connection.exec_driver_sql(  # one statement, and so one transaction
                f"DROP TABLE {partition}; DELETE FROM {self._loads.name}"
                f" WHERE run_number = {run} AND target = '{self._target}'"
            )

    def runs(self) -> set[int]:
        with self._database.reading() as connection:
            names = sa.inspect(connection).get_table_names()
        return {int(found[1]) for n in names if (found := re.fullmatch(rf"{self._name}_(\d+)", n))}

    def of_customer(self) -> list[str]:
        # One by one, since a partition that is being discarded may stand detached.
        return [f"FROM {self._name}_{run} WHERE customer_id = :id" for run in self.runs()]

    def _append(self, connection: sa.Connection, run: int, rows: pa.Table) -> None:
        whole = {"integer": pa.int32(), "bigint": pa.int64()}.get(self._tables.id_type)
        if is_exact := whole is not None:
            rows = rows.cast(pa.schema({"customer_id": whole, "probability": pa.float64()}))
        connection.exec_driver_sql("SET LOCAL synchronous_commit = off")  # publishing flushes it
        append_rows(connection, sa.table(f"{self._name}_{run}"), rows, exact_numbers=is_exact)

    def _is_detaching(self, connection: sa.Connection, partition: str) -> bool | None:
        """None once it is detached."""
        found: bool | None = connection.exec_driver_sql(
            f"SELECT inhdetachpending FROM pg_inherits WHERE inhrelid = '{partition}'::regclass"
        ).scalar()
        return found


@contextmanager
def _cancelled_after(seconds: float, connection: sa.Connection) -> Iterator[None]:
    """Outside a transaction, a `lock_timeout` would stay with a pooler's session for others."""
    driver: Any = connection.connection.driver_connection
    done = threading.Event()

    def cancel() -> None:
        while not done.wait(seconds):
            driver.cancel_safe()

    watcher = threading.Thread(target=cancel, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
