"""Excel workbooks in which text stays text."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import xlsxwriter

Sheet = tuple[Sequence[str], Iterable[Sequence[Any]]]  # headings and rows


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
            sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
            sheet.freeze_panes(1, 1)
            for place, heading in enumerate(headings):
                sheet.set_column(place, place, _width(heading))
            sheet.write_row(0, 0, headings, bold)
            for place, row in enumerate(rows, start=1):
                sheet.write_row(place, 0, row)


def _width(heading: str) -> int:
    is_sentence = re.fullmatch(r"(reason|action)_\d", heading)
    return 60 if is_sentence else max(len(heading) + 2, 14)
