"""Exporting the list, and remembering where to, so that `churn forget` can follow it."""

import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from churn_pipeline.connections.folders import replacing
from churn_pipeline.delivery.exports import write_export
from churn_pipeline.domain.errors import ChurnError, UsageError
from churn_pipeline.domain.settings import EXPORTS_FOLDER
from churn_pipeline.store.store import Store

log = logging.getLogger(__name__)


def export(store: Store, folder: Path, file: Path, *, replace: bool = False) -> None:
    live, file = store.runs.live(), file.absolute()
    if live is None:
        raise ChurnError("No list has been published yet. Run `churn run`.")
    if not file.parent.is_dir():
        raise UsageError(f"There is no folder {file.parent}. Create it, or choose another.")
    if file.exists() and not (replace or is_as_written(_copy_of(folder, file), file)):
        raise UsageError(f"{file.name} exists, and is not an untouched export. Add --replace.")
    rows = store.outreach.at_risk()
    if len(rows):  # SQLite knows neither type
        for name, kind in (("is_new", pa.bool_()), ("as_of", pa.date32())):
            rows = rows.set_column(rows.column_names.index(name), name, rows[name].cast(kind))
    write_with_copy(folder, rows, file)
    log.info("Exported: %s customers of the list of %s to %s", f"{len(rows):,}", live.as_of, file)


def write_with_copy(folder: Path, rows: pa.Table, file: Path) -> None:
    write_export(rows, file)
    (folder / EXPORTS_FOLDER).mkdir(exist_ok=True)
    described = rows.replace_schema_metadata({"path": str(file), "digest": _digest(file)})
    with replacing(_copy_of(folder, file)) as partial:
        pq.write_table(described, partial)


def copies(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the pipeline's copy of each export, and the file that it was written to."""
    for copy in sorted((folder / EXPORTS_FOLDER).glob("*.parquet")):
        yield copy, Path(pq.read_schema(copy).metadata[b"path"].decode())


def is_as_written(copy: Path, file: Path) -> bool:
    return copy.exists() and pq.read_schema(copy).metadata[b"digest"].decode() == _digest(file)


def _copy_of(folder: Path, file: Path) -> Path:
    return (
        folder / EXPORTS_FOLDER
    ) / f"{hashlib.sha256(str(file).encode()).hexdigest()[:16]}.parquet"


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
