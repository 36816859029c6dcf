"""Parquet files, on disk or in object storage."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from churn_pipeline.connections.folders import Place, write_bytes
from churn_pipeline.domain.errors import ChurnError


def read_parquet(
    file: Place, columns: list[str] | None = None, coded: Sequence[str] = ()
) -> pa.Table:
    """The `coded` columns of text come as dictionaries."""
    with pa.OSFile(str(file)) if isinstance(file, Path) else file.open("rb") as stream:
        try:
            return pq.ParquetFile(stream, read_dictionary=[*coded]).read(columns)
        except pa.ArrowInvalid:
            raise ChurnError(
                f"{file} is damaged. Restore it from a backup, or delete its folder and run again."
            ) from None


def first_column(file: Place) -> pa.ChunkedArray:
    with file.open("rb") as stream:
        stored = pq.ParquetFile(stream)
        return stored.read(stored.schema_arrow.names[:1])[0]


def write_parquet(file: Place, rows: pa.Table, coded: Sequence[str] = ()) -> None:
    sink = pa.BufferOutputStream()
    # Statistics would cost time, and put customers' values in the footer.
    pq.write_table(
        rows,
        sink,
        use_dictionary=[*coded],
        write_statistics=False,
        compression="lz4",
        write_batch_size=2**16,
    )
    write_bytes(file, memoryview(sink.getvalue()))
