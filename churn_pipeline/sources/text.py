"""Cells of text, and the ways in which they say that there is no value."""

import pyarrow as pa
import pyarrow.compute as pc

# These mean "no value" among numbers, dates or yes/no. Among categories, NA is Namibia.
GAPS = [
    "", "na", "n/a", "nan", "null", "none", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!",
]  # fmt: skip
PLACEHOLDERS = [*GAPS, "?", "-", "--", "unknown", "not given", "not available", "missing"]
TRUE_WORDS = ["1", "true", "t", "yes", "y"]
FALSE_WORDS = ["0", "false", "f", "no", "n"]
# Marks such as * or ~, and the date of zeros that MySQL and its exports have for none.
STRAY_MARK = r"^([^\pL\pN]+|0+[./-]0+[./-]0+([ T]0+:00.*)?)$"


def keep_where(keep: pa.ChunkedArray, values: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(keep, values, pa.scalar(None, values.type))


def matching(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return keep_where(pc.match_substring_regex(text, pattern), text)


def any_match(text: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def as_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trimmed text, with blanks as NULL."""
    if pa.types.is_floating(values.type):
        values = keep_where(pc.invert(pc.is_nan(values)), values)
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    return keep_where(pc.not_equal(text, ""), text)


def without_words(text: pa.ChunkedArray, words: list[str]) -> pa.ChunkedArray:
    return keep_where(pc.invert(pc.is_in(pc.utf8_lower(text), pa.array(words, pa.string()))), text)


def without_gaps(text: pa.ChunkedArray, own_words: tuple[str, ...] = ()) -> pa.ChunkedArray:
    """Return the cells that should each hold a number or a date."""
    text = without_words(text, [*PLACEHOLDERS, *(word.strip().lower() for word in own_words)])
    return keep_where(pc.invert(pc.match_substring_regex(text, STRAY_MARK)), text)
