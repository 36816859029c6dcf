"""Writing a snapshot from the source."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.connections.databases import Database
from churn_pipeline.connections.folders import MANIFEST, Place, write_json
from churn_pipeline.connections.ids import id_numbers
from churn_pipeline.connections.parquet import read_parquet, write_parquet
from churn_pipeline.connections.queries import Queries
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.conforming import ConformedSource, IsForgotten
from churn_pipeline.history.dated_extraction import store_dated_rows
from churn_pipeline.history.fingerprints import row_hashes
from churn_pipeline.history.impossible import Range
from churn_pipeline.history.leaving import leaving_of
from churn_pipeline.history.log.reading import LogReader
from churn_pipeline.history.renames import find_renames
from churn_pipeline.history.snapshots import SAMPLE_FILE, SAMPLE_ROWS, Manifest, Snapshot
from churn_pipeline.history.watch import Watch
from churn_pipeline.sources.table import SourceTable

FEWEST_PART_ROWS, MOST_PART_ROWS = 1000, 600_000


@dataclass(frozen=True)
class Reader:
    database: Database
    settings: Settings
    queries: Queries
    is_forgotten: IsForgotten | None = None
    part_rows: int | None = None
    possible: dict[str, Range] = field(default_factory=dict)
    patience: int | None = None  # the days for which the source may stand still
    today: date | None = None  # if that is not the date that it reads for

    def __call__(self, as_of: date, folder: Path, before: Snapshot | None = None) -> Snapshot:
        """Read the source into an empty folder. `before` is the last sound snapshot, if any."""
        settings = self.settings
        manifest, conformed = Manifest.empty(settings, as_of), None
        if settings.source.has_table:
            table = SourceTable(self.database, settings.source.table, settings.source.query)
            conformed = ConformedSource(table, settings, as_of, self.is_forgotten)
            manifest.missing, manifest.source_columns = conformed.missing, [*table.columns]
            manifest.renames = find_renames(table, before, settings) if before else {}
        numbers = [name for name, kind in manifest.kinds.items() if kind == Kind.NUMBER]
        manifest.possible = {name: ends for name, ends in self.possible.items() if name in numbers}
        # With a column gone the run will be blocked, so nothing is worth reading.
        parts = conformed.parts() if conformed and not manifest.missing else iter(())
        if settings.source.snapshot_date:
            parts = store_dated_rows(parts, settings, manifest, folder, self.queries)
        elif settings.source.is_log and not manifest.missing:
            given = self.database, settings, self.queries, self.is_forgotten, manifest, folder
            parts = LogReader(*given, self.today or as_of).parts(conformed, before)
        snapshot, watch = Snapshot(folder, manifest), Watch(settings, manifest)
        _write(watch.over(parts), snapshot, min(self.part_rows or MOST_PART_ROWS, MOST_PART_ROWS))
        watch.conclude(before, self.patience)
        if manifest.stands_for and (leaving := leaving_of(settings.source)).runs_on_time:
            _write_again(snapshot, partial(leaving.has_left, day=manifest.stands_for))
        manifest.findings += conformed.findings() if conformed else []
        return _sealed(snapshot.folder, manifest)


def copy_snapshot(stored: Snapshot, folder: Path) -> Snapshot:
    """Write a stored snapshot's rows again, under the names that its columns have today."""
    copy = Snapshot(folder, stored.manifest.model_copy(update={"renames": {}}, deep=True))
    _write(stored.as_it_came().parts(), copy, MOST_PART_ROWS)
    return _sealed(folder, copy.manifest)


def _sealed(folder: Place, manifest: Manifest) -> Snapshot:
    write_json(folder / MANIFEST, manifest.model_dump(mode="json"))
    return Snapshot(folder, manifest)


def _write_again(snapshot: Snapshot, has_left: Callable[[pa.Table], pa.ChunkedArray]) -> None:
    """Judge anew who has left. Each part is read before a file of its name is written."""
    manifest = snapshot.manifest
    relabelled = (
        part.set_column(1, manifest.label, pc.if_else(has_left(part), manifest.positive, "0"))
        for part in snapshot.as_it_came().parts()
    )
    _write(relabelled, snapshot, MOST_PART_ROWS)


def _write(parts: Iterable[pa.Table], snapshot: Snapshot, part_rows: int) -> None:
    folder, manifest, sample = snapshot.folder, snapshot.manifest, _Sample()
    manifest.parts, manifest.rows, manifest.leavers = [], 0, 0
    for part in _cut((part.select(manifest.columns) for part in parts), part_rows):
        manifest.parts.append(f"part-{len(manifest.parts):05}.parquet")
        _write_part(part, folder / manifest.parts[-1], manifest)
        manifest.rows += len(part)
        has_left = snapshot.has_left(part).fill_null(False).to_numpy()
        manifest.leavers += int(has_left.sum())
        sample.add(part, ~has_left)
    if manifest.current_customers > SAMPLE_ROWS:
        _write_part(sample.rows, folder / SAMPLE_FILE, manifest)
    _drop_repeated_rows(snapshot)


def _cut(parts: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    for part in filter(len, parts):
        size = -(-len(part) // -(-len(part) // rows))  # in equal pieces
        yield from (part.slice(start, size) for start in range(0, len(part), size))


def _write_part(rows: pa.Table, file: Place, manifest: Manifest) -> None:
    text = [name for name, kind in manifest.kinds.items() if kind == Kind.CATEGORY]
    write_parquet(file, rows, [manifest.label, *text])


class _Sample:
    """Each row draws a number, and stays while that is under the share that is still wanted."""

    def __init__(self) -> None:
        self._random, self._seen = np.random.default_rng(0), 0
        self._draws = np.empty(0)
        self.rows: pa.Table | None = None

    def add(self, rows: pa.Table, is_eligible: NDArray[np.bool_]) -> None:
        self._seen += int(is_eligible.sum())
        draws = np.where(is_eligible, self._random.random(len(rows)), np.inf)
        draws = np.concatenate([self._draws, draws])
        is_kept = draws < SAMPLE_ROWS / max(self._seen, 1)
        joined = rows if self.rows is None else pa.concat_tables([self.rows, rows])
        self.rows, self._draws = joined.filter(is_kept).combine_chunks(), draws[is_kept]


def _drop_repeated_rows(snapshot: Snapshot) -> None:
    """Keep one of each exactly repeated row. Rows that differ stay, for validation to block."""
    manifest, shared = snapshot.manifest, _shared_hashes(snapshot)
    files = [snapshot.folder / name for name in manifest.parts]
    if not len(shared):
        manifest.has_distinct_ids = True
        return
    suspects, places = [], []
    for part in map(read_parquet, files):
        ids = id_numbers(part[manifest.id])
        places.append(np.flatnonzero(shared[shared.searchsorted(ids) % len(shared)] == ids))
        others = row_hashes(part.take(places[-1]))
        suspects.append(pd.DataFrame({"id": ids[places[-1]], "row": others}))
    found = pd.concat(suspects)
    is_repeat = found.duplicated().to_numpy()
    manifest.has_distinct_ids = found["id"][~is_repeat].is_unique
    by_file = np.split(is_repeat, np.cumsum([len(own) for own in places])[:-1])
    for file, own, repeats in zip(files, places, by_file, strict=True):
        if repeats.any():
            part = read_parquet(file)
            _write_part(part.take(np.delete(np.arange(len(part)), own[repeats])), file, manifest)
            manifest.leavers -= snapshot.count_leavers(part.take(own[repeats]))
    manifest.rows -= int(is_repeat.sum())
    manifest.repeated_rows += int(is_repeat.sum())


def _shared_hashes(snapshot: Snapshot) -> NDArray[np.uint64]:
    """Return the hashes of ids that may be there twice. This takes eight bytes for each row."""
    hashes, start = np.empty(snapshot.manifest.rows, np.uint64), 0
    for part in snapshot.parts([snapshot.manifest.id]):
        ids = part[0]
        hashes[start : start + len(ids)] = id_numbers(ids)
        start += len(ids)
    hashes.sort()
    return np.asarray(hashes[1:][hashes[1:] == hashes[:-1]])
