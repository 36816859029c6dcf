"""The day of each event, from a time, a text or a number."""

from datetime import UTC, date, datetime, time
from enum import StrEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Spelling
from churn_pipeline.sources.text import as_text, keep_where
from churn_pipeline.sources.values import conform, is_numeric

_EPOCH_SECONDS = 10**8, 4 * 10**9  # 1973 to 2096, so that no two units can be mistaken
_DIGITS = r"^\d{5,19}(\.\d+)?$"
_SPREADSHEET_DAYS, _SPREADSHEET_EPOCH = (27_000, 72_000), 25_569


class TimeForm(StrEnum):
    """How a column writes times, as far as its database can put them in order."""

    TIME = "time"
    ISO_TEXT = "ISO text"
    SECONDS = "seconds"
    MILLISECONDS = "milliseconds"
    MICROSECONDS = "microseconds"
    NANOSECONDS = "nanoseconds"
    OTHER = "other"  # the whole table is read each night

    def start_of(self, day: date) -> date | str | int:
        if self in _IN_A_SECOND:
            return int(datetime.combine(day, time(), UTC).timestamp()) * _IN_A_SECOND[self]
        return day if self == TimeForm.TIME else str(day)


_IN_A_SECOND = {
    TimeForm.SECONDS: 1,
    TimeForm.MILLISECONDS: 10**3,
    TimeForm.MICROSECONDS: 10**6,
    TimeForm.NANOSECONDS: 10**9,
}


def form_of(values: pa.ChunkedArray) -> TimeForm:
    if pa.types.is_temporal(values.type):
        return TimeForm.TIME
    if pa.types.is_string(values.type):
        is_iso = pc.all(pc.match_substring_regex(values, r"^\d{4}-\d\d-\d\d")).as_py()
        return TimeForm.ISO_TEXT if is_iso else TimeForm.OTHER
    usual = pc.approximate_median(values.cast(pa.float64(), safe=False)).as_py() or 0
    low, high = _EPOCH_SECONDS
    return next((f for f, n in _IN_A_SECOND.items() if low <= usual / n < high), TimeForm.OTHER)


def days_of(
    values: pa.ChunkedArray, timezone: str, spelling: Spelling | None = None
) -> pa.ChunkedArray:
    """Return the day of each time in `timezone`, or NULL where it is none."""
    values = values if is_numeric(values) or pa.types.is_temporal(values.type) else as_text(values)
    if pa.types.is_string(values.type):
        is_digits = pc.match_substring_regex(values[:1000], _DIGITS)
        if not pc.all(is_digits).as_py():
            return conform(values, Kind.DATE, timezone, spelling=spelling)[0]
    elif not is_numeric(values):
        return conform(values, Kind.DATE, timezone)[0]
    return _days_of_numbers(conform(values, Kind.NUMBER)[0], timezone)


def _days_of_numbers(values: pa.ChunkedArray, timezone: str) -> pa.ChunkedArray:
    numbers, (low, high) = values.to_numpy(), _EPOCH_SECONDS
    seconds = np.full(len(numbers), np.nan)
    for scale in _IN_A_SECOND.values():
        seconds = np.where(
            (numbers >= low * scale) & (numbers < high * scale), numbers // scale, seconds
        )
    moments = pa.array(seconds, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s", "UTC"))
    days = conform(pa.chunked_array([moments]), Kind.DATE, timezone)[0]
    if days.null_count == values.null_count:
        return days

    def between(first: int, last: int) -> pa.ChunkedArray:
        is_inside = pc.and_(pc.greater_equal(values, first), pc.less(values, last))
        return pc.floor(keep_where(is_inside, values)).cast(pa.int32())

    serial = pc.subtract(between(*_SPREADSHEET_DAYS), pa.scalar(_SPREADSHEET_EPOCH, pa.int32()))
    packed = between(19_730_101, 20_970_101).cast(pa.string())
    written = pc.replace_substring_regex(packed, r"(....)(..)(..)", r"\1-\2-\3")
    return pc.coalesce(days, serial.cast(pa.date32()), conform(written, Kind.DATE)[0])
