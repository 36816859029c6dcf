"""What a column's name says about it."""

import re

from churn_pipeline.domain.schema import Kind

_PERSONAL = {"surname", "name", "firstname", "lastname", "email", "mail", "phone", "address"}
_IDENTIFIER = {"id", "key", "number", "no", "nr", "num", "phone", "mobile", "ssn", "row", "index"}
_PROTECTED = {
    "gender", "sex", "race", "ethnicity", "religion", "disability", "nationality", "marital",
    "pregnant", "orientation",
}  # fmt: skip
_AGE = {"age", "customer", "client", "member", "hh", "years", "in", "group", "band", "range"}
_BIRTH = r"birth|\b(dob|born)\b|geburt|geboort|naissance|nacimiento|nascimento|nascita"
_CLOCKS = {"tenure", "vintage", "seniority", "lifetime", "cumulative"}
_STARTS = {
    "created",
    "creation",
    "joined",
    "joining",
    "registered",
    "registration",
    "since",
    "sign",
    "signed",
}
_ORIGINS = {"signup", "acquisition", "first", "original", "referrer", "referral"}
_DURATIONS = {"days", "weeks", "months", "years", "age", "length"}
_RELATIONSHIPS = {"service", "account", "book", "customer", "company", "signup", "joining"}


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def is_birth(name: str) -> bool:
    return bool(re.search(_BIRTH, " ".join(sorted(_words(name)))))


def is_age(name: str) -> bool:
    """A person's, and not that of an account or a handset."""
    words = _words(name)
    return is_birth(name) or ("age" in words and words <= _AGE)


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


def is_personal(name: str) -> bool:
    return bool(_words(name) & _PERSONAL)


def is_named_like_a_key(name: str) -> bool:
    """Of anything, and not only of a customer."""
    return bool(_words(name) & _IDENTIFIER)


def seems_fixed(name: str, *, is_date: bool) -> bool:
    """Going by its name, whether it is set once, when a customer joins."""
    words = _words(name)
    is_a_start = bool(words & _STARTS) and not words & {"last", "latest"}
    return is_birth(name) or bool(words & _ORIGINS) or (is_date and is_a_start)
