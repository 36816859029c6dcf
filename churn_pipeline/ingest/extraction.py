"""Writing a snapshot from the source."""

from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from churn_pipeline.connections.folders import building, write_json
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.ingest.conforming import ConformedSource, IsForgotten
from churn_pipeline.ingest.dated import store_history
from churn_pipeline.ingest.snapshots import MANIFEST, Manifest, Snapshot
from churn_pipeline.ingest.source import SourceTable


def take_snapshot(
    source: SourceTable,
    settings: Settings,
    as_of: date,
    folder: Path,
    is_forgotten: IsForgotten | None = None,
) -> Snapshot:
    manifest = Manifest.empty(settings, as_of)
    conformed = ConformedSource(source, settings, as_of, is_forgotten)
    manifest.missing = conformed.missing
    with building(folder) as partial:
        # With a column gone the run will be blocked, so nothing is worth reading.
        parts = iter(()) if manifest.missing else conformed.parts()
        if settings.source.snapshot_date:
            parts = store_history(parts, settings.source, manifest, partial)
        files: list[Path] = []
        for part in parts:
            files.append(partial / f"part-{len(files):05}.parquet")
            _write_part(part.select(manifest.columns), files[-1], settings)
            manifest.rows += len(part)
        repeated = _drop_repeated_rows(files, settings)
        for file in files:
            labels = pq.ParquetFile(file, read_dictionary=[manifest.label]).read([manifest.label])
            manifest.leavers += pc.sum(pc.equal(labels[0], manifest.positive)).as_py() or 0
        manifest.rows -= repeated
        manifest.repeated_rows += repeated
        manifest.parts = [file.name for file in files]
        manifest.findings += conformed.findings()
        write_json(partial / MANIFEST, manifest.model_dump(mode="json"))
    return Snapshot(folder, manifest)


def _write_part(rows: pa.Table, file: Path, settings: Settings) -> None:
    text = [name for name, kind in settings.snapshot_columns.items() if kind == Kind.CATEGORY]
    pq.write_table(
        rows, file, use_dictionary=[settings.source.label_column, *text], write_statistics=False
    )


def _drop_repeated_rows(files: list[Path], settings: Settings) -> int:
    """Keep one of each exactly repeated row. Rows that differ stay, for validation to block."""
    if not files:
        return 0
    name = settings.source.id
    ids = pa.concat_tables(pq.ParquetFile(file).read([name]) for file in files)[name].drop_null()
    if pa.types.is_integer(ids.type):
        ordered = np.sort(ids.to_numpy())  # a tenth of the time and memory of counting
        shared = pa.array(ordered[1:][ordered[1:] == ordered[:-1]])
    else:
        counts = ids.value_counts()
        shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if not len(shared):
        return 0

    suspects, places = [], []
    for file in files:
        part = pq.ParquetFile(file).read()
        places.append(np.flatnonzero(pc.is_in(part[name], shared).to_numpy()))
        suspects.append(part.take(places[-1]))
    is_repeat = pa.concat_tables(suspects).to_pandas().duplicated().to_numpy()
    by_file = np.split(is_repeat, np.cumsum([len(found) for found in places])[:-1])
    for file, found, repeats in zip(files, places, by_file, strict=True):
        if repeats.any():
            part = pq.ParquetFile(file).read()
            keep = np.ones(len(part), bool)
            keep[found[repeats]] = False
            _write_part(part.filter(keep), file, settings)
    return int(is_repeat.sum())
