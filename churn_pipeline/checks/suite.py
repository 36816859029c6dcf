"""Writing a Great Expectations suite that tells broken data from merely different data."""

import hashlib
import json
import math
import time
from collections.abc import Callable, Iterator
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.finding import IMPOSSIBLE
from churn_pipeline.domain.schema import COMMON_ROWS, Kind
from churn_pipeline.domain.settings import Settings

Expectation = dict[str, Any]
Suite = dict[str, Any]
ColumnReader = Callable[[str], pa.ChunkedArray]

SCALE_FACTOR = 5  # halfway, in ratio, between ordinary growth and a tenfold change of unit
_ENOUGH_ROWS, _FEW_CATEGORIES = 50, 30
KEEPS_SCALE = "must keep its scale"
_KEEPS_VALUES = "must not lose many of its values"
_KEEPS_CATEGORIES = "must mostly keep to its known categories"


def expect(
    check: str, description: str, column: str, *, critical: bool = True, **limits: Any
) -> Expectation:
    return {
        "type": f"expect_column_{check}",
        "description": description,
        "severity": "critical" if critical else "warning",
        "kwargs": {"column": column, **limits},
    }


def digest(expectations: list[Expectation]) -> str:
    return hashlib.sha256(json.dumps(expectations).encode()).hexdigest()[:12]


def id_expectations(name: str) -> list[Expectation]:
    return [
        expect("values_to_not_be_null", "every row needs an id", name),
        expect("values_to_be_unique", "different rows must not share an id", name),
    ]


def build_suite(
    settings: Settings, read: ColumnReader, size: dict[str, Any], *, has_label: bool
) -> Suite:
    source = settings.source
    expectations = id_expectations(source.id)
    for name in [
        *([source.label_column] if has_label else []),
        *settings.checked_columns,
    ]:
        expectations += column_expectations(settings, name, read(name))
    return {"name": "customers", "meta": size, "expectations": expectations}


def usual_size(rows: int, leavers: int, day: date) -> dict[str, Any]:
    counted = {"counted_on": str(day), "counted_at": round(time.time(), 3)}
    return {"rows": rows, "leavers": leavers} | counted


def column_expectations(
    settings: Settings, name: str, values: pa.ChunkedArray
) -> list[Expectation]:
    if pa.types.is_dictionary(values.type):
        values = values.cast(pa.string())
    present = values.drop_null()
    if name == settings.source.label_column:
        return list(_label(name, present, settings.source.positive_text))
    by_kind = {Kind.NUMBER: _number, Kind.CATEGORY: _category}
    particular = by_kind.get(settings.snapshot_columns[name]) if len(present) else None
    return [
        *_gaps(name, len(present), len(values)),
        *_variety(name, present),
        *(particular(name, present) if particular else ()),
    ] or [expect("to_exist", "must exist", name)]


def event_expectations(name: str, values: pa.ChunkedArray) -> list[Expectation]:
    """A day's events differ far more than a table's customers do, so only the sturdiest checks."""
    present = values.drop_null()
    particular = _number if pa.types.is_floating(values.type) else _category
    written = [
        *_gaps(name, len(present), len(values)),
        *(particular(name, present) if len(present) else ()),
    ]
    is_varied = pc.count_distinct(present).as_py() > _FEW_CATEGORIES
    wanted = (_KEEPS_VALUES, KEEPS_SCALE, *[_KEEPS_CATEGORIES] * (not is_varied))
    return [e for e in written if e["description"] in wanted]


def possible_ranges(suite: Suite) -> dict[str, tuple[float | None, float | None]]:
    return {
        limits["column"]: (limits.get("min_value"), limits.get("max_value"))
        for written in suite["expectations"]
        if written.get("description") == IMPOSSIBLE
        and "mostly" not in (limits := written["kwargs"])
    }


def widened(expectation: Expectation, values: pa.ChunkedArray) -> Expectation:
    """Return a range check that is stretched to hold these values."""
    limits, extremes = dict(expectation["kwargs"]), pc.min_max(values).as_py()
    if expectation.get("description") == IMPOSSIBLE:
        # What has proved possible once may be outdone tomorrow.
        extremes["max"] *= 10 if extremes["max"] > limits.get("max_value", math.inf) else 1
        if extremes["min"] < limits.get("min_value", -math.inf):
            del limits["min_value"]
        if not limits.keys() & {"min_value", "max_value"}:
            return expect("to_exist", "must exist", limits["column"])
    if "min_value" in limits:
        limits["min_value"] = min(limits["min_value"], _rounded(extremes["min"], math.floor))
    if "max_value" in limits:
        limits["max_value"] = max(limits["max_value"], _rounded(extremes["max"], math.ceil))
    return expectation | {"kwargs": limits}


def _label(name: str, present: pa.ChunkedArray, positive: str) -> Iterator[Expectation]:
    yield expect(
        "values_to_be_in_set",
        "the label must keep to its known values",
        name,
        value_set=sorted(present.unique().to_pylist()),
    )
    yield expect(
        "distinct_values_to_contain_set",
        "some customers must be marked as having left",
        name,
        value_set=[positive],
    )


def _floor(share: float) -> float:
    return math.floor(share * 100) / 100


def _slack(share: float, rows: int) -> float:
    """Four standard errors: how far a share moves between two ordinary days."""
    return 4 * math.sqrt(2 * share * (1 - share) / max(rows, 1))


def _gaps(name: str, present: int, rows: int) -> Iterator[Expectation]:
    filled = present / rows
    for critical, loss, description in (
        (True, 0.3, _KEEPS_VALUES),
        (False, 0.1, "should not have more gaps than usual"),
    ):
        mostly = _floor(filled * (1 - loss) - _slack(filled, rows))
        if mostly > 0:
            yield expect(
                "values_to_not_be_null", description, name, critical=critical, mostly=mostly
            )


def _variety(name: str, present: pa.ChunkedArray) -> Iterator[Expectation]:
    commonest = pc.max(present.value_counts().field("counts")).as_py() or 0
    if len(present) - commonest >= max(2 * COMMON_ROWS, 0.01 * len(present)):
        yield expect(
            "unique_value_count_to_be_between", "must not turn constant", name, min_value=2
        )


def _rounded(value: float, direction: Callable[[float], int]) -> float:
    """Round to two significant figures."""
    if value == 0:
        return 0
    unit = 10.0 ** (math.floor(math.log10(abs(value))) - 1)
    rounded = float(f"{direction(round(value / unit, 6)) * unit:.2g}")
    return int(rounded) if rounded.is_integer() and abs(rounded) < 1e15 else rounded


def _number(name: str, present: pa.ChunkedArray) -> Iterator[Expectation]:
    numbers = present.to_numpy()
    low, high = _rounded(numbers.min(), math.floor), _rounded(numbers.max(), math.ceil)
    positive = numbers[numbers > 0]
    usual = float(np.quantile(positive, 0.75)) if len(positive) else 0.0
    is_measure = len(positive) >= _ENOUGH_ROWS and len(np.unique(positive[:10_000])) > 5

    if low >= 0:
        # Money and counts have no ceiling. A column with no tail, such as an age, has.
        has_ceiling = is_measure and high <= 3 * usual and low >= 0.1 * usual
        limits = {"min_value": 0, "max_value": 10 * high} if has_ceiling else {"min_value": 0}
        yield expect("values_to_be_between", IMPOSSIBLE, name, **limits)
        if has_ceiling:
            description = "must not fill up with zeros or another default"
            yield expect("values_to_be_between", description, name, min_value=low / 2, mostly=0.9)
    yield expect(
        "values_to_be_between",
        "must mostly stay in its known range",
        name,
        min_value=low,
        max_value=high,
        mostly=0.5,
    )
    if high > low:
        yield expect(
            "values_to_be_between",
            "should rarely be far outside its known range",
            name,
            critical=False,
            min_value=_rounded(low - (high - low), math.floor),
            max_value=_rounded(high + (high - low), math.ceil),
            mostly=0.98,
        )
    if is_measure and len(positive) >= 0.01 * len(numbers):
        # The upper quartile of the positive values: neither zeros nor one outlier can move it.
        level = round(1 - len(positive) / len(numbers) / 4, 4)
        bounds = [
            _rounded(usual / SCALE_FACTOR, math.floor),
            _rounded(usual * SCALE_FACTOR, math.ceil),
        ]
        yield expect(
            "quantile_values_to_be_between",
            KEEPS_SCALE,
            name,
            quantile_ranges={"quantiles": [level], "value_ranges": [bounds]},
        )


def _category(name: str, present: pa.ChunkedArray) -> Iterator[Expectation]:
    counts = sorted(present.value_counts().to_pylist(), key=lambda c: (-c["counts"], c["values"]))
    common = {c["values"]: c["counts"] for c in counts[:100] if c["counts"] >= COMMON_ROWS}
    coverage = sum(common.values()) / len(present)
    if coverage < 0.2:
        return
    for critical, loss, description in (
        (True, 0.5, _KEEPS_CATEGORIES),
        (False, 0.1, "should rarely have a new category"),
    ):
        if (mostly := _floor(coverage * (1 - loss) - _slack(coverage, len(present)))) > 0:
            yield expect(
                "values_to_be_in_set",
                description,
                name,
                critical=critical,
                value_set=sorted(common),
                mostly=mostly,
            )
    if main := sorted(value for value, count in common.items() if count >= 0.15 * len(present)):
        yield expect(
            "distinct_values_to_contain_set",
            "must not lose a main category, as it does when recoded",
            name,
            value_set=main,
        )
