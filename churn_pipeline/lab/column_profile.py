"""Describing one column."""

import numpy as np
from numpy.typing import NDArray

from churn_pipeline.domain.schema import Kind
from churn_pipeline.features.bands import Banding, shown
from churn_pipeline.lab.profile import Band, Spread

_BINS = 30


def band_rates(banding: Banding, left: NDArray[np.bool_], known: NDArray[np.bool_]) -> list[Band]:
    rows, labelled, leavers = (
        np.bincount(banding.codes[which], minlength=len(banding.names))
        for which in (slice(None), known, left)
    )
    return [
        Band(name=name, rows=int(n), labelled=int(judged), rate=gone / judged if judged else None)
        for name, n, judged, gone in zip(banding.names, rows, labelled, leavers, strict=True)
        if n
    ]


def spread_of(
    numbers: NDArray[np.float64], kind: Kind, classes: dict[str, NDArray[np.bool_]]
) -> Spread | None:
    is_present = ~np.isnan(numbers)
    present = numbers[is_present]
    if not len(present):
        return None
    names = ("Minimum", "25%", "Median", "75%", "Maximum")
    quartiles = np.quantile(present, np.linspace(0, 1, 5))
    summary = {name: shown(value, kind) for name, value in zip(names, quartiles, strict=True)}
    summary |= {"Mean": shown(present.mean(), kind), "Std. dev.": shown(present.std())}
    low, high = quartiles[0], quartiles[-1]
    bins = np.linspace(low, high, _BINS + 1)
    if high - low < 1000 and (present == present.round()).all():  # whole numbers in whole bins
        step = np.ceil((high - low + 1) / _BINS)
        bins = np.arange(low - 0.5, high + step, step)
    counts, edges = np.histogram(present, bins if high > low else 1)
    return Spread(
        summary=summary,
        edges=edges.tolist(),
        counts=counts.tolist(),
        boxes={
            name: _box(numbers[members & is_present])
            for name, members in classes.items()
            if (members & is_present).any()
        },
    )


def _box(numbers: NDArray[np.float64]) -> dict[str, float]:
    low, middle, high = np.quantile(numbers, [0.25, 0.5, 0.75])
    near = numbers[np.abs(numbers - (low + high) / 2) <= 2 * (high - low)]
    ends = {"whislo": near.min(initial=low), "whishi": near.max(initial=high)}
    return {"q1": low, "med": middle, "q3": high} | ends
