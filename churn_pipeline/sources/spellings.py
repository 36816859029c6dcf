"""How a column of text spells its numbers or dates. Where there are two readings, ask."""

from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import DateOrder, DecimalMark, Spelling
from churn_pipeline.sources.column_names import is_birth
from churn_pipeline.sources.text import GAPS, any_match, as_text, without_gaps, without_words
from churn_pipeline.sources.written_dates import (
    ORDERS,
    ZONED_TIME,
    has_order,
    latest_year,
    moments,
    short_years,
)
from churn_pipeline.sources.written_numbers import MARKS, WrittenNumbers

ROUNDED = r"^\d([.,]\d{1,9})?E\+1[1-9]$"  # how a spreadsheet shows, and saves, a long number
_WHOLE = r"^(0|-?[1-9]\d{0,17})$"
_DECIMAL = r"^-?(0|[1-9]\d{0,17})(\.\d+)?$"
_YEAR_LAST = r"^\d[./-]|^\d\d[./-](1[3-9]|[23]\d|\d\d?[./-](\d{4}|00|3[2-9]|[4-9]\d))"
_MOST_GAP_WORDS = 3
_FEWEST_QUANTITIES = 10  # with fewer, "1", "2" and "many" are categories

Way = TypeVar("Way", DecimalMark, DateOrder)


class Sign(Enum):
    """What a single cell can show about its whole column."""

    CODE = auto()  # 007
    ROUNDED = auto()  # 1.23457E+12
    TOO_LONG = auto()  # for 64 bits
    LAST_ZERO = auto()  # 12.10
    ONE_DECIMAL = auto()  # 12.1
    TWO_NUMBERS = auto()  # 1.234
    TWO_DATES = auto()  # 01/02/2024
    ORDERED_DATE = auto()  # 13/02/2024
    YEAR_LAST = auto()  # 13/02/2024 or 13/02/97, which cannot begin with its year
    HYPHENS = auto()  # 24-02-13
    TIME = auto()
    ZONE = auto()


class Evidence:
    """What the cells of one column have shown so far. It takes them part by part."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.filled = 0  # cells that are neither blank nor a word such as N/A
        self.blanks = 0
        self.marks = 0  # those of the filled that hold only a mark or a placeholder
        self.units: set[str] = set()
        self.seen: set[Sign] = set()
        self.fractions: set[DecimalMark] = set()  # the marks under which some number is not whole
        self._is_text = False
        self._needed: set[str] = set()  # the ways that alone can read some cell
        self._readable: Counter[str] = Counter()  # by each way, and as a date in either order
        self._words: Counter[str] = Counter()
        self._years: set[int] = set()
        self._firsts: set[str] = set()  # the numbers that dates begin with
        self._variety = 0

    def add(self, cells: pa.ChunkedArray) -> None:
        if self._is_text:
            return
        counted = pc.value_counts(self._without_plain_numbers(cells))
        text = without_words(as_text(pa.chunked_array([counted.field("values")])), GAPS)
        weights, values = counted.field("counts").to_numpy(), without_gaps(text)
        is_filled, is_value = text.is_valid().to_numpy(), values.is_valid().to_numpy()
        self.blanks += int(weights[~is_filled].sum())
        self.filled += int(weights[is_filled].sum())
        self.marks += int(weights[is_filled & ~is_value].sum())
        values, weights = values.drop_null(), weights[is_value]
        is_word = ~pc.match_substring_regex(values, r"\pN").to_numpy().astype(bool)
        for place in np.flatnonzero(is_word)[np.argsort(-weights[is_word])[:50]]:
            self._words[values[place].as_py().lower()] += int(weights[place])
        values, weights = values.filter(~is_word), weights[~is_word]
        if len(values):
            is_read = self._add_numbers(values, weights)
            if not is_read.all():
                self._add_dates(values.filter(~is_read), weights[~is_read])
            self._variety = max(self._variety, len(values))
        if self.strays > max(self.filled / 2, 1000):
            self._is_text = True  # which spares looking at the other parts

    @property
    def kind(self) -> Kind | None:
        """Return what most of the readable cells are."""
        numbers, dates = max(self._readable[mark] for mark in MARKS), self._readable[Kind.DATE]
        if self._is_text or not (numbers or dates):
            return None
        if dates > numbers:
            return Kind.DATE
        return None if len(self.units) > 1 or Sign.CODE in self.seen else Kind.NUMBER

    @property
    def readable(self) -> int:
        return max(self._readable.values(), default=0)

    @property
    def gap_words(self) -> dict[str, int]:
        """Return the few words that stand where there is no value, with their counts."""
        common = {word: n for word, n in self._words.items() if n > max(self.filled / 100, 1)}
        is_varied = self._variety > _FEWEST_QUANTITIES or self.kind == Kind.DATE
        return common if is_varied and len(common) <= _MOST_GAP_WORDS else {}

    @property
    def strays(self) -> int:
        """Return how many cells are neither readable nor gaps."""
        return self.filled - self.readable - self.marks - sum(self.gap_words.values())

    def is_mostly_readable(self, share: float) -> bool:
        return self.kind is not None and self.readable >= share * (self.readable + self.strays)

    @property
    def last_year(self) -> int:
        return latest_year(self._years, is_birth=is_birth(self.name))

    @property
    def evident_mark(self) -> DecimalMark | None:
        point, comma = self._readable["point"], self._readable["comma"]
        return None if point == comma else "point" if point > comma else "comma"

    def spelling(self, usual: Spelling) -> Spelling:
        """Return how the column is spelt. `usual` settles only what its cells leave open."""
        gaps = tuple(self.gap_words)
        if self.kind == Kind.DATE:
            return Spelling(dates=self._order(usual.dates), gaps=gaps)
        if self.evident_mark is None and usual.decimal is None and Sign.TWO_NUMBERS in self.seen:
            raise UsageError(
                f"In {self.name}, a number written like 1.234 or 1,234 could be about one or about "
                "a thousand. Say which mark is the decimal: --decimal point or --decimal comma."
            )
        mark = self.evident_mark or (usual.decimal if Sign.TWO_NUMBERS in self.seen else None)
        return Spelling(decimal=mark, gaps=gaps)

    def _order(self, usual: DateOrder | None) -> DateOrder | None:
        evident = [order for order in ORDERS if order in self._needed]
        if len(evident) > 1:
            raise UsageError(
                f"{self.name} mixes day-first and month-first dates. Write them as YYYY-MM-DD."
            )
        # Days spread over more values than years do, and with hyphens the year often comes first.
        has_days_for_years = len(self._years) > max(len(self._firsts), 15)
        may_begin_with_year = Sign.ORDERED_DATE in self.seen and Sign.YEAR_LAST not in self.seen
        is_doubtful = may_begin_with_year and (has_days_for_years or Sign.HYPHENS in self.seen)
        if is_doubtful and usual not in (evident or ORDERS):
            raise UsageError(
                f"In {self.name}, a date written like 24-02-13 could begin with its year. If it "
                "does, write the years in full. If not, add --dates day-first or month-first."
            )
        if not evident and usual is None and Sign.TWO_DATES in self.seen:
            raise UsageError(
                f"In {self.name}, a date written like 01/02/2024 could be 1 February or 2 January. "
                "Say which: --dates day-first or --dates month-first."
            )
        if Sign.ORDERED_DATE not in self.seen:
            return None
        return evident[0] if evident else usual or ORDERS[0]  # 01/01/2024 is one day either way

    def _without_plain_numbers(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Count at a glance the cells that can show nothing new, and return the others."""
        is_settled = "point" in self.fractions and "comma" not in self._needed
        is_settled &= self.evident_mark == "point"
        pattern = _DECIMAL if is_settled else _WHOLE
        if not any_match(cells[:200], pattern):
            return cells
        is_plain = pc.match_substring_regex(cells, pattern).fill_null(False)
        self.filled += (count := pc.sum(is_plain).as_py())
        self._readable.update(dict.fromkeys(["point"] if is_settled else MARKS, count))
        if self._variety <= _FEWEST_QUANTITIES:
            self._variety = max(self._variety, len(cells.filter(is_plain)[:20_000].unique()))
        return cells[:0] if count == len(cells) else cells.filter(pc.invert(is_plain))

    def _add_numbers(self, values: pa.ChunkedArray, weights: np.ndarray) -> np.ndarray:
        written = WrittenNumbers(values)
        self.units.update(written.units)
        readings = {mark: written.plain(mark) for mark in MARKS}
        for mark, plain in readings.items():
            if mark not in self.fractions and any_match(plain, r"\.\d*[1-9]|[eE]"):
                self.fractions.add(mark)
            long = plain.filter(pc.match_substring_regex(plain, r"^-?\d{19,}(\.0+)?$")).to_pylist()
            if any(abs(int(number.partition(".")[0])) >= 2**63 for number in long):
                self.seen.add(Sign.TOO_LONG)
        self._note(Sign.CODE, values, r"^0\d+$")
        self._note(Sign.ROUNDED, values, ROUNDED)
        self._note(Sign.LAST_ZERO, values, r"^\d+\.\d*[1-9]0+$")
        self._note(Sign.ONE_DECIMAL, values, r"^\d+\.\d$")
        return self._compare(Sign.TWO_NUMBERS, readings, weights)

    def _add_dates(self, values: pa.ChunkedArray, weights: np.ndarray) -> None:
        self._years |= short_years(values)
        first = second = moments(values, ORDERS[0], self.last_year)
        if has_order(values):
            self.seen.add(Sign.ORDERED_DATE)
            self._firsts.update(pc.utf8_slice_codeunits(values, 0, 2).unique().to_pylist())
            self._note(Sign.YEAR_LAST, values, _YEAR_LAST)
            self._note(Sign.HYPHENS, values, r"^\d\d-\d\d-\d\d")
            second = moments(values, ORDERS[1], self.last_year)
        readings = dict(zip(ORDERS, (first, second), strict=True))
        self._readable[Kind.DATE] += int(
            weights[self._compare(Sign.TWO_DATES, readings, weights)].sum()
        )
        either = pc.coalesce(first, second)
        if pc.any(pc.not_equal(pc.floor_temporal(either, unit="day"), either)).as_py():
            self.seen.add(Sign.TIME)
        self._note(Sign.ZONE, values, ZONED_TIME)

    def _compare(
        self, ambiguity: Sign, readings: dict[Way, pa.ChunkedArray], weights: np.ndarray
    ) -> np.ndarray:
        """Count the cells that each of two ways can read, and return those that either can."""
        first, second = readings.values()
        is_read = {way: read.is_valid().to_numpy() for way, read in readings.items()}
        by_both = np.logical_and(*is_read.values())
        for way, mask in is_read.items():
            self._readable[way] += int(weights[mask].sum())
            if (mask & ~by_both).any():
                self._needed.add(way)
        if pc.any(pc.not_equal(first, second)).as_py():
            self.seen.add(ambiguity)
        return np.asarray(np.logical_or(*is_read.values()))

    def _note(self, sign: Sign, text: pa.ChunkedArray, pattern: str) -> None:
        if sign not in self.seen and any_match(text, pattern):
            self.seen.add(sign)


def evidence_of(name: str, cells: pa.ChunkedArray) -> Evidence:
    (evidence := Evidence(name)).add(cells)
    return evidence


def usual_spelling(columns: Iterable[Evidence], stated: Spelling) -> Spelling:
    """A column such as 1,250 is read by the mark that the table's other columns use."""
    marks = {c.evident_mark for c in columns if c.kind == Kind.NUMBER and not c.strays} - {None}
    decimal = stated.decimal or (marks.pop() if len(marks) == 1 else None)
    return Spelling(decimal=decimal, dates=stated.dates)
