"""Excel workbooks in which text stays text."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import xlsxwriter

Sheet = tuple[Sequence[str], Iterable[Sequence[Any]]]  # headings and rows
LONGEST_CELL = 32_767


def write_workbook(file: Path, sheets: dict[str, Sheet]) -> None:
    options = {
        "strings_to_formulas": False,
        "strings_to_urls": False,
        "nan_inf_to_errors": True,
        "constant_memory": True,
        "default_date_format": "yyyy-mm-dd",
    }
    with file.open("wb") as stream, xlsxwriter.Workbook(stream, options) as book:
        bold = book.add_format({"bold": True})
        for name, (headings, rows) in sheets.items():
            sheet = book.add_worksheet(name)
            # Even with formulas off, a cell such as {=1+1} would become one.
            sheet.add_write_handler(str, _write_text)
            sheet.freeze_panes(1, 1)
            for place, heading in enumerate(headings):
                sheet.set_column(place, place, _width(heading))
            sheet.write_row(0, 0, headings, bold)
            for place, row in enumerate(rows, start=1):
                sheet.write_row(place, 0, row)


def _write_text(sheet: Any, row: int, column: int, text: str, *style: Any) -> Any:
    """A longer text than a cell holds would end its row."""
    units = text.encode("utf-16-le", "replace") if len(text) > LONGEST_CELL // 2 else b""
    if len(units) > 2 * LONGEST_CELL:  # Excel counts an emoji as two
        text = units[: 2 * LONGEST_CELL - 2].decode("utf-16-le", "ignore") + "…"
    return sheet.write_string(row, column, text, *style)


def _width(heading: str) -> int:
    is_sentence = re.fullmatch(r"(reason|action)_\d", heading)
    return 60 if is_sentence else max(len(heading) + 2, 14)
