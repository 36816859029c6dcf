"""A source with a row for each customer and date, kept in a snapshot as a file for each month."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from churn_pipeline.connections.folders import Place
from churn_pipeline.connections.parquet import read_parquet, write_parquet
from churn_pipeline.domain.finding import SHARED_ID, STALE, Finding
from churn_pipeline.domain.settings import Source
from churn_pipeline.history.conforming import ID, LEFT_ON, first_departures
from churn_pipeline.history.snapshots import DatedHistory, Manifest
from churn_pipeline.sources.values import keep_where

DEPARTURES_FILE = "departures.parquet"
MOST_STALE_SHARE = 0.3


def _month_file(day: date) -> str:
    return f"history-{day.year:04}-{day.month:02}.parquet"


@dataclass(frozen=True)
class DatedRows:
    folder: Place
    id: str
    history: DatedHistory

    @cached_property
    def departures(self) -> pa.Table:
        return read_parquet(self.folder / DEPARTURES_FILE)

    def current(self, day: date, max_age_days: int | None = None) -> pa.Table:
        """In id order, the latest row of everyone who has a recent one and has not left."""
        column = self.history.date_column
        oldest = day - timedelta(max_age_days or self.history.max_row_age_days)
        days = [d for d in self.history.dates if oldest <= d <= day] or self.history.dates[-1:]
        files = [self.folder / name for name in sorted({*map(_month_file, days)})]
        is_recent = (pc.field(column) >= oldest) & (pc.field(column) <= day)
        rows = pa.concat_tables(read_parquet(file).filter(is_recent) for file in files)
        order = pc.sort_indices(rows, [(self.id, "ascending"), (column, "descending")])
        rows = rows.take(order.filter(~_repeats_previous(rows[self.id].take(order))))

        gone = self.departures.filter(pc.field(LEFT_ON) <= day).sort_by([(LEFT_ON, "descending")])
        left_on = gone[LEFT_ON].take(pc.index_in(rows[self.id], gone[ID]))
        has_left = left_on.is_valid()
        if not self.history.leaving_is_final:
            has_left = pc.greater_equal(left_on, rows[column]).fill_null(False)
        return rows.filter(pc.invert(has_left))

    def seen_around(self, day: date) -> pa.ChunkedArray:
        """Those whose rows go on until about `day`, or later."""
        oldest = day - timedelta(self.history.max_row_age_days)
        return self._last_rows.filter(pc.field("last") >= oldest)[self.id]

    def usual_gap(self) -> int:
        """The days between one customer's rows."""
        column = self.history.date_column
        rows = self._keys(self.history.dates[-1] - timedelta(400)).sort_by(
            [(self.id, "ascending"), (column, "ascending")]
        )
        gaps = np.diff(rows[column].to_numpy()).astype(int)[_repeats_previous(rows[self.id])[1:]]
        return int(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 31

    @cached_property
    def _last_rows(self) -> pa.Table:
        last = self._keys(date.min).group_by(self.id).aggregate([(self.history.date_column, "max")])
        return last.rename_columns([self.id, "last"])

    def _keys(self, since: date) -> pa.Table:
        names = sorted({_month_file(day) for day in self.history.dates if day >= since})
        keys = [self.id, self.history.date_column]
        return pa.concat_tables(read_parquet(self.folder / name, keys) for name in names)


def _repeats_previous(values: pa.ChunkedArray) -> np.ndarray:
    repeats = np.zeros(len(values), bool)
    repeats[1:] = pc.equal(values[1:], values[:-1]).fill_null(False).to_numpy()
    return repeats


def store_history(
    parts: Iterable[pa.Table], source: Source, manifest: Manifest, folder: Path
) -> Iterator[pa.Table]:
    """Write the history into `folder`, describe it in `manifest`, and yield today's rows."""
    column = str(source.snapshot_date)
    manifest.history = history = DatedHistory(
        date_column=column,
        dates=[],
        max_row_age_days=source.max_row_age_days,
        has_leaving_dates=bool(source.left_on),
        leaving_is_final=bool(source.left_on or source.leavers_deleted),
        leavers=0,
    )
    files, marks, dates = _write_months(parts, source, manifest, folder)
    if not dates:
        return
    history.dates = [day for day in dates if day >= source.churn_horizon.history_from(dates[-1])]
    departures = _departures(marks, source, dates)
    write_parquet(folder / DEPARTURES_FILE, departures.sort_by(ID))
    history.leavers = pc.count_distinct(departures[ID]).as_py()
    conflicting = 0
    for file in files:
        if file.name < _month_file(history.dates[0]):
            file.unlink()
            continue
        repeated, conflicts = _drop_repeats(file, [source.id, column])
        manifest.repeated_rows += repeated
        conflicting += conflicts
    if conflicting:
        detail = f"different rows must not share an id and a date ({conflicting:,} do)"
        manifest.findings.append(
            Finding(subject=source.id, rule=SHARED_ID, detail=detail, critical=True)
        )

    stored = DatedRows(folder, source.id, history)
    today = stored.current(manifest.as_of)
    manifest.findings += _staleness(stored, len(today), manifest.as_of)
    yield today.append_column(manifest.label, pa.nulls(len(today), pa.string()))


def _write_months(
    parts: Iterable[pa.Table], source: Source, manifest: Manifest, folder: Path
) -> tuple[list[Path], list[pa.Table], list[date]]:
    """The files, the dates that bear on who has left, and every date that has rows."""
    column, marks, dates = str(source.snapshot_date), [], set()
    writers: dict[Path, pq.ParquetWriter] = {}
    with ExitStack() as stack:
        for part in parts:
            dates |= set(part[column].unique().to_pylist())
            marks.append(_marks(part, source))
            kept = part.select([source.id, column, *manifest.kinds])
            months = pc.floor_temporal(part[column], unit="month")
            for month in months.unique().to_pylist():
                if (file := folder / _month_file(month)) not in writers:
                    writers[file] = stack.enter_context(pq.ParquetWriter(file, kept.schema))
                writers[file].write_table(kept.filter(pc.equal(months, month)))
    return [*writers], marks, sorted(dates)


def _marks(part: pa.Table, source: Source) -> pa.Table:
    """For each row that bears on it, the day of leaving; and the day that silence would mean it."""
    day, nothing = part[source.snapshot_date], pa.nulls(len(part), pa.date32())
    has_left = pc.equal(part[source.label_column], source.positive_text)
    silent_from = day if source.leavers_deleted else nothing
    if source.last_active:
        idle = pc.add(part[source.last_active].cast(pa.int32()), source.inactive_days)
        silent_from = idle.cast(pa.int32()).cast(pa.date32())
    left_on = part[source.left_on] if source.left_on else keep_where(has_left, day)
    marks = pa.table({ID: part[source.id], LEFT_ON: left_on, "silent": silent_from})
    return marks.filter(pc.field(LEFT_ON).is_valid() | pc.field("silent").is_valid())


def _departures(marks: list[pa.Table], source: Source, dates: list[date]) -> pa.Table:
    found = pa.concat_tables(marks)
    if source.left_on:
        return first_departures(found.select([ID, LEFT_ON]))
    last = found.group_by(ID).aggregate([("silent", "max")]).drop_null()
    days, due = np.array(dates, "datetime64[D]"), last["silent_max"].to_numpy()
    if source.leavers_deleted:
        gap = (source.max_row_age_days - 3) // 2
        # Where each customer has dates of their own, a row is missed only once it is overdue.
        is_spread = len(days) > 1 and np.median(np.diff(days).astype(int)) < gap / 2
        due = due + (gap + 1 if is_spread else 1)
    noticed = pa.array([*dates, None], pa.date32()).take(np.searchsorted(days, due))
    silent = pa.table({ID: last[ID], LEFT_ON: noticed})
    return pa.concat_tables([found.select([ID, LEFT_ON]), silent]).drop_null()


def _drop_repeats(file: Path, keys: list[str]) -> tuple[int, int]:
    """How many rows repeated another exactly, and how many share its keys but differ."""
    distinct = len(read_parquet(file, keys).group_by(keys).aggregate([]))
    if distinct == pq.read_metadata(file).num_rows:
        return 0, 0
    rows = read_parquet(file)
    kept = rows.group_by(rows.column_names).aggregate([])
    write_parquet(file, kept.select(rows.column_names))
    return len(rows) - len(kept), len(kept) - distinct


def _staleness(stored: DatedRows, fresh: int, as_of: date) -> list[Finding]:
    history, limit = stored.history, stored.history.max_row_age_days
    if (age := (as_of - history.dates[-1]).days) > limit:
        critical = True
        detail = (
            f"the newest rows are of {history.dates[-1]}, which is {age:,} days ago, and "
            f"source.max_row_age_days is {limit} (for that day's list, add "
            f"--as-of {history.dates[-1]})"
        )
    # Customers whose rows ended long ago were reported then, and are simply no longer customers.
    elif stale := len(stored.current(as_of, 2 * limit)) - fresh:
        critical = stale > MOST_STALE_SHARE * (stale + fresh)
        detail = (
            f"{stale:,} of {stale + fresh:,} customers who have not left have no row in the last "
            f"{limit} days, so they cannot be scored"
        )
    else:
        return []
    return [Finding(subject=history.date_column, rule=STALE, detail=detail, critical=critical)]
