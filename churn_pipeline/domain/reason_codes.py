"""Codes for CRM filters. They come from the column's name alone, so no retraining changes them."""

import re
from collections.abc import Iterable

GENERAL = "GENERAL"  # no single cause stands out
HIGH, LOW, YES, NO, MISSING, RISING, FALLING, STEADY, RECENT, LONG_AGO = ENDINGS = (
    "_HIGH", "_LOW", "_YES", "_NO", "_MISSING", "_RISING", "_FALLING", "_STEADY", "_RECENT",
    "_LONG_AGO",
)  # fmt: skip


def words_of(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return [word for word in re.split(r"[\s_\-./()]+", spaced) if word] or [name]


def code_of(column: str) -> str:
    """NumOfProducts has the code NUM_OF_PRODUCTS."""
    return "_".join(words_of(column)).upper()


def codes_of(columns: Iterable[str]) -> list[str]:
    return [code_of(name) + ending for name in columns for ending in ("", *ENDINGS)]
