"""Columns that have changed places. Alike in range, each would pass its own checks."""

from itertools import combinations
from typing import Any

import pyarrow as pa

from churn_pipeline.domain.finding import Finding
from churn_pipeline.domain.schema import Kind
from churn_pipeline.quality.drift import Histogram

_MOVED = 0.3  # as an effect size
_CLOSER = 3  # times, to the other's old shape than to its own


def shapes(sample: pa.Table, kinds: dict[str, Kind]) -> dict[str, Any]:
    """For the suite to keep. Dates move by themselves, so they have none."""
    return {
        name: Histogram.of(_comparable(sample[name], kind)).model_dump(exclude_defaults=True)
        for name, kind in kinds.items()
        if kind != Kind.DATE
    }


def find_swaps(sample: pa.Table, kinds: dict[str, Kind], known: dict[str, Any]) -> list[Finding]:
    then = {name: Histogram(**known[name]) for name in kinds if name in known}
    now = {name: _comparable(sample[name], kinds[name]) for name in then}
    # A column whose kind was changed in the settings has no shape to compare with.
    alike = [name for name in then if bool(then[name].edges) == (kinds[name] != Kind.CATEGORY)]
    moved = {name: size for name in alike if (size := then[name].effect_size(now[name])) >= _MOVED}
    return [
        Finding(
            subject=name,
            rule="swapped",
            detail=f"now looks as {other} did, and {other} as it did; are they swapped?",
            critical=True,
        )
        for a, b in combinations(moved, 2)
        if now[a].type == now[b].type
        and _CLOSER * then[b].effect_size(now[a]) < moved[a]
        and _CLOSER * then[a].effect_size(now[b]) < moved[b]
        for name, other in ((a, b), (b, a))
    ]


def _comparable(values: pa.ChunkedArray, kind: Kind) -> pa.ChunkedArray:
    return values.cast(pa.string() if kind == Kind.CATEGORY else pa.float64())
