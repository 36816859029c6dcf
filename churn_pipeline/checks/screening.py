"""Which expectations a part of a table can settle, and how to ask fewer of them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from churn_pipeline.checks.suite import Expectation

# What holds in every part holds in the whole table.
_OF_EVERY_PART = {
    f"expect_column_{check}"
    for check in (
        "values_to_not_be_null",
        "values_to_be_between",
        "values_to_be_in_set",
        "values_to_match_regex",
        "quantile_values_to_be_between",
    )
}
_QUANTILES = "expect_column_quantile_values_to_be_between"
# A quantile is rounded to a row, so a part must meet it with this much to spare on either side.
_MARGIN = 0.005
_STRICTEST: dict[str, Any] = {
    "column": min,
    "mostly": max,
    "min_value": max,
    "max_value": min,
    "value_set": lambda sets: sorted(set.intersection(*map(set, sets)), key=str),
}


def needs_every_part(expectation: Expectation) -> bool:
    return expectation["type"] in _OF_EVERY_PART


def needs_one_part(expectation: Expectation) -> bool:
    if expectation["type"] == "expect_column_unique_value_count_to_be_between":
        return expectation["kwargs"].get("max_value") is None
    return bool(expectation["type"] == "expect_column_distinct_values_to_contain_set")


def settled(expectations: list[Expectation], held: Iterable[Iterable[int]]) -> set[int]:
    """The places of those that are proven, from the places of those that held in each shard."""
    by_shard = [set(places) for places in held]
    return {
        place
        for place, expectation in enumerate(expectations)
        if (all if needs_every_part(expectation) else any)(place in found for found in by_shard)
    }


def bundles(expectations: list[Expectation]) -> list[tuple[Expectation, list[int]]]:
    """One strict check in place of several alike, with their places. If it holds, they all do."""
    alike = defaultdict(list)
    for place, expectation in enumerate(expectations):
        limits = expectation["kwargs"]
        bounds = [limits.get(key, 0) for key in ("min_value", "max_value", "mostly")]
        is_plain = limits.keys() <= _STRICTEST.keys() and all(
            isinstance(bound, int | float) for bound in bounds
        )
        if needs_every_part(expectation) and "row_condition" not in limits:
            alike[(expectation["type"], limits["column"]) if is_plain else place].append(place)
    return [(_strictest([expectations[p] for p in places]), places) for places in alike.values()]


def _strictest(alike: list[Expectation]) -> Expectation:
    if len(alike) == 1:
        return _with_margin(alike[0]) if alike[0]["type"] == _QUANTILES else alike[0]
    asked = [{"mostly": 1} | expectation["kwargs"] for expectation in alike]
    limits = {
        key: strictest(values)
        for key, strictest in _STRICTEST.items()
        if (values := [given[key] for given in asked if key in given])
    }
    return {"type": alike[0]["type"], "kwargs": limits}


def _with_margin(expectation: Expectation) -> Expectation:
    ranges = expectation["kwargs"]["quantile_ranges"]
    levels = sorted(
        (
            (min(max(level + margin, 0), 1), bounds)
            for level, bounds in zip(ranges["quantiles"], ranges["value_ranges"], strict=True)
            for margin in (-_MARGIN, _MARGIN)
        ),
        key=lambda entry: entry[0],
    )
    wider = {"quantiles": [q for q, _ in levels], "value_ranges": [b for _, b in levels]}
    return expectation | {"kwargs": expectation["kwargs"] | {"quantile_ranges": wider}}


def can_speak(part: pa.Table, expectation: Expectation) -> bool:
    """Not of a quantile, if the margin is under two of its rows."""
    name = expectation["kwargs"].get("column")
    if expectation["type"] != _QUANTILES or name not in part.column_names:
        return True
    return bool((len(part) - part[name].null_count) * _MARGIN >= 2)
