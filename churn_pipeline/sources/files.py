"""CSV, TSV, Excel and Parquet files, as people really save them."""

import csv
import io
import logging
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from churn_pipeline.domain.errors import UsageError, suggest
from churn_pipeline.sources.spellings import Spelling, type_columns
from churn_pipeline.sources.values import GAPS

log = logging.getLogger(__name__)

MOST_COLUMNS = 1000
_SEPARATORS = ",;\t|"
_HEAD_ROWS = 200
_HEAD_CHARACTERS = 2**20
_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods"}


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    spelling: Spelling = field(default_factory=Spelling)


def read_file(file: Path, options: FileOptions) -> pa.Table:
    if not file.is_file():
        raise UsageError(f"There is no file {file}.")
    if file.suffix.lower() in {".parquet", ".pq"}:
        rows = _read_parquet(file)
    else:
        read = _read_workbook if file.suffix.lower() in _WORKBOOKS else _read_text
        rows = type_columns(_only_records(_tidy(*read(file, options))), options.spelling)
    if not len(rows):
        raise UsageError(f"{file.name} has no rows under its header.")
    return rows


def _read_parquet(file: Path) -> pa.Table:
    try:
        rows = pq.ParquetFile(file).read()
    except pa.ArrowException:
        raise UsageError(f"{file.name} is not a whole Parquet file. Export it again.") from None
    _check_names(rows.column_names)
    if nested := [column.name for column in rows.schema if pa.types.is_nested(column.type)]:
        raise UsageError(f"{', '.join(nested)} holds lists or records. Flatten or drop it.")
    plain = [
        column.with_type(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in rows.schema
    ]
    return rows.cast(pa.schema(plain))


def _read_workbook(file: Path, options: FileOptions) -> tuple[list[str], list[pa.ChunkedArray]]:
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
    start = _header_place(grid[:_HEAD_ROWS], file)
    columns = zip(*grid[start + 1 :], strict=True)
    return grid[start], [pa.chunked_array([column], pa.string()) for column in columns]


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        # The exponent marks it as a stored number, whichever decimal mark text cells use.
        return str(int(cell)) if cell.is_integer() else f"{cell:.17e}"
    return cell.isoformat() if isinstance(cell, date) else str(cell)


def _read_text(file: Path, options: FileOptions) -> tuple[list[str], list[pa.ChunkedArray]]:
    try:
        with io.TextIOWrapper(pa.input_stream(file), options.encoding) as stream:
            head = stream.read(_HEAD_CHARACTERS)
        separator, grid = _split_head(head)
        start = _header_place(grid, file)
        return grid[start], _read_body(file, options.encoding, separator, grid, start)
    except (UnicodeError, LookupError):
        raise UsageError(
            f"{file.name} is not {options.encoding.removesuffix('-sig')} text. Save it as UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except (csv.Error, pa.ArrowException, OSError) as error:
        if isinstance(error, PermissionError):
            raise
        raise UsageError(
            f"{file.name} cannot be read as a table: it is damaged, has an unclosed quote, or has "
            f"a cell of over {csv.field_size_limit():,} characters. Repair it or export it again."
        ) from None


def _split_head(head: str) -> tuple[str, list[list[str]]]:
    """The separator that gives the most rows of one width, and the first rows split by it."""

    def split(separator: str) -> list[list[str]]:
        return list(islice(csv.reader(io.StringIO(head), delimiter=separator), _HEAD_ROWS))

    def evenness(separator: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in split(separator) if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    separator = max(_SEPARATORS, key=evenness)
    return separator, split(separator)


def _header_place(grid: list[list[str]], file: Path) -> int:
    """The first row about as full as the fullest: titles and notes above it have a cell or two."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in grid]
    fullest = max(filled, default=0)
    if fullest < 2:
        raise UsageError(
            f"{file.name} has no table of two columns or more. Expected a header and rows, "
            "separated by commas, semicolons, tabs or |."
        )
    return next(place for place, n in enumerate(filled) if n >= max(2, fullest * 2 / 3))


def _read_body(
    file: Path, encoding: str, separator: str, grid: list[list[str]], start: int
) -> list[pa.ChunkedArray]:
    width = len(grid[start])
    _check_names([name for name in grid[start] if name.strip()])
    ragged: list[Any] = []

    def skip_if_blank(row: Any) -> str:
        if row.text.strip(f' \t"{separator}'):
            ragged.append(row)
            return "error"
        return "skip"

    names = [str(place) for place in range(width)]
    above = sum(1 + "".join(row).count("\n") for row in grid[: start + 1])
    try:
        rows = pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(
                column_names=names, skip_rows=above, encoding=encoding, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if ragged:
            raise UsageError(
                f"Row {ragged[0].number} of {file.name} has {ragged[0].actual_columns} cells, and "
                f"the header has {width}. Quote cells that hold the separator, or remove the row."
            ) from None
        if any(grid[start + 1 :]):
            raise
        return []
    return list(rows.columns)


def _tidy(header: list[str], columns: list[pa.ChunkedArray]) -> pa.Table:
    """Name the columns; drop empty rows, repeats of the header, and empty unnamed columns."""
    if not columns:
        return pa.table({})
    names, kept, is_filled, is_header = [], [], False, True
    for place, (name, values) in enumerate(zip(header, columns, strict=True), start=1):
        if (pc.max(pc.utf8_length(values)).as_py() or 0) > csv.field_size_limit():
            raise UsageError(
                f"A cell in column {place} has over {csv.field_size_limit():,} characters, which "
                "is the limit. Shorten it, or look for an unclosed quote."
            )
        filled = pc.not_equal(pc.utf8_trim_whitespace(values), "")
        if name.strip() or pc.any(filled).as_py():
            names.append(" ".join(name.split()) or f"column_{place}")
            # A space before the name shows that the file puts one after each separator.
            kept.append(pc.utf8_ltrim_whitespace(values) if name.startswith(" ") else values)
            is_filled = pc.or_(filled, is_filled)
            is_header = pc.and_(pc.equal(values, name), is_header)
    _check_names(names)
    return pa.table(kept, names=names).filter(pc.and_not(is_filled, is_header))


def _only_records(rows: pa.Table) -> pa.Table:
    """A row of totals or of units would otherwise become a customer."""
    if len(rows) < 3:
        return rows
    last = [cell.strip() for cell in rows[-1:].to_pylist()[0].values()]
    if re.fullmatch(r"(grand )?(totals?|sum):?", next(filter(None, last)), re.IGNORECASE):
        log.info("Skipped: the row of totals at the end")
        rows = rows[:-1]
    first_cells = [
        column[0].as_py()
        for column in rows.columns
        if pc.all(pc.match_substring_regex(column[1:_HEAD_ROWS], r"^[-\d.,]+$")).as_py()
    ]
    words = [cell for cell in first_cells if cell.strip().lower() not in GAPS]
    if len(words) > 1 and not any(re.search(r"\d", cell) for cell in words):
        raise UsageError(
            "The row under the header has words where the others have numbers, "
            "as a row of units or a second header would. Remove it."
        )
    return rows


def _check_names(names: list[str]) -> None:
    if len(names) > MOST_COLUMNS:
        raise UsageError(f"The file has {len(names):,} columns; the limit is {MOST_COLUMNS:,}.")
    counts = Counter(name.lower() for name in names)
    if twice := [name for name in names if counts[name.lower()] > 1]:
        raise UsageError(
            f'Several columns are named "{twice[0]}". Give each its own name, '
            "or add a header row if the file has none."
        )
