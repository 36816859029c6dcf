"""SQL over Parquet files and Arrow tables, in DuckDB and under a limit on its memory."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from churn_pipeline.connections.folders import Place, scratch_folder
from churn_pipeline.connections.parquet import read_parquet

MEMORY_LIMIT = "512MB"


@dataclass(frozen=True)
class Queries:
    workspace: Path  # where a query that outgrows the limit spills

    def run(
        self, sql: str, parameters: dict[str, Any], **inputs: pa.Table | Sequence[Place]
    ) -> pa.Table:
        """Run one query, in which each of `inputs` is a table. A list of files is never empty."""
        import duckdb

        files = {name: given for name, given in inputs.items() if isinstance(given, Sequence)}
        every_file = [file for given in files.values() for file in given]
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with (
            scratch_folder(self.workspace) as spill,
            duckdb.connect(
                config={"memory_limit": MEMORY_LIMIT, "temp_directory": str(spill), **offline}
            ) as connection,
        ):
            connection.execute("SET enable_progress_bar = false")
            if every_file and not isinstance(every_file[0], Path):
                connection.register_filesystem(every_file[0].fs)
            try:
                for name, given in inputs.items():
                    if name in files:
                        paths = [glob.escape(str(file)) for file in given]
                        connection.read_parquet(paths, hive_partitioning=False).create_view(name)
                    else:
                        connection.register(name, given)
                return connection.sql(sql, params=parameters).to_arrow_table()
            except duckdb.OutOfMemoryException:
                raise MemoryError from None
            except duckdb.Error:
                for file in every_file:
                    read_parquet(file)  # which names a damaged one
                raise
