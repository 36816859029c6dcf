"""Columns, or two values of one, that have changed places. Each would pass its own checks."""

from itertools import combinations
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.checks.drift import Histogram
from churn_pipeline.domain.finding import Finding
from churn_pipeline.domain.schema import Kind

_FEWEST_ROWS, _NEARLY_ALL = 30, 0.9
_AS_TEXT = pa.schema({"was": pa.string(), "is": pa.string()})
_MOVED = 0.3  # as an effect size
_CLOSER = 3  # times, to the other's old shape than to its own


def shapes(sample: pa.Table, kinds: dict[str, Kind]) -> dict[str, Any]:
    """Return each column's shape, for the suite to keep. Dates move by themselves, so have none."""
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


def find_traded_values(before: pa.Table, today: pa.Table) -> list[Finding]:
    """Both have the id first, and then the same columns of flags and categories."""
    places = pc.index_in(today[0], before[0]).combine_chunks()
    before, today = before.take(places.drop_null()), today.filter(places.is_valid())
    findings = []
    for name in today.column_names[1:]:
        moves = pa.table({"was": before[name], "is": today[name]}).cast(_AS_TEXT).drop_null()
        counts = moves.group_by(["was", "is"]).aggregate([([], "count_all")]).to_pandas()
        sizes = counts.groupby("was")["count_all"].transform("sum")
        whole = counts[(sizes >= _FEWEST_ROWS) & (counts["count_all"] >= _NEARLY_ALL * sizes)]
        became = dict(zip(whole["was"], whole["is"], strict=True))
        if any(old != new and became.get(new) == old for old, new in became.items()):
            detail = "two of its values have traded places since the last run, for nearly everyone"
            findings.append(Finding(subject=name, rule="traded", detail=detail, critical=True))
    return findings


def _comparable(values: pa.ChunkedArray, kind: Kind) -> pa.ChunkedArray:
    return values.cast(pa.string() if kind == Kind.CATEGORY else pa.float64())
