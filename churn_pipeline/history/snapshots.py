"""A snapshot is customer data as of one date: a manifest and Parquet parts."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from churn_pipeline.connections.folders import MANIFEST, Place, read_json
from churn_pipeline.connections.parquet import read_parquet
from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.domain.finding import Finding
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings, Source

SAMPLE_FILE, SAMPLE_ROWS = "sample.parquet", 50_000


class DatedHistory(BaseModel):
    date_column: str
    dates: list[date]  # that have rows, oldest first
    max_row_age_days: int
    has_leaving_dates: bool
    leaving_is_final: bool  # a date of leaving is; a flag or a spell of inactivity can end
    leavers: int


class Manifest(BaseModel):
    """Of dated history, the parts hold each current customer's latest row, with no label."""

    format: int = 1
    as_of: date
    id: str
    label: str
    positive: str
    meaning: str  # of leaving
    kinds: dict[str, Kind]  # the other columns that were asked for
    missing: list[str] = []  # asked for, but not in the source
    findings: list[Finding] = []  # what was seen to be wrong while reading
    parts: list[str] = []
    rows: int = 0
    repeated_rows: int = 0
    has_distinct_ids: bool = False
    leavers: int = 0  # among the rows
    history: DatedHistory | None = None

    @classmethod
    def empty(cls, settings: Settings, as_of: date) -> "Manifest":
        source = settings.source
        return cls(
            as_of=as_of,
            id=source.id,
            label=source.label_column,
            positive=source.positive_text,
            meaning=source.meaning,
            kinds=settings.snapshot_columns,
        )

    @property
    def current_customers(self) -> int:
        return self.rows - self.leavers

    @property
    def known_leavers(self) -> int:
        return self.history.leavers if self.history else self.leavers

    @property
    def data_date(self) -> date:
        """The day that the rows describe."""
        return max(self.history.dates if self.history else (), default=self.as_of)

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.id, self.label, *self.kinds) if name not in self.missing]

    def is_about(self, source: Source) -> bool:
        """Whether it has the same customers, leaving in the same sense."""
        same_shape = (self.history is None) == (source.snapshot_date is None)
        return same_shape and (self.id, self.meaning) == (source.id, source.meaning)

    def serves(self, settings: Settings) -> bool:
        """Whether it holds all that these settings read, with the same meaning."""
        has_columns = settings.snapshot_columns.items() <= self.kinds.items()
        return has_columns and self.is_about(settings.source)


@dataclass(frozen=True)
class Snapshot:
    folder: Place
    manifest: Manifest

    @classmethod
    def open(cls, folder: Place) -> "Snapshot":
        if not (folder / MANIFEST).exists():
            raise ChurnError(f"Snapshot {folder.name} is not in {folder.parent}. Start a new run.")
        return cls(folder, Manifest.model_validate(read_json(folder / MANIFEST)))

    def part(self, number: int, columns: list[str] | None = None) -> pa.Table:
        kinds = self.manifest.kinds
        coded = [
            name
            for name in columns or self.manifest.columns
            if name == self.manifest.label or kinds.get(name) == Kind.CATEGORY
        ]
        return read_parquet(self.folder / self.manifest.parts[number], columns, coded)

    def shard(self, number: int = 0, shards: int = 1) -> range:
        """The numbers of its parts."""
        return range(number, len(self.manifest.parts), shards)

    def parts(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        return (self.part(number, columns) for number in self.shard())

    def read(self, columns: list[str] | None) -> pa.Table:
        return pa.concat_tables(self.parts(columns))

    def has_left(self, rows: pa.Table) -> pa.ChunkedArray:
        """True for leavers, false for stayers, NULL where it is not known yet."""
        labels = rows[self.manifest.label].combine_chunks()
        return pa.chunked_array(
            [pc.equal(labels.dictionary, self.manifest.positive).take(labels.indices)]
        )

    def current(self, rows: pa.Table, places: np.ndarray | slice = slice(None)) -> pa.Table:
        """Those who have not left; or of them, the ones at `places`."""
        has_left = self.has_left(rows).fill_null(False).to_numpy()
        if isinstance(places, slice) and not has_left.any():
            return rows
        return rows.take(np.flatnonzero(~has_left)[places])

    def count_current(self, rows: pa.Table) -> int:
        return len(rows) - (pc.sum(self.has_left(rows)).as_py() or 0)

    def current_parts(self) -> Iterator[pa.Table]:
        return map(self.current, self.parts())

    def labelled_parts(self) -> Iterator[pa.Table]:
        for part in self.parts():
            yield part.filter(part[self.manifest.label].is_valid())

    @cached_property
    def sample(self) -> pa.Table:
        """Of those who have not left: about `SAMPLE_ROWS`, or all."""
        if (self.folder / SAMPLE_FILE).exists():
            return read_parquet(self.folder / SAMPLE_FILE)
        return pa.concat_tables(self.current_parts())
