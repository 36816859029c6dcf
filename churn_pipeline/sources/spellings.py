"""Numbers and dates as files spell them. Where a spelling has two readings, ask."""

import logging
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.sources.values import (
    GAPS,
    NUMBER,
    ZONED_TIME,
    as_text,
    keep_where,
    without_words,
)

log = logging.getLogger(__name__)

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]

_SPACES = " \u00a0\u202f'\u2019"
_STORED = r"\d\.\d{17}e[+-]\d+"  # how the workbook reader writes a number cell
_MARKS: dict[DecimalMark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_CURRENCY = r"^([+-]?)[$€£¥]\s?|[\s\x{a0}]?[$€£¥%]$"
_TIME = r"(?:[ T,]+(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?))?"
_NUMERIC_DATE = rf"^(\d\d?)[./-](\d\d?)[./-](\d{{4}}|\d\d){_TIME}$"
_YEAR_FIRST_DATE = r"^\d{4}[./-]\d\d?[./-]\d\d?([ T].*)?$"
_NAMED_MONTH_DATE = (
    rf"^(\d\d?[ -][A-Za-z]{{3,9}}\.?[ -](\d{{4}}|\d\d)|[A-Za-z]{{3,9}}\.? \d\d?,? \d{{4}}){_TIME}$"
)
_ANY_DATE = f"{_YEAR_FIRST_DATE}|{_NAMED_MONTH_DATE}|{_NUMERIC_DATE}"
_NUMBER_LIKE = r"^[^\pL]*\d(e[+-]\d+)?[^\pL]*$"


@dataclass(frozen=True, kw_only=True)
class Spelling:
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None


def type_columns(rows: pa.Table, spelling: Spelling) -> pa.Table:
    """Turn text columns into numbers or dates where every value is one; the rest stay text."""
    text = {name: without_words(as_text(rows[name]), GAPS) for name in rows.column_names}
    marks = {name: _possible_marks(values) for name, values in text.items()}
    # A column such as 1,250 is read by the mark that the file's other columns use.
    evident = {found[0] for found in marks.values() if len(found) == 1}
    usual = spelling.decimal or (evident.pop() if len(evident) == 1 else None)
    return pa.table(
        {
            name: _typed(name, rows[name], values, marks[name], replace(spelling, decimal=usual))
            for name, values in text.items()
        }
    )


def _typed(
    name: str,
    written: pa.ChunkedArray,
    values: pa.ChunkedArray,
    marks: list[DecimalMark],
    spelling: Spelling,
) -> pa.ChunkedArray:
    as_written = keep_where(as_text(written).is_valid(), written)
    if marks:
        typed = _numbers(name, values, marks, spelling.decimal)
    elif _mostly(is_date := pc.match_substring_regex(values, _ANY_DATE)):
        typed = _dates(name, keep_where(is_date, values), spelling.dates)
    elif _mostly(is_number := pc.match_substring_regex(values, _NUMBER_LIKE)):
        numbers = keep_where(is_number, values)
        is_plain, marks = _all_match(numbers, NUMBER), _possible_marks(numbers)
        typed = _numbers(name, numbers, marks, spelling.decimal) if marks and not is_plain else None
    else:
        typed = None
    if typed is None:
        return as_written
    odd = pc.and_(typed.is_null(), values.is_valid())
    if not pc.any(odd).as_py():
        return typed
    # As text, the odd cells are not lost, and the others can still be read as what they are.
    log.warning(
        "%s is stored as text, as %d of its cells are unlike the rest; the first is in record %d.",
        *(name, pc.sum(odd).as_py(), pc.index(odd, True).as_py() + 1),
    )
    return pc.if_else(odd, as_written, typed.cast(pa.string()))


def _mostly(matches: pa.ChunkedArray) -> bool:
    return bool((pc.mean(matches).as_py() or 0) >= 0.95)


def _all_match(values: pa.ChunkedArray, pattern: str) -> bool:
    return all(
        pc.all(pc.match_substring_regex(some, pattern), min_count=0).as_py()
        for some in (values[:100], values)
    ) and values.null_count < len(values)


def _bare(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """In plain digits without currency signs, and with (12) or a typeset minus as -12."""
    if _all_match(values, r"^[-\d.,]+$"):
        return values
    values = pc.utf8_normalize(values, "NFKC")
    values = pc.replace_substring_regex(values, r"^\((.*)\)$|^−(.*)$", r"-\1\2")
    return pc.replace_substring_regex(values, _CURRENCY, r"\1")


def _possible_marks(values: pa.ChunkedArray) -> list[DecimalMark]:
    if pc.any(pc.match_substring_regex(values[:100], r"^\pL")).as_py():
        return []
    bare = _bare(values)

    def pattern(mark: str, thousands: str) -> str:
        # A leading zero or plus marks a code or a phone number, which must stay as written.
        whole = rf"(0|[1-9]\d*|[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+)"
        fraction = rf"[{mark}]\d+"
        return rf"^-?({whole}({fraction})?|{fraction}|\d({fraction})?[eE][+-]\d+|{_STORED})$"

    return [name for name, marks in _MARKS.items() if _all_match(bare, pattern(*marks))]


def _numbers(
    name: str, values: pa.ChunkedArray, marks: list[DecimalMark], usual: DecimalMark | None
) -> pa.ChunkedArray | None:
    plain = _bare(values)
    if not _all_match(plain, rf"^-?(\d+|{_STORED})$"):
        mark = marks[0] if len(marks) == 1 else usual
        if mark is None and pc.any(pc.match_substring_regex(plain, "[.,]")).as_py():
            raise UsageError(
                f"In {name}, a number written like 1.234 or 1,234 could be about one or about a "
                "thousand. Say which mark is the decimal: --decimal point or --decimal comma."
            )
        decimal, thousands = _MARKS[mark or "point"]
        ungrouped = pc.replace_substring_regex(plain, f"[{thousands}{_SPACES}]", "")
        is_stored = pc.match_substring_regex(plain, f"^-?{_STORED}$")
        plain = pc.if_else(is_stored, plain, pc.replace_substring(ungrouped, decimal, "."))
    if not _all_match(plain, r"^-?\d+(\.0+)?$"):
        return plain.cast(pa.float64())
    try:
        return pc.replace_substring_regex(plain, r"\.0+$", "").cast(pa.int64())
    except pa.ArrowInvalid:
        return None  # too long for 64 bits: as text it keeps every digit


def _dates(name: str, values: pa.ChunkedArray, order: DateOrder | None) -> pa.ChunkedArray | None:
    spellings = values.unique().drop_null()
    text = spellings.to_pandas()
    fields = text.str.extract(_NUMERIC_DATE).dropna(subset=0)
    if len(fields):
        first, second = fields[0].astype(int), fields[1].astype(int)
        if first.max() > 31 or second.max() > 31:
            return None
        day_first = _is_day_first(name, first, second, order)
        day, month = (fields[0], fields[1]) if day_first else (fields[1], fields[0])
        text.loc[fields.index] = month + "/" + day + "/" + fields[2] + " " + fields[3].fillna("")
    moments = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if moments.isna().any():
        moments = pd.to_datetime(text, format="mixed", errors="coerce", utc=True)
    if moments.isna().mean() > 0.5:
        return None
    parsed = pa.array(moments.dt.tz_localize(None).dt.as_unit("us"))
    if moments.equals(moments.dt.normalize()):
        parsed = parsed.cast(pa.date32())
    elif pc.any(
        pc.match_substring_regex(spellings, ZONED_TIME)
    ).as_py():  # so that a run can tell its day in another zone
        parsed = parsed.cast(pa.timestamp("us", "UTC"))
    return parsed.take(pc.index_in(values, spellings))


def _is_day_first(name: str, first: pd.Series, second: pd.Series, order: DateOrder | None) -> bool:
    day_first, month_first = bool(first.max() > 12), bool(second.max() > 12)
    if day_first and month_first:
        raise UsageError(f"{name} mixes day-first and month-first dates. Write them as YYYY-MM-DD.")
    if day_first or month_first or (first == second).all():
        return day_first
    if order is None:
        raise UsageError(
            f"In {name}, a date written like 01/02/2024 could be 1 February or 2 January. "
            "Say which: --dates day-first or --dates month-first."
        )
    return order == "day-first"
