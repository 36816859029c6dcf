"""Writing a dated source's rows into a snapshot, and finding today's customers among them."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from churn_pipeline.connections.parquet import read_parquet, write_parquet
from churn_pipeline.connections.queries import Queries
from churn_pipeline.domain.decisions import Ledger
from churn_pipeline.domain.finding import SHARED_ID, STALE, Finding
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.dated import MARKS_FILE, DatedHistory, month_file
from churn_pipeline.history.leaving import leaving_of
from churn_pipeline.history.protocol import ID, MARK, SEEN_ON
from churn_pipeline.history.snapshots import DatedRows, Manifest, Snapshot

MOST_STALE_SHARE = 0.3


def store_dated_rows(
    parts: Iterable[pa.Table],
    settings: Settings,
    manifest: Manifest,
    folder: Path,
    queries: Queries,
) -> Iterator[pa.Table]:
    """Write the rows into `folder`, describe them in `manifest`, and yield today's."""
    source, column = settings.source, str(settings.source.snapshot_date)
    dates = _write_months(parts, settings, folder)
    recent = [day for day in dates if day >= source.churn_horizon.history_from(dates[-1])]
    manifest.history = DatedRows(
        date_column=column, dates=recent, max_row_age_days=source.max_row_age_days, leavers=0
    )
    if not dates:
        return
    conflicting = 0
    for name in {*map(month_file, dates)}:
        if name < month_file(recent[0]):
            (folder / name).unlink()
            continue
        repeated, conflicts = _drop_repeats(folder / name, [source.id, column])
        manifest.repeated_rows += repeated
        conflicting += conflicts
    if conflicting:
        detail = f"different rows must not share an id and a date ({conflicting:,} do)"
        manifest.findings.append(
            Finding(subject=source.id, rule=SHARED_ID, detail=detail, critical=True)
        )

    history = DatedHistory(Snapshot(folder, manifest), settings, queries, Ledger())
    manifest.history.leavers = pc.count_distinct(history.departures()[ID]).as_py()
    today = history.current(manifest.as_of, [*manifest.kinds])
    manifest.findings += _staleness(history, manifest.history, len(today), manifest.as_of)
    yield today.append_column(manifest.label, pa.nulls(len(today), pa.string()))


def _write_months(parts: Iterable[pa.Table], settings: Settings, folder: Path) -> list[date]:
    """Write a file for each month and one of marks, and return every date that has rows."""
    source, leaving, dates = settings.source, leaving_of(settings.source), set()
    writers: dict[str, pq.ParquetWriter] = {}
    with ExitStack() as stack:

        def append(name: str, rows: pa.Table) -> None:
            if name not in writers:
                writers[name] = stack.enter_context(pq.ParquetWriter(folder / name, rows.schema))
            writers[name].write_table(rows)

        for part in parts:
            days = part[source.snapshot_date]
            dates |= set(days.unique().to_pylist())
            append(MARKS_FILE, pa.table({ID: part[0], SEEN_ON: days, MARK: leaving.marks(part)}))
            kept = part.select([source.id, source.snapshot_date, *settings.snapshot_columns])
            months = pc.floor_temporal(days, unit="month")
            for month in months.unique().to_pylist():
                append(month_file(month), kept.filter(pc.equal(months, month)))
    return sorted(dates)


def _drop_repeats(file: Path, keys: list[str]) -> tuple[int, int]:
    """Return how many rows repeated another exactly, and how many share its keys but differ."""
    distinct = len(read_parquet(file, keys).group_by(keys).aggregate([]))
    if distinct == pq.read_metadata(file).num_rows:
        return 0, 0
    rows = read_parquet(file)
    kept = rows.group_by(rows.column_names).aggregate([])
    write_parquet(file, kept.select(rows.column_names))
    return len(rows) - len(kept), len(kept) - distinct


def _staleness(history: DatedHistory, rows: DatedRows, fresh: int, as_of: date) -> list[Finding]:
    newest, limit = rows.dates[-1], rows.max_row_age_days
    if (age := (as_of - newest).days) > limit:
        critical = True
        detail = (
            f"the newest rows are of {newest}, which is {age:,} days ago, and "
            f"source.max_row_age_days is {limit} (for that day's list, add --as-of {newest})"
        )
    # Customers whose rows ended long ago were reported then, and are simply no longer customers.
    elif stale := len(history.current(as_of, [], 2 * limit)) - fresh:
        critical = stale > MOST_STALE_SHARE * (stale + fresh)
        detail = (
            f"{stale:,} of {stale + fresh:,} customers who have not left have no row in the last "
            f"{limit} days, so they cannot be scored"
        )
    else:
        return []
    return [Finding(subject=rows.date_column, rule=STALE, detail=detail, critical=critical)]
