"""One column's values, from whatever type the source has into the type its kind calls for."""

from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.schema import WHOLE_IDS, IdType, Kind
from churn_pipeline.domain.settings import Spelling
from churn_pipeline.sources.column_names import is_birth
from churn_pipeline.sources.spellings import evidence_of
from churn_pipeline.sources.text import (
    FALSE_WORDS,
    GAPS,
    TRUE_WORDS,
    as_text,
    keep_where,
    matching,
    without_gaps,
    without_words,
)
from churn_pipeline.sources.written_dates import ZONED_TIME, latest_year, moments, short_years
from churn_pipeline.sources.written_numbers import WrittenNumbers

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_ISO_DATE = r"^\d{4}-\d\d-\d\d([ T].*)?$"

ARROW_TYPES = {
    Kind.NUMBER: pa.float64(),
    Kind.CATEGORY: pa.string(),
    Kind.BOOLEAN: pa.bool_(),
    Kind.DATE: pa.date32(),
}


def is_numeric(values: pa.ChunkedArray) -> bool:
    kind = values.type
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def local_times(values: pa.ChunkedArray, timezone: str) -> pa.ChunkedArray | None:
    """Return what a clock in `timezone` showed at each moment that has a zone, if any has one."""
    if pa.types.is_string(values.type):
        spellings = values.unique()
        zoned = spellings.filter(pc.match_substring_regex(spellings, ZONED_TIME))
        if not len(zoned):
            return None
        moments = pd.to_datetime(zoned.to_pandas(), format="ISO8601", errors="coerce", utc=True)
        values = pa.chunked_array([pa.array(moments)]).take(pc.index_in(values, zoned))
    if not (pa.types.is_timestamp(values.type) and values.type.tz):
        return None
    return pc.local_timestamp(values.cast(pa.timestamp(values.type.unit, timezone)))


def conform(
    values: pa.ChunkedArray,
    kind: Kind,
    timezone: str = "UTC",
    *,
    spelling: Spelling | None = None,
    name: str = "",
) -> tuple[pa.ChunkedArray, int]:
    """Return the values as `kind`, and how many were present but unreadable, and became NULL.

    A moment that has a time zone becomes the day on which it fell in `timezone`. Text is
    read by `spelling`; without one, only what its cells leave no doubt about is readable.
    """
    conformed, unreadable = _conform(values, kind, spelling or Spelling(), name)
    if kind == Kind.DATE and (local := local_times(values, timezone)) is not None:
        conformed = pc.coalesce(local.cast(pa.date32(), safe=False), conformed)
    return conformed, unreadable


def _conform(
    values: pa.ChunkedArray, kind: Kind, spelling: Spelling, name: str
) -> tuple[pa.ChunkedArray, int]:
    if kind == Kind.CATEGORY:
        return as_text(values), 0
    if values.type == ARROW_TYPES[kind] and kind != Kind.NUMBER:
        return values, 0
    if kind == Kind.NUMBER and is_numeric(values):
        numbers = values.cast(pa.float64(), safe=False)
        if not pa.types.is_floating(values.type) or pc.all(pc.is_finite(numbers)).as_py():
            return numbers, 0
        return keep_where(pc.is_finite(numbers), numbers), pc.sum(pc.is_inf(numbers)).as_py() or 0
    is_flag = kind == Kind.BOOLEAN and pa.types.is_integer(values.type)
    if is_flag and {*pc.min_max(values).as_py().values()} <= {0, 1}:
        return values.cast(pa.bool_()), 0
    if (
        kind == Kind.DATE
        and pa.types.is_temporal(values.type)
        and not pa.types.is_time(values.type)
    ):
        return values.cast(pa.date32(), safe=False), 0
    # Each distinct spelling is parsed once.
    spellings = pa.chunked_array([values.unique()])
    places = pc.index_in(values, spellings)
    text = without_gaps(as_text(spellings), spelling.gaps)
    parsed = _PARSERS[kind](text)
    if kind == Kind.NUMBER and (spelling.decimal == "comma" or parsed.null_count > text.null_count):
        parsed = _written_numbers(text, parsed, spelling, name)
    elif kind == Kind.DATE and parsed.null_count > text.null_count:
        parsed = pc.coalesce(parsed, _written_dates(text, spelling, name))
    unreadable = pc.and_(text.is_valid(), parsed.is_null())
    count = pc.sum(unreadable.take(places)).as_py() if pc.any(unreadable).as_py() else 0
    return parsed.take(places), count


def _written_numbers(
    text: pa.ChunkedArray, plain: pa.ChunkedArray, spelling: Spelling, name: str
) -> pa.ChunkedArray:
    # A few odd cells must not turn the 1.234 of a plain column into a thousand.
    is_plain = plain.null_count - text.null_count <= (len(text) - text.null_count) / 20
    try:
        mark = spelling.decimal or ("point" if is_plain else None)
        mark = mark or evidence_of(name, text).spelling(spelling).decimal or "point"
    except UsageError:
        return plain
    written = _parse_numbers(WrittenNumbers(text).plain(mark))
    return pc.coalesce(plain, written) if mark == "point" else written


def _written_dates(text: pa.ChunkedArray, spelling: Spelling, name: str) -> pa.ChunkedArray:
    order = spelling.dates
    with suppress(UsageError):
        order = order or evidence_of(name, text).spelling(spelling).dates
    last_year = latest_year(short_years(text), is_birth=is_birth(name))
    return moments(text, order, last_year).cast(pa.date32(), safe=False)


def _parse_numbers(text: pa.ChunkedArray) -> pa.ChunkedArray:
    numbers = matching(text, NUMBER).cast(pa.float64())
    return keep_where(pc.is_finite(numbers), numbers)


def _parse_booleans(text: pa.ChunkedArray) -> pa.ChunkedArray:
    words = label_text(text)
    known = pc.is_in(words, pa.array(TRUE_WORDS + FALSE_WORDS))
    return keep_where(known, pc.is_in(words, pa.array(TRUE_WORDS)))


def _parse_dates(text: pa.ChunkedArray) -> pa.ChunkedArray:
    days = pc.utf8_slice_codeunits(matching(text, _ISO_DATE), 0, 10)
    dates = pc.strptime(days, "%Y-%m-%d", "s", error_is_null=True).cast(pa.date32())
    # strptime would roll 30 February over into March.
    return keep_where(pc.equal(dates.cast(pa.string()), days), dates)


_PARSERS = {Kind.NUMBER: _parse_numbers, Kind.BOOLEAN: _parse_booleans, Kind.DATE: _parse_dates}


def label_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Labels in one spelling: `Yes ` is `yes`, `1.0` is `1`, and `N/A` is not known."""
    spellings = pa.chunked_array([values.unique()]) if values.type != pa.null() else values
    text = pc.utf8_lower(without_words(as_text(spellings), [gap for gap in GAPS if gap != "none"]))
    text = pc.replace_substring_regex(text, r"^(\d+)\.0+$", r"\1")
    return text if values.type == pa.null() else text.take(pc.index_in(values, spellings))


def conform_ids(values: pa.ChunkedArray, id_type: IdType, name: str) -> pa.ChunkedArray:
    """Ids as 64-bit integers or as untouched text, so that none is rounded or merged."""
    if id_type not in WHOLE_IDS:
        text = values.cast(pa.string())
        return keep_where(pc.not_equal(pc.utf8_trim_whitespace(text), ""), text)
    try:
        ids = values.cast(pa.int64())
        if (
            is_numeric(values)
            or pc.all(pc.equal(ids.cast(pa.string()), values)).as_py() is not False
        ):
            return ids
    except pa.ArrowException:
        pass
    raise UsageError(
        f"{name} holds values that are not plain whole numbers, but source.id_type is "
        f'"{id_type}". Repair the ids, or make a new workspace with another --prefix.'
    )
