"""SQL over Parquet files and Arrow tables, in DuckDB and under a limit on its memory."""

import glob
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any

import pyarrow as pa

from churn_pipeline.connections.folders import SCRATCH, Place, remove
from churn_pipeline.connections.parquet import read_parquet

MEMORY_LIMIT = "512MB"
_BRIEF_SECONDS = 0.25


class Queries:
    def __init__(self, workspace: Path) -> None:
        self.workspace = workspace  # where a query that outgrows the limit spills
        self._idle: list[tuple[Any, Path]] = []

    def run(
        self, sql: str, parameters: dict[str, Any], **inputs: pa.Table | Sequence[Place]
    ) -> pa.Table:
        """Run one query, in which each of `inputs` is a table. A list of files is never empty."""
        with self._asked(sql, parameters, inputs) as answer:
            return answer.to_arrow_table()

    def stream(
        self, sql: str, parameters: dict[str, Any], rows: int, **inputs: pa.Table | Sequence[Place]
    ) -> Iterator[pa.Table]:
        """Yield the answer in parts of up to so many rows, and then one with none."""
        with self._asked(sql, parameters, inputs) as answer:
            batches = answer.to_arrow_reader(rows)
            yield from (pa.Table.from_batches([batch]) for batch in batches)
            yield batches.schema.empty_table()

    @contextmanager
    def _asked(
        self, sql: str, parameters: dict[str, Any], inputs: dict[str, pa.Table | Sequence[Place]]
    ) -> Iterator[Any]:
        import duckdb

        files = {name: given for name, given in inputs.items() if isinstance(given, Sequence)}
        every_file = [file for given in files.values() for file in given]
        with self._database() as database, database.cursor() as connection:
            connection.execute("SET enable_progress_bar = false")
            remote = [file.fs for file in every_file if not isinstance(file, Path)]
            if remote and not connection.list_filesystems():
                connection.register_filesystem(remote[0])
            try:
                for name, given in inputs.items():
                    if name in files:
                        paths = [glob.escape(str(file)) for file in given]
                        given = connection.read_parquet(paths, hive_partitioning=False)
                    connection.register(name, given)
                yield connection.sql(sql, params=parameters)
            except duckdb.OutOfMemoryException:
                raise MemoryError from None
            except duckdb.Error:
                for file in every_file:
                    read_parquet(file)  # which names a damaged one
                raise

    @contextmanager
    def _database(self) -> Iterator[Any]:
        """Opening one takes longer than a brief query. After any other, it frees its memory."""
        try:
            database, spill = self._idle.pop()
        except IndexError:
            spill = self.workspace / f"{SCRATCH}{token_hex(8)}"
            database = _open(spill)
        started, is_kept = time.monotonic(), False
        try:
            yield database
            is_kept = time.monotonic() - started < _BRIEF_SECONDS and not spill.exists()
        finally:
            if is_kept:
                self._idle.append((database, spill))
            else:
                database.close()
                remove(spill)


def _open(spill: Path) -> Any:
    import duckdb

    # `churn forget` rewrites files, so none may be remembered.
    off = (
        "autoinstall_known_extensions",
        "autoload_known_extensions",
        "enable_external_file_cache",
    )
    limits = {"memory_limit": MEMORY_LIMIT, "temp_directory": str(spill)}
    return duckdb.connect(config={**limits, **dict.fromkeys(off, False)})
