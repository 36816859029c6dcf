"""Columns that give the label away, because they were filled in after the customer left."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.stats import binom
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import roc_auc_score

from churn_pipeline.features.bands import as_numbers

NEAR_PERFECT_AUC = 0.97
FEWEST_LEAVERS = 20


def why_leaky(values: pa.ChunkedArray, left: NDArray[np.bool_]) -> str | None:
    """For a table that shows leavers as they looked after leaving."""
    return judge_column(values, left)[1] or why_reset(values, left)


def why_leaky_for(values: pa.ChunkedArray, classes: NDArray[np.intp]) -> str | None:
    """With several classes, a column is a leak only if it gives each of them away."""
    if classes.max() < 2:
        return why_leaky(values, classes == 1)
    least = min(judge_column(values, classes == which)[0] or 0 for which in np.unique(classes))
    if least < NEAR_PERFECT_AUC:
        return None
    return f"gives the label away (ROC AUC of {least:.2f} or more for each class, on its own)"


def why_reset(values: pa.ChunkedArray, left: NDArray[np.bool_]) -> str | None:
    """Such as a balance that is zeroed on leaving: too weak to give the label away, but false."""
    if min(left.sum(), (~left).sum()) < FEWEST_LEAVERS:
        return None
    groups = groups_of(values, left)
    is_usual = groups == np.bincount(groups[left]).argmax()
    of_leavers, of_stayers = is_usual[left].mean(), is_usual[~left].mean()
    by_chance = binom.sf(is_usual[left].sum() - 1, left.sum(), of_stayers)
    if of_leavers < 0.98 or of_stayers > 0.9 or by_chance > 1e-6:
        return None
    return f"has one value for {of_leavers:.0%} of leavers, but for {of_stayers:.0%} of the others"


def is_strong_but_honest(values: pa.ChunkedArray, left: NDArray[np.bool_]) -> bool:
    """Whether only its steady rise keeps a column from being taken for a leak."""
    return bool(judge_column(values, left, is_strict=True)[1] and not judge_column(values, left)[1])


def judge_column(
    values: pa.ChunkedArray, left: NDArray[np.bool_], *, is_strict: bool = False
) -> tuple[float | None, str | None]:
    """The column's ROC AUC on its own, and why it looks like a leak, if it does."""
    if min(left.sum(), (~left).sum()) < FEWEST_LEAVERS:
        return None, None
    groups = groups_of(values, left)
    predicted = crossed_rates(groups, left)
    if (auc := float(roc_auc_score(left, predicted))) >= NEAR_PERFECT_AUC:
        return auc, f"gives the label away (ROC AUC {auc:.2f} on its own)"
    certain = left[predicted > 0.97]
    caught = certain.sum() / left.sum()
    if caught >= 0.3 and certain.sum() >= FEWEST_LEAVERS and certain.mean() >= 0.99:
        if not is_strict and _rises_steadily(values, groups, left):
            return auc, None
        marks = f"its values mark {caught:.0%} of leavers and no one else"
        return auc, f"gives the label away ({marks})"
    return auc, None


def crossed_rates(groups: NDArray[np.intp], left: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return each row's churn rate in the other half of the rows, so rare values earn nothing."""
    half = np.random.default_rng(0).permutation(len(left)) % 2 == 0
    predicted = np.empty(len(left))
    for seen in (half, ~half):
        leavers = np.bincount(groups[seen], left[seen], groups.max() + 1)
        counts = np.bincount(groups[seen], minlength=groups.max() + 1)
        predicted[~seen] = ((leavers + 0.1 * left.mean()) / (counts + 0.1))[groups[~seen]]
    return predicted


def _rises_steadily(
    values: pa.ChunkedArray, groups: NDArray[np.intp], left: NDArray[np.bool_]
) -> bool:
    """Whether risk climbs to certainty through values that leavers and stayers share.

    What is filled in after leaving jumps instead: a value says nothing, or all.
    """
    if not pa.types.is_floating(values.type) or (
        values.null_count and left[groups == 0].mean() > 0.97
    ):
        return False
    sizes, leavers = (np.bincount(groups, weights)[1:] for weights in (None, left))
    sizes, leavers = sizes[sizes > 0], leavers[sizes > 0]
    rates = leavers / sizes
    fitted = IsotonicRegression(increasing="auto").fit_transform(
        np.arange(len(rates)), rates, sample_weight=sizes
    )
    is_monotone = np.average(np.abs(fitted - rates), weights=sizes) < 0.03
    is_step = (fitted > fitted.min() + 0.15) & (fitted < 0.95)
    has_steps = len(np.unique(fitted[is_step].round(1))) >= 2
    return bool(is_monotone and has_steps and leavers[is_step].sum() >= 0.15 * left.sum())


def groups_of(values: pa.ChunkedArray, left: NDArray[np.bool_]) -> NDArray[np.intp]:
    """A small whole number for each row: its category or its range, and 0 for a gap."""
    if pa.types.is_dictionary(values.type):
        values = values.cast(pa.string())
    if pa.types.is_string(values.type) or pa.types.is_boolean(values.type):
        return np.asarray(pc.index_in(values, values.unique()).to_numpy(), np.intp)
    numbers = as_numbers(values)
    present = ~np.isnan(numbers)
    # Cut at the quantiles of each class, so that rare leavers get ranges of their own.
    classes = [numbers[present & side] for side in (left, ~left)]
    levels = np.linspace(0, 1, 11)
    edges = np.unique([np.quantile(c, levels, method="nearest") for c in classes if len(c)])
    ranges = np.searchsorted(edges, numbers) + np.searchsorted(edges, numbers, side="right")
    return np.where(present, ranges + 1, 0)
