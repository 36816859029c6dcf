"""CSV, TSV, Excel and Parquet files, as people really save them, read part by part."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from churn_pipeline.connections.arrow_reader import in_days
from churn_pipeline.connections.overlap import one_ahead
from churn_pipeline.domain.errors import UsageError, suggest
from churn_pipeline.domain.settings import Spelling
from churn_pipeline.sources.records import HEAD_ROWS, as_part, check_names, header_place, records
from churn_pipeline.sources.spellings import Evidence, usual_spelling
from churn_pipeline.sources.stored_columns import StoredColumn
from churn_pipeline.sources.text_files import IrregularError, TextFile
from churn_pipeline.sources.written_numbers import STORED

log = logging.getLogger(__name__)

_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods"}
_FIRST_BYTES = {
    b"PK\x03\x04": "a workbook (or a zip archive). Rename it to end in .xlsx (or unpack it)",
    b"\xd0\xcf\x11\xe0": "a workbook. Rename it to end in .xls",
    b"PAR1\x15": "a Parquet file. Rename it to end in .parquet",
}


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    spelling: Spelling = field(default_factory=Spelling)


@dataclass(frozen=True)
class FileRows:
    """A file that has been looked through, and so has its types."""

    schema: pa.Schema
    count: int
    parts: Iterable[pa.Table]


def read_file(file: Path, options: FileOptions) -> pa.Table:
    return pa.concat_tables(open_file(file, options).parts)


def open_file(file: Path, options: FileOptions) -> FileRows:
    if not file.is_file():
        raise UsageError(f"There is no file {file}.")
    if file.suffix.lower() in {".parquet", ".pq"}:
        rows = _open_parquet(file)
    elif file.suffix.lower() in _WORKBOOKS:
        header, cells = _read_workbook(file, options)
        rows = _typed(header, lambda: [cells], set(), options.spelling)
    else:
        _require_text(file)
        text = TextFile(file, options.encoding)
        try:
            rows = _typed(text.header, text.parts, text.skipped, options.spelling)
        except IrregularError:
            rows = _typed(text.header, text.parts, text.skipped, options.spelling)
    if not rows.count:
        raise UsageError(f"{file.name} has no rows under its header.")
    return rows


def _require_text(file: Path) -> None:
    with file.open("rb") as stream:
        start = stream.read(8)
    for first_bytes, what in _FIRST_BYTES.items():
        if start.startswith(first_bytes):
            raise UsageError(f"{file.name} is not text, but {what}.")


def _typed(
    header: list[str], cells: Callable[[], Iterable[pa.Table]], skipped: set[str], stated: Spelling
) -> FileRows:
    """Look through every cell first: the last may change what its column is."""
    check_names([name for name in header if name.strip()])
    names = [" ".join(name.split()) or f"column_{n}" for n, name in enumerate(header, start=1)]
    evidence, count = [Evidence(name) for name in names], 0
    overflow = 0  # the first row with a cell under no name, at the far right
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for part in one_ahead(records(header, cells(), skipped)):
            list(pool.map(Evidence.add, evidence, part.columns))
            if not (header[-1].strip() or overflow) and evidence[-1].filled:
                is_filled = pc.not_equal(pc.utf8_trim_whitespace(part.columns[-1]), "")
                overflow = count + pc.index(is_filled, True).as_py() + 1
            count += len(part)
            log.debug("Looking through %s rows", f"{count:,}")
    if overflow and evidence[-1].filled < count / 2:
        raise UsageError(
            f"Row {overflow:,} under the header has more cells than the header has names. Quote "
            "cells that hold the separator, or give the last column a name."
        )
    if empty := [
        e.name for e, name in zip(evidence, header, strict=True) if name.strip() and not e.filled
    ]:
        log.info(
            "Empty: %s. If it has formulas, let a spreadsheet save their values", ", ".join(empty)
        )
    for what in sorted(skipped):
        log.info("Skipped: %s", what)
    usual = usual_spelling(evidence, stated)
    columns = {
        place: StoredColumn(found, usual, is_first=place == 0)
        for place, found in enumerate(evidence)
        if header[place].strip() or found.filled
    }
    schema = pa.schema([(names[place], column.type) for place, column in columns.items()])
    check_names(schema.names)

    def parts() -> Generator[pa.Table, None, None]:
        for part in records(header, cells(), set()):
            yield pa.table([read(part[place]) for place, read in columns.items()], schema=schema)

    return FileRows(schema, count, one_ahead(parts()))


def _open_parquet(file: Path) -> FileRows:
    damaged = UsageError(f"{file.name} is not a whole Parquet file. Export it again.")
    try:
        opened = pq.ParquetFile(file, pre_buffer=False, buffer_size=2**20)
    except pa.ArrowException:
        raise damaged from None
    check_names(opened.schema_arrow.names)
    if nested := [c.name for c in opened.schema_arrow if pa.types.is_nested(c.type)]:
        raise UsageError(f"{', '.join(nested)} holds lists or records. Flatten or drop it.")

    def parts() -> Iterator[pa.Table]:
        try:
            yield from (_plain(pa.table(batch)) for batch in opened.iter_batches())
        except (pa.ArrowException, OSError):
            raise damaged from None

    schema = _plain(opened.schema_arrow.empty_table()).schema
    return FileRows(schema, opened.metadata.num_rows, parts())


def _plain(rows: pa.Table) -> pa.Table:
    def plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_duration(values.type):
            return in_days(values)
        return (
            values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values
        )

    return pa.table([*map(plain, rows.columns)], names=rows.column_names)


def _read_workbook(file: Path, options: FileOptions) -> tuple[list[str], pa.Table]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(file)
        if options.sheet and options.sheet not in book.sheet_names:
            raise UsageError(
                f'There is no sheet "{options.sheet}". {suggest(options.sheet, book.sheet_names)}'
            )
        names = [options.sheet] if options.sheet else book.sheet_names
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except CalamineError:
        raise UsageError(f"{file.name} cannot be read as a workbook. Save it again.") from None
    tables = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1]
    if len(tables) > 1:
        listing = ", ".join(sheet.name for sheet in tables)
        raise UsageError(f"{file.name} has several tables ({listing}). Choose one with --sheet.")
    grid = [[_cell_text(cell) for cell in row] for table in tables for row in table.to_python()]
    start = header_place(grid[:HEAD_ROWS], file)
    return [name.removesuffix(STORED) for name in grid[start]], as_part(
        grid[start + 1 :], len(grid[start])
    )


def _cell_text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell}{STORED * ('e' not in str(cell))}"
    return cell.isoformat() if isinstance(cell, date) else str(cell)
