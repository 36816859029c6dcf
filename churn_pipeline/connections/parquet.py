"""Parquet files, on disk or in object storage."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from churn_pipeline.connections.folders import Place, write_bytes
from churn_pipeline.domain.errors import DamagedFileError


@contextmanager
def _opened(file: Place, coded: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
    with pa.OSFile(str(file)) if isinstance(file, Path) else file.open("rb") as stream:
        try:
            yield pq.ParquetFile(stream, read_dictionary=[*coded])
        except (pa.ArrowInvalid, OSError) as error:
            # Arrow reports a page that it cannot decode as an OSError that has no number.
            if getattr(error, "errno", None) or error.__cause__:
                raise
            raise DamagedFileError(
                f"{file} is damaged. Restore it from a backup, or delete its folder and run again.",
                file,
            ) from None


def read_parquet(
    file: Place, columns: list[str] | None = None, coded: Sequence[str] = ()
) -> pa.Table:
    """Read a file's columns, with the `coded` ones as dictionaries."""
    with _opened(file, coded) as stored:
        return stored.read(columns)


def column_names(file: Place) -> list[str]:
    with _opened(file) as stored:
        return list(stored.schema_arrow.names)


def is_whole(file: Place) -> bool:
    """Whether a file's footer can be read. Object storage guards against damage by itself."""
    try:
        return not isinstance(file, Path) or bool(column_names(file))
    except (DamagedFileError, FileNotFoundError):
        return False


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
