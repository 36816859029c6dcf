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

from churn_pipeline.domain.finding import Finding
from churn_pipeline.domain.settings import Source
from churn_pipeline.ingest.conforming import ID, LEFT_ON, first_departures
from churn_pipeline.ingest.snapshots import DatedHistory, Manifest

DEPARTURES_FILE = "departures.parquet"
MOST_STALE_SHARE = 0.3
_PART_ROWS = 500_000


def _month_file(folder: Path, year: int, month: int) -> Path:
    return folder / f"history-{year:04}-{month:02}.parquet"


@dataclass(frozen=True)
class DatedRows:
    folder: Path
    id: str
    history: DatedHistory

    @cached_property
    def departures(self) -> pa.Table:
        return pq.ParquetFile(self.folder / DEPARTURES_FILE).read()

    def current(self, day: date, max_age_days: int | None = None) -> pa.Table:
        """In id order, the latest row of everyone who has a recent one and has not left."""
        column = self.history.date_column
        oldest = day - timedelta(max_age_days or self.history.max_row_age_days)
        months = {(d.year, d.month) for d in self.history.dates if oldest <= d <= day}
        newest = self.history.dates[-1]
        files = [_month_file(self.folder, *m) for m in months or {(newest.year, newest.month)}]
        is_recent = (pc.field(column) >= oldest) & (pc.field(column) <= day)
        rows = pa.concat_tables(pq.ParquetFile(file).read().filter(is_recent) for file in files)
        order = pc.sort_indices(rows, [(self.id, "ascending"), (column, "descending")])
        rows = rows.take(order.filter(~_repeats_previous(rows[self.id].take(order))))

        gone = self.departures.filter(pc.field(LEFT_ON) <= day).sort_by([(LEFT_ON, "descending")])
        left_on = gone[LEFT_ON].take(pc.index_in(rows[self.id], gone[ID]))
        has_left = left_on.is_valid()
        if not self.history.leaving_is_final:
            has_left = pc.greater_equal(left_on, rows[column]).fill_null(False)
        return rows.filter(pc.invert(has_left))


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
        leaving_is_final=bool(source.left_on or source.leavers_deleted),
        leavers=0,
    )
    files, marks, dates = _write_months(parts, source, manifest, folder)
    if not dates:
        return
    history.dates = [day for day in dates if day >= source.period.history_from(dates[-1])]
    departures = _departures(marks, source, dates)
    pq.write_table(departures.sort_by(ID), folder / DEPARTURES_FILE)
    history.leavers = pc.count_distinct(departures[ID]).as_py()
    conflicting = 0
    for file in files:
        if file < _month_file(folder, history.dates[0].year, history.dates[0].month):
            file.unlink()
            continue
        repeated, conflicts = _drop_repeats(file, [source.id, column])
        manifest.repeated_rows += repeated
        conflicting += conflicts
    if conflicting:
        detail = f"different rows must not share an id and a date ({conflicting:,} do)"
        manifest.findings.append(
            Finding(subject=source.id, rule="id", detail=detail, critical=True)
        )

    stored = DatedRows(folder, source.id, history)
    today = stored.current(manifest.as_of)
    manifest.findings += _staleness(stored, len(today), manifest.as_of)
    today = today.append_column(manifest.label, pa.nulls(len(today), pa.string()))
    yield from (today.slice(start, _PART_ROWS) for start in range(0, len(today), _PART_ROWS))


def _write_months(
    parts: Iterable[pa.Table], source: Source, manifest: Manifest, folder: Path
) -> tuple[list[Path], list[pa.Table], list[date]]:
    """The files, the dates that bear on who has left, and every date that has rows."""
    column, marks, dates = str(source.snapshot_date), [], set()
    writers: dict[Path, pq.ParquetWriter] = {}
    with ExitStack() as stack:
        for part in parts:
            dates |= set(part[column].unique().to_pylist())
            marked = part
            if not source.leavers_deleted:
                marked = part.filter(pc.equal(part[manifest.label], manifest.positive))
            marks.append(
                pa.table({ID: marked[source.id], LEFT_ON: marked[source.left_on or column]})
            )
            kept = part.select([source.id, column, *manifest.kinds])
            months = pc.floor_temporal(part[column], unit="month")
            for month in months.unique().to_pylist():
                if (file := _month_file(folder, month.year, month.month)) not in writers:
                    writers[file] = stack.enter_context(pq.ParquetWriter(file, kept.schema))
                writers[file].write_table(kept.filter(pc.equal(months, month)))
    return [*writers], marks, sorted(dates)


def _departures(marks: list[pa.Table], source: Source, dates: list[date]) -> pa.Table:
    found = pa.concat_tables(marks)
    if source.left_on:
        return first_departures(found)
    if not source.leavers_deleted:
        return found
    # A customer left on the first date after their last row.
    last = found.group_by(ID).aggregate([(LEFT_ON, "max")])
    places = pc.index_in(last[f"{LEFT_ON}_max"], pa.array(dates))
    following = pa.array([*dates[1:], None], pa.date32()).take(places)
    return pa.table({ID: last[ID], LEFT_ON: following}).drop_null()


def _drop_repeats(file: Path, keys: list[str]) -> tuple[int, int]:
    """How many rows repeated another exactly, and how many share its keys but differ."""
    distinct = len(pq.ParquetFile(file).read(keys).group_by(keys).aggregate([]))
    if distinct == pq.read_metadata(file).num_rows:
        return 0, 0
    rows = pq.ParquetFile(file).read()
    kept = rows.group_by(rows.column_names).aggregate([])
    pq.write_table(kept.select(rows.column_names), file)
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
    return [Finding(subject=history.date_column, rule="stale", detail=detail, critical=critical)]
