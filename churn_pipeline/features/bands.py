"""Cutting a column into a few named bands, to count rows and leavers in each."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.domain.schema import Kind

MISSING, OTHER = "missing", "all others"
_MOST_CATEGORIES = 12


@dataclass(frozen=True)
class Banding:
    names: list[str]
    codes: NDArray[np.intp]  # each row's place in `names`
    ends: list[tuple[str, str]]  # of each range, in order; empty for categories


def as_numbers(values: pa.ChunkedArray) -> NDArray[np.float64]:
    """With NaN for a gap, and a date as days since 1970."""
    whole = values.cast(pa.int32()) if pa.types.is_date(values.type) else values
    return np.asarray(whole.cast(pa.float64()).to_numpy())


def shown(value: float, kind: Kind = Kind.NUMBER) -> str:
    if kind == Kind.DATE:
        return str(date(1970, 1, 1) + timedelta(days=int(value)))
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def span(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def band(values: pa.ChunkedArray, kind: Kind, ranges: int = 8) -> Banding:
    ends: list[tuple[str, str]] = []
    if kind == Kind.BOOLEAN:
        names, codes = ["no", "yes"], np.asarray(values.cast(pa.int32()).fill_null(0))
    elif kind == Kind.CATEGORY:
        names, codes = _categories(values.cast(pa.string()))
    else:
        numbers = as_numbers(values)
        present = np.sort(numbers[~np.isnan(numbers)])
        tops = np.unique(present)
        if len(tops) > ranges + 4:
            tops = np.unique(
                np.quantile(present, np.linspace(0, 1, ranges + 1)[1:], method="lower")
            )
        bottoms = present[np.searchsorted(present, [-np.inf, *tops][:-1], side="right")]
        ends = [(shown(a, kind), shown(b, kind)) for a, b in zip(bottoms, tops, strict=True)]
        names, codes = [span(*pair) for pair in ends], np.searchsorted(tops, numbers)
    codes = np.where(np.asarray(values.is_null()), len(names), codes).astype(np.intp)
    return Banding([*names, MISSING], codes, ends)


def _categories(text: pa.ChunkedArray) -> tuple[list[str], NDArray[np.intp]]:
    counts = text.drop_null().value_counts()
    order = pc.sort_indices(counts, [("counts", "descending"), ("values", "ascending")])
    common = counts.field("values").take(order[:_MOST_CATEGORIES])
    codes = np.asarray(pc.index_in(text, common).fill_null(len(common)))
    return [*common.to_pylist(), OTHER], codes
