"""Working out what each column is, and which are no use to a model."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.schema import Kind
from churn_pipeline.sources.values import as_text, conform

_PERSONAL = {"surname", "name", "firstname", "lastname", "email", "mail", "phone", "address"}
_IDENTIFIER = {"id", "key", "number", "no", "nr", "num", "phone", "mobile", "ssn", "row", "index"}
_PROTECTED = {
    "gender", "sex", "race", "ethnicity", "religion", "disability", "nationality", "marital",
    "pregnant", "orientation",
}  # fmt: skip
_AGE = {"age", "customer", "client", "member", "hh", "years", "in", "group", "band", "range"}
_CLOCKS = {"tenure", "vintage", "seniority", "lifetime", "cumulative"}
_DURATIONS = {"days", "weeks", "months", "years", "age", "length"}
_RELATIONSHIPS = {"service", "account", "book", "customer", "company", "signup", "joining"}
_READABLE = 0.98


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def is_age(name: str) -> bool:
    """A person's, and not that of an account or a handset."""
    words = _words(name)
    return bool(words & {"birth", "birthday", "dob"}) or ("age" in words and words <= _AGE)


def is_protected(name: str) -> bool:
    return bool(_words(name) & _PROTECTED) or is_age(name)


def is_clock(name: str, kind: Kind) -> bool:
    """Going by its name, whether it rises for every customer just because time passes."""
    words = _words(name)
    if is_age(name) or words & {"last", "latest", "next", "until", "left", "remaining"}:
        return False
    is_span = bool(words & _CLOCKS or (words & _DURATIONS and words & _RELATIONSHIPS))
    return kind == Kind.DATE or (kind == Kind.NUMBER and is_span)


def is_named_like_an_id(name: str) -> bool:
    owners = "customer|cust|client|account|user|member|subscriber|driver|patient"
    return "id" in _words(name) or bool(
        re.fullmatch(rf"({owners}).?(id|no|nr|num|number|key)", name.lower())
    )


def infer_kind(values: pa.ChunkedArray) -> Kind:
    if pc.any(pc.match_substring_regex(as_text(values[:5000]), r"^0\d+$")).as_py():
        return Kind.CATEGORY  # codes such as 007 are not quantities
    for kind in (Kind.BOOLEAN, Kind.NUMBER, Kind.DATE):
        conformed, unreadable = conform(values, kind)
        readable = len(conformed) - conformed.null_count
        if kind == Kind.BOOLEAN:
            # "Yes" beside "Unknown" or "None" is a pair of categories, not a constant with gaps.
            if not unreadable and pc.count_distinct(conformed).as_py() == 2:
                return kind
        elif readable and readable >= _READABLE * (readable + unreadable):
            return kind
    return Kind.CATEGORY


def why_useless(name: str, values: pa.ChunkedArray, kind: Kind, table_rows: int) -> str | None:
    """Judge conformed `values`, a sample in source order of a table with `table_rows` rows."""
    present = values.drop_null()
    distinct = pc.count_distinct(present).as_py()
    if distinct == 0:
        return "empty"
    if distinct == 1 and not values.null_count:
        return "constant"
    if kind == Kind.CATEGORY:
        personal = distinct > 50 and _words(name) & _PERSONAL
        if personal or (distinct > 30 and distinct > 0.2 * len(present)):
            return "names or other near-unique text"
    if kind == Kind.NUMBER and distinct > 30 and distinct >= 0.98 * len(present):
        numbers = present.to_numpy()
        if (numbers == np.floor(numbers)).all():
            counts_rows = np.ptp(numbers) < 1.5 * table_rows
            rises_with_rows = np.mean(np.diff(numbers) > 0) > 0.98
            if counts_rows or (_words(name) & _IDENTIFIER) or (rises_with_rows and numbers[0] <= 1):
                return "a row number or another identifier"
    return None
