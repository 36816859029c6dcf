"""Telling a file's records from its titles, header, empty rows, totals and notes."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.sources.text import GAPS

log = logging.getLogger(__name__)

MOST_COLUMNS = 1000
HEAD_ROWS = 200
_TOTAL = r"(grand |sub-?)?(totals?|sum|summe|gesamt|totale|totaal|somme|suma|razem):?"
_SUBTOTAL = r"^\s*(sub-? ?totals?|zwischensumme|sous-total):?\s*$"

Row = Sequence[str]


def header_place(grid: list[list[str]], file: Path) -> int:
    """The first row about as full as the fullest: titles and notes above it have a cell or two."""
    filled = [len(_filled(row)) for row in grid]
    fullest = max(filled, default=0)
    if fullest < 2:
        raise UsageError(
            f"{file.name} has no table of two columns or more. Expected a header and rows, "
            "separated by commas, semicolons, tabs or |."
        )
    place = next(place for place, n in enumerate(filled) if n >= max(2, fullest * 2 / 3))
    if all(row and re.fullmatch(r"\s*\d+\s*", row[0]) for row in grid[place : place + 2]):
        raise UsageError(
            f"Row {place + 1} of {file.name} would be its header, but begins with a number, as a "
            "customer's row does. Put a row above it that names every column."
        )
    return place


def check_names(names: list[str]) -> None:
    if len(names) > MOST_COLUMNS:
        raise UsageError(f"The file has {len(names):,} columns; the limit is {MOST_COLUMNS:,}.")
    counts = Counter(name.lower() for name in names)
    if twice := [name for name in names if counts[name.lower()] > 1]:
        raise UsageError(
            f'Several columns are named "{twice[0]}". Give each its own name, '
            "or add a header row if the file has none."
        )


def as_part(rows: Sequence[Row], width: int) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [()] * width
    return pa.table({str(n): pa.array(cells, pa.string()) for n, cells in enumerate(columns)})


def shape(cell: str) -> tuple[bool, bool, bool]:
    """Return what the cells of an id column have in common: letters, digits and spaces, or none."""
    letters, digits, spaces = (bool(re.search(c, cell.strip())) for c in (r"[^\W\d]", r"\d", r"\s"))
    return letters, digits, spaces


def is_footer(row: Row, width: int, body: Sequence[Row], *, is_apart: bool) -> bool:
    """Whether a row at the end is empty, a total or a note. `is_apart` if it follows a blank."""
    if not (filled := _filled(row)):
        return True
    if re.fullmatch(_TOTAL, filled[0], re.IGNORECASE):
        # A customer may have that name, but a total leaves columns of text empty.
        return len(filled) < width or not any(shape(cell)[0] for cell in filled[1:])
    if not body or len(filled) > (width + 1) // 2:
        return False
    (has_letters, has_digits, has_spaces), known = shape(row[0]), {shape(r[0]) for r in body}
    if not row[0].strip():  # sums with no word before them
        return shape("") not in known and all(
            not shape(cell)[0] and all(_size(cell) >= _size(record[place]) for record in body)
            for place, cell in enumerate(row[:width])
            if cell.strip()
        )
    if has_digits and not has_spaces:  # an id, such as C31
        return False
    could_be_a_name = any(letters and not digits for letters, digits, _ in known)
    is_unlike = not could_be_a_name and (has_letters, has_digits, has_spaces) not in known
    return has_letters and (is_unlike or (is_apart and has_spaces))


def records(
    header: Row, parts: Iterable[pa.Table], skipped: set[str]
) -> Generator[pa.Table, None, None]:
    """Yield the rows that are records, and add to `skipped` what is worth saying of the others."""
    held = as_part([], len(header))
    for number, part in enumerate(parts):
        _require_short_cells(part)
        if number == 0:
            _require_no_units(_tidy(header, part[:HEAD_ROWS]))
            if len(part) and not any(re.search(r"\w", cells[0].as_py()) for cells in part.columns):
                part = part[1:]  # the header's underline
        if pc.any(is_subtotal := pc.match_substring_regex(part[0], f"(?i){_SUBTOTAL}")).as_py():
            part = part.filter(pc.invert(is_subtotal))
            skipped.add("the lines that begin with Subtotal")
        rows = pa.concat_tables([held, part])
        cut = max(len(rows) - HEAD_ROWS, 0)
        held = rows[cut:]
        if cut:
            yield _tidy(header, rows[:cut])
    tail = [[*row.values()] for row in held.to_pylist()]
    width = len(header) - header.count("")
    body, end = [row for row in tail if len(_filled(row)) > (width + 1) // 2], len(tail)
    while end:
        is_apart = any(not _filled(row) for row in tail[max(end - 10, 0) : end])
        if not is_footer(tail[end - 1], width, body[:-1] or body, is_apart=is_apart):
            break
        end -= 1
    if notes := sum(bool(_filled(row)) for row in tail[end:]):
        skipped.add(f"the last {notes} line(s), which hold totals or notes")
    yield _tidy(header, held[:end])


def _size(number: str) -> int:
    return len(re.sub(r"[.,]\d\d?$|\D", "", number))


def _filled(row: Row) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _tidy(header: Row, rows: pa.Table) -> pa.Table:
    """Drop empty rows and repeats of the header."""

    def all_equal(some: pa.Table, names: Row) -> pa.ChunkedArray:
        tests = zip(map(pc.utf8_trim_whitespace, some.columns), names, strict=False)
        return reduce(pc.and_, (pc.equal(cells, name.strip()) for cells, name in tests))

    for unwanted in (header, [""] * len(header)):
        if pc.any(all_equal(rows.select([0]), unwanted)).as_py():  # seldom, so this looks first
            rows = rows.filter(pc.invert(all_equal(rows, unwanted)))
    # A space before the name shows that the file puts one after each separator.
    columns = zip(header, rows.columns, strict=True)
    kept = [pc.utf8_ltrim_whitespace(c) if name.startswith(" ") else c for name, c in columns]
    return pa.table(kept, names=rows.column_names)


def _require_short_cells(rows: pa.Table) -> None:
    limit = csv.field_size_limit()
    for place, cells in enumerate(rows.columns, start=1):
        lengths = (pc.binary_length, pc.utf8_length)  # the first is quick, and never less
        if all((pc.max(length(cells)).as_py() or 0) > limit for length in lengths):
            raise UsageError(
                f"A cell in column {place} has over {limit:,} characters, which is the limit. "
                "Shorten it."
            )


def _require_no_units(rows: pa.Table) -> None:
    first_cells = [
        column[0].as_py()
        for column in rows.columns
        if len(rows) > 2 and pc.all(pc.match_substring_regex(column[1:], r"^[-\d.,]+$")).as_py()
    ]
    words = [c for c in first_cells if c.strip().lower() not in GAPS and re.search(r"\w", c)]
    if len(words) > 1 and not any(re.search(r"\d", cell) for cell in words):
        raise UsageError(
            "The row under the header has words where the others have numbers, "
            "as a row of units or a second header would. Remove it or, if it is the real header, "
            "the title above it."
        )
