"""CSV and TSV files as cells of text, with every line accounted for."""

import csv
import io
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.sources.records import HEAD_ROWS, Row, as_part, header_place, is_footer, shape

_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 2**20
_BLOCK_BYTES = 2**22
_PART_CELLS = 500_000


class IrregularError(Exception):
    """The quick reader cannot vouch for this file."""


class TextFile:
    """Arrow reads a regular file quickly. Any other is read by lines, so that one can be named."""

    def __init__(self, file: Path, encoding: str) -> None:
        self._file, self._encoding = file, encoding
        self.skipped: set[str] = set()
        self._is_regular: bool | None = None
        with self._opened() as stream:
            self._separator, grid = _split_head(stream.read(_HEAD_CHARACTERS))
        start = header_place(grid, file)
        self._above = sum(1 + "".join(row).count("\n") for row in grid[: start + 1])
        # The header and the rows may differ in whether they end in a separator.
        widths = Counter(len(row) for row in grid[start + 1 :] if any(row))
        named = len(_without_last_blanks(grid[start]))
        fullest = max((len(_without_last_blanks(row)) for row in grid[start + 1 :]), default=0)
        usual = widths.most_common(1)[0][0] if widths else 0
        is_padding = usual >= named and fullest <= min(len(grid[start]), usual)
        width = usual if is_padding else len(grid[start])
        self.header = [*grid[start], *[""] * width][:width]

    def parts(self) -> Iterator[pa.Table]:
        """Yield the rows under the header. After an `IrregularError`, call this again."""
        if self._is_regular is False:
            yield from self._line_by_line()
            return
        try:
            yield from self._in_blocks()
        except (pa.ArrowInvalid, OSError, UnicodeError, IrregularError):
            self._is_regular = False
            raise IrregularError from None

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        name = self._file.name
        try:
            with io.TextIOWrapper(pa.input_stream(self._file), self._encoding, newline="") as text:
                yield text
        except (UnicodeError, LookupError):
            raise UsageError(
                f"{name} is not {self._encoding.removesuffix('-sig')} text. Save it as UTF-8, or "
                "name its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from None
        except PermissionError:
            raise
        except OSError:
            raise UsageError(f"{name} is damaged or cut short. Export it again.") from None

    def _in_blocks(self) -> Iterator[pa.Table]:
        names = [str(place) for place in range(len(self.header))]
        reading = pyarrow.csv.ReadOptions(
            column_names=names,
            skip_rows=self._above,
            encoding=self._encoding.replace("utf-8-sig", "utf8"),
            block_size=_BLOCK_BYTES,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._separator, newlines_in_values=True, ignore_empty_lines=False
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        lines = self._above
        with pyarrow.csv.open_csv(self._file, reading, parsing, as_text) as batches:
            for batch in batches:
                if not self._is_regular:
                    lines += len(batch) + sum(map(self._inner_lines, batch.columns))
                yield pa.Table.from_batches([batch])
        if not self._is_regular and lines != self._count_lines():
            raise IrregularError
        self._is_regular = True

    def _inner_lines(self, cells: pa.Array) -> int:
        if not (np.frombuffer(cells.buffers()[2] or b"", np.uint8) == ord("\n")).any():
            return 0
        breaks = pc.count_substring(cells, "\n")
        separators = pc.count_substring(cells.filter(pc.greater(breaks, 0)), self._separator)
        if (pc.max(separators).as_py() or 0) >= len(self.header) - 1:
            raise IrregularError  # it has room for a row
        return int(pc.sum(breaks).as_py())

    def _count_lines(self) -> int:
        count, block = 0, "\n"
        with self._opened() as stream:
            for block in iter(partial(stream.read, _BLOCK_BYTES), ""):
                count += block.count("\n")
        return count + (not block.endswith("\n"))

    def _line_by_line(self) -> Iterator[pa.Table]:
        with self._opened() as stream:
            rows = self._whole_rows(self._numbered_rows(islice(stream, self._above, None)))
            while part := [*islice(rows, _PART_CELLS // len(self.header) + 1)]:
                yield as_part(part, len(self.header))

    def _numbered_rows(self, stream: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        lines: list[str] = []  # of the row that is being read
        number = self._above + 1

        def remembered() -> Iterator[str]:
            for line in stream:
                lines.append(line)
                yield line

        try:
            for row in csv.reader(remembered(), delimiter=self._separator):
                if len(lines) > 1 and self._are_rows(lines):
                    raise self._stray_quote(number)
                yield number, row
                number += len(lines)
                lines.clear()
        except csv.Error:
            if len(lines) > 1 and self._are_rows(lines):
                raise self._stray_quote(number) from None
            raise UsageError(
                f"Line {number:,} of {self._file.name} has an unclosed quote, or a cell of over "
                f"{csv.field_size_limit():,} characters, which is the limit. Correct that line."
            ) from None

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether the lines of what reads as one row would each be a row, but for a quote."""
        first, *others = (line.rstrip("\r\n").split(self._separator) for line in lines[:20])
        alike = [row for row in others if shape(row[0].strip('"')) == shape(first[0].strip('"'))]
        width = len(self.header)
        return len(first) >= width and any(len(row) >= width for row in alike)

    def _stray_quote(self, line: int) -> UsageError:
        return UsageError(
            f"Line {line:,} of {self._file.name} opens a quote that swallows the rows after it. "
            'Close it on that line, or remove it; a quote inside a quoted cell is written "".'
        )

    def _whole_rows(self, rows: Iterable[tuple[int, list[str]]]) -> Iterator[Row]:
        """Yield rows of the header's width. Only notes at the very end may have another."""
        width, named = len(self.header), len(_without_last_blanks(self.header))
        recent: deque[Row] = deque(maxlen=HEAD_ROWS)
        notes: list[tuple[int, int]] = []
        is_apart = False
        for line, row in rows:
            is_whole = len(row) == width or (len(row) >= named and not "".join(row[width:]).strip())
            if not "".join(row).strip():
                is_apart = True
                yield [""] * width
            elif (notes or not is_whole) and is_footer(row, width, recent, is_apart=is_apart):
                notes.append((line, len(row)))
            elif notes or not is_whole:
                line, cells = notes[0] if notes else (line, len(row))
                raise UsageError(
                    f"Line {line:,} of {self._file.name} has {cells} cells, and the header has "
                    f"{width}. Quote cells that hold the separator, close any open quote, or "
                    "remove the line."
                )
            else:
                is_apart = False
                recent.append(row)
                yield row if len(row) == width else [*row, *[""] * width][:width]
        if notes:
            self.skipped.add(f"the totals or notes from line {notes[0][0]:,} on")


def _split_head(head: str) -> tuple[str, list[list[str]]]:
    """The separator that gives the longest run of one width, and the first rows split by it."""

    def split(separator: str) -> list[list[str]]:
        grid: list[list[str]] = []
        with suppress(csv.Error):  # its line is named when the rows are read
            lines = io.StringIO(head, newline="")
            for row in islice(csv.reader(lines, delimiter=separator), HEAD_ROWS):
                grid.append(row)
        return grid

    def evenness(separator: str) -> tuple[int, int, bool]:
        widths = [len(row) for row in split(separator) if row]
        runs = [(len([*run]), width) for width, run in groupby(widths) if width > 1]
        return (*max(runs, default=(0, 0)), separator != ",")  # a comma is common in any text

    separator = max(_SEPARATORS, key=evenness)
    return separator, split(separator)


def _without_last_blanks(row: Row) -> Row:
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]
