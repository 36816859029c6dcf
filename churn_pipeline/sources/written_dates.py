"""Dates as people write them: with the day or the month first, a named month, or a short year."""

from collections.abc import Collection
from contextlib import suppress
from datetime import date

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.settings import DateOrder
from churn_pipeline.sources.text import matching

ORDERS: tuple[DateOrder, DateOrder] = ("day-first", "month-first")
ZONED_TIME = r"\d:\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)$"
_TIME = r"(?:[ T,]+(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?))?"
_MONTH = r"[A-Za-z]{3,9}\.?"
_YEAR_FIRST = r"^\d{4}[./-]\d\d?[./-]\d\d?([ T].*)?$"
_NUMERIC = rf"^(\d\d?)[./-](\d\d?)[./-](\d{{4}}){_TIME}$"
_NAMED = rf"^(\d\d?[ -]{_MONTH}[ -]|{_MONTH} \d\d?,? )\d{{4}}{_TIME}$"
_SHORT_YEAR = (
    rf"^(?P<start>\d\d?(?:[./-]\d\d?[./-]|[ -]{_MONTH}[ -]))(?P<year>\d\d)(?P<end>[ T,].*|)$"
)
_QUICK_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed")


def short_years(text: pa.ChunkedArray) -> set[int]:
    years = pc.struct_field(pc.extract_regex(text, _SHORT_YEAR), "year")
    return {int(year) for year in years.unique().drop_null().to_pylist()}


def latest_year(years: Collection[int], *, is_birth: bool) -> int:
    """Return the last year that two digits stand for in a column that has these.

    Contracts end in years that follow on from this one. A year that stands apart from those is in
    the past, as are all of a column that would reach ahead for over forty.
    """
    this_year = latest = date.today().year
    for year in range(this_year + 1, this_year + 100):
        if year % 100 in years and year - latest <= 10:
            latest = year
    return this_year if is_birth or latest > this_year + 40 else latest


def has_order(text: pa.ChunkedArray) -> bool:
    """Whether any date could be read with the day first, or with the month first."""
    return bool(pc.any(pc.match_substring_regex(text, r"^\d\d?[./-]\d\d?[./-]\d\d")).as_py())


def moments(text: pa.ChunkedArray, order: DateOrder | None, last_year: int) -> pa.ChunkedArray:
    """Return each date and time, in UTC if it has a zone, or NULL if it is none in this order."""
    with suppress(pa.ArrowInvalid):
        return text.cast(pa.timestamp("us"))  # which takes only ISO dates, and is quick
    short = pc.extract_regex(text, _SHORT_YEAR)
    if short.null_count < len(short):
        start, year, end = (pc.struct_field(short, name) for name in ("start", "year", "end"))
        full = pa.array([str(last_year - (last_year - two) % 100) for two in range(100)])
        whole = pc.binary_join_element_wise(start, full.take(year.cast(pa.int8())), end, "")
        text = pc.coalesce(whole, text)
    known = [matching(text, _YEAR_FIRST), matching(text, _NAMED)]
    if order:
        as_iso = r"\3-\2-\1 \4" if order == "day-first" else r"\3-\1-\2 \4"
        known.append(pc.replace_substring_regex(matching(text, _NUMERIC), _NUMERIC, as_iso))
    # pandas would swap a month over 12 with its day.
    written = matching(pc.coalesce(*known), r"^(\d{4}[./-](0?[1-9]|1[0-2])[./-]|\d\d?[ -]|\pL)")
    unread = pc.utf8_rtrim_whitespace(written).to_pandas().dropna()
    found = pd.Series(pd.NaT, pd.RangeIndex(len(text)), "datetime64[us]")
    for form in _QUICK_FORMATS:
        read = pd.to_datetime(unread, format=form, errors="coerce", utc=True).dropna()
        found[read.index] = read.dt.tz_localize(None).dt.as_unit("us")
        unread = unread.drop(read.index)
    return pa.chunked_array([pa.array(found)])
