"""A snapshot is what the source showed on one date: a manifest and Parquet parts."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from churn_pipeline.connections.folders import MANIFEST, Place, children, read_json
from churn_pipeline.connections.parquet import is_whole, read_parquet
from churn_pipeline.domain.decisions import Ledger
from churn_pipeline.domain.errors import ChurnError, DamagedFileError
from churn_pipeline.domain.finding import Finding
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.impossible import Range, blanked
from churn_pipeline.history.leaving import column_in, leaving_of, renamed_meaning

SAMPLE_FILE, SAMPLE_ROWS = "sample.parquet", 50_000


class DatedRows(BaseModel):
    date_column: str
    dates: list[date]  # that have rows, oldest first
    max_row_age_days: int
    leavers: int


class Activity(BaseModel):
    """What it takes to tell whether a feed of activity is still running."""

    last_active: dict[date, int]  # customers by that day
    paces: list[float]  # how many a day have moved on to a later one, on the last nights with any


class SpendCheck(BaseModel):
    """How the expected spend of a past date matched what those who stayed went on to spend."""

    as_of: date
    customers: int
    expected_to_spent: float
    top_fifth_expected: float  # the share of all that was expected of the fifth with most
    top_fifth_spent: float

    def __str__(self) -> str:
        return (
            f"for {self.customers:,} customers who stayed after {self.as_of}, the expected spend "
            f"came to {self.expected_to_spent:.0%} of what they spent. The top fifth was expected "
            f"to bring {self.top_fifth_expected:.0%} of it, and brought {self.top_fifth_spent:.0%}"
        )


class Log(BaseModel):
    read_on: date  # which is the day that any table beside the log describes
    key: str  # of the settings that its files were written with
    spend: SpendCheck | None = None

    @staticmethod
    def key_of(settings: Settings) -> str:
        source = settings.source
        tables = [events.model_dump(exclude={"noun"}) for events in source.events]
        read_with = (tables, bool(source.started_on), source.has_table)
        return hashlib.sha256(repr(read_with).encode()).hexdigest()[:16]


class Manifest(BaseModel):
    """The parts have a row for each customer: of a dated source, the latest of the current ones."""

    format: int = 2
    as_of: date
    id: str
    label: str  # as `meaning` judged it on that day
    positive: str
    meaning: str  # of leaving
    kinds: dict[str, Kind]  # the other columns that were asked for
    source_columns: list[str] = []  # all that the source had; format 1 does not say
    missing: list[str] = []  # asked for, but not in the source
    renames: dict[str, str] = {}  # that seem to have happened since the last sound snapshot
    findings: list[Finding] = []  # what was seen to be wrong while reading
    parts: list[str] = []
    rows: int = 0
    repeated_rows: int = 0
    has_distinct_ids: bool = False
    leavers: int = 0  # among the rows
    history: DatedRows | None = None
    log: Log | None = None
    possible: dict[str, Range] = {}  # by the suite, on that day
    blanked: list[str] = []  # the columns in which a few values are not, and are read as gaps
    content_hash: str | None = None
    activity: Activity | None = None
    changed_on: date | None = None  # the first reading that had this content
    stands_for: date | None = None  # the day on which the source stopped, if time stopped with it

    @classmethod
    def empty(cls, settings: Settings, as_of: date) -> "Manifest":
        source, leaving = settings.source, leaving_of(settings.source)
        has_marks = leaving.holds_dates and not source.snapshot_date  # which keeps them apart
        return cls(
            as_of=as_of,
            id=source.id,
            label=source.label_column,
            positive=source.positive_text,
            meaning=leaving.meaning,
            kinds=settings.snapshot_columns
            | ({str(leaving.column): Kind.DATE} if has_marks else {}),
        )

    @property
    def current_customers(self) -> int:
        return self.rows - self.leavers

    @property
    def known_leavers(self) -> int:
        return self.history.leavers if self.history else self.leavers

    @property
    def data_date(self) -> date:
        """Return the day that the rows describe."""
        return max(
            self.history.dates if self.history else (), default=self.stands_for or self.as_of
        )

    @property
    def spend_check(self) -> SpendCheck | None:
        return self.log.spend if self.log else None

    @property
    def last_changed_on(self) -> date:
        return min(self.changed_on or self.as_of, self.data_date)

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.id, self.label, *self.kinds) if name not in self.missing]

    @property
    def is_empty(self) -> bool:
        return not (self.rows or (self.history and self.history.dates))

    def __str__(self) -> str:
        if self.missing:
            return "nothing, as a column is missing"
        summary = f"{self.rows:,} customers as of {self.as_of}"
        if self.log and self.data_date < self.as_of:
            summary += f", by the log up to {self.data_date - timedelta(1)}"
        if self.history:
            summary += f"; over {len(self.history.dates):,} dates, {self.known_leavers:,} have left"
        elif self.leavers:
            summary += f", of whom {self.leavers:,} have left"
        if self.repeated_rows:
            summary += f"; dropped {self.repeated_rows:,} exactly repeated rows"
        return summary

    def has_shape_of(self, settings: Settings) -> bool:
        """Whether it is of the same kind of source, with the same ids."""
        source = settings.source
        is_alike = (self.history is not None) == (source.snapshot_date is not None)
        key = Log.key_of(settings) if source.is_log else None
        return self.id == source.id and is_alike and (self.log and self.log.key) == key

    def serves(self, settings: Settings) -> bool:
        """Whether it holds all that these settings read, with the same meaning."""
        has_columns = settings.snapshot_columns.items() <= self.kinds.items()
        is_alike = self.meaning == leaving_of(settings.source).meaning
        return has_columns and is_alike and self.has_shape_of(settings)


@dataclass(frozen=True)
class Snapshot:
    """Shows its columns under the names that they have today."""

    folder: Place
    manifest: Manifest
    run_number: int | None = None  # None if no run took it
    stored_names: dict[str, str] = field(default_factory=dict)  # by today's name

    @classmethod
    def open(cls, folder: Place, run_number: int, ledger: Ledger) -> "Snapshot":
        try:
            then = Manifest.model_validate(read_json(folder / MANIFEST))
        except FileNotFoundError:
            raise ChurnError(
                f"Snapshot {folder.name} is not in {folder.parent}. Restore it, or run again."
            ) from None
        except ValueError:
            raise DamagedFileError(f"{folder / MANIFEST} is damaged. Start a new run.") from None
        dated = [then.history.date_column] if then.history else []
        known = {then.id, then.label, *then.kinds, *then.source_columns, *dated}
        names = ledger.names_today([*known, *column_in(then.meaning)], run_number)
        manifest = then.model_copy(
            update={
                "id": names.get(then.id, then.id),
                "label": names.get(then.label, then.label),
                "meaning": renamed_meaning(then.meaning, names),
                "kinds": {names[name]: kind for name, kind in then.kinds.items() if name in names},
                "possible": {names[n]: ends for n, ends in then.possible.items() if n in names},
                "blanked": [names[name] for name in then.blanked if name in names],
                "source_columns": [names[name] for name in then.source_columns if name in names],
            }
        )
        if manifest.history:
            manifest.history.date_column = names.get(dated[0], dated[0])
        return cls(folder, manifest, run_number, {now: name for name, now in names.items()})

    def is_whole(self) -> bool:
        files = {file.name: file for file in children(self.folder)}
        return all(name in files and is_whole(files[name]) for name in self.manifest.parts)

    def require_current_customers(self) -> None:
        if not self.manifest.current_customers:
            raise ChurnError(
                f"{self.manifest.label} marks every customer as having left, so there is no one to "
                "score. Check the source, and source.positive in churn.toml."
            )

    def as_it_came(self) -> "Snapshot":
        """Return the same snapshot, with its impossible values."""
        return replace(self, manifest=self.manifest.model_copy(update={"blanked": []}))

    def sound_columns(self, kinds: dict[str, Kind], ledger: Ledger) -> set[str]:
        """Return those of these columns that it has, with the kind and meaning they have today."""
        alike = {name for name, _ in kinds.items() & self.manifest.kinds.items()}
        return alike - ledger.redefined_after(self.run_number) if self.run_number else alike

    def stored_name(self, name: str) -> str:
        return self.stored_names.get(name, name)

    def part(self, number: int, columns: list[str] | None = None) -> pa.Table:
        return self._read(self.manifest.parts[number], columns or self.manifest.columns)

    def shard(self, number: int = 0, shards: int = 1) -> range:
        """Return the numbers of one shard's parts."""
        return range(number, len(self.manifest.parts), shards)

    def parts(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        return (self.part(number, columns) for number in self.shard())

    def read(self, columns: list[str] | None) -> pa.Table:
        """Return those of these columns that it has, or all of its columns."""
        return pa.concat_tables(
            self.parts([n for n in columns or () if n in self.manifest.columns])
        )

    def has_left(self, rows: pa.Table) -> pa.ChunkedArray:
        """Return true for leavers, false for stayers, and NULL where it is not known yet."""
        labels = rows[self.manifest.label]
        if not pa.types.is_dictionary(labels.type):
            return pc.equal(labels, self.manifest.positive)
        coded = labels.combine_chunks()  # so that each spelling is compared only once
        return pa.chunked_array(
            [pc.equal(coded.dictionary, self.manifest.positive).take(coded.indices)]
        )

    def current(self, rows: pa.Table, places: np.ndarray | slice = slice(None)) -> pa.Table:
        """Return the rows of those who have not left; or of these, the ones at `places`."""
        has_left = self.has_left(rows).fill_null(False).to_numpy()
        if isinstance(places, slice) and not has_left.any():
            return rows
        return rows.take(np.flatnonzero(~has_left)[places])

    def count_leavers(self, rows: pa.Table) -> int:
        return pc.sum(self.has_left(rows)).as_py() or 0

    def current_parts(self) -> Iterator[pa.Table]:
        return map(self.current, self.parts())

    def labelled_parts(self) -> Iterator[pa.Table]:
        for part in self.parts():
            yield part.filter(part[self.manifest.label].is_valid())

    @cached_property
    def sample(self) -> pa.Table:
        """Return about `SAMPLE_ROWS` of those who have not left, or all of them."""
        if (self.folder / SAMPLE_FILE).exists():
            return self._read(SAMPLE_FILE, self.manifest.columns)
        return pa.concat_tables(self.current_parts())

    def _read(self, file: str, columns: list[str]) -> pa.Table:
        label, kinds = self.manifest.label, self.manifest.kinds
        coded = [
            self.stored_name(n) for n in columns if n == label or kinds.get(n) == Kind.CATEGORY
        ]
        stored = [*map(self.stored_name, columns)]
        rows = read_parquet(self.folder / file, stored, coded).rename_columns(columns)
        return blanked(rows, {name: self.manifest.possible[name] for name in self.manifest.blanked})
