"""Ranking and calibration figures, with intervals. Ties are never split in anyone's favour."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from churn_pipeline.domain.intervals import Estimate, Z

Labels = NDArray[np.bool_]
Scores = NDArray[np.floating]
Counts = NDArray[np.float64]
Weights = NDArray[np.floating] | None

TARGET_RECALL = 0.75
_RESAMPLES = 400
_MOST_GROUPS = 2000


def counts_by_score(
    left: Labels, scores: Scores, weights: NDArray[np.floating]
) -> tuple[Counts, Counts]:
    """Leavers and stayers at each distinct score, highest first, for each row of `weights`."""
    order = np.argsort(-scores, kind="stable")
    starts = np.flatnonzero(np.diff(scores[order], prepend=np.inf))
    ordered = weights[..., order].astype(float, copy=False)
    leavers = np.add.reduceat(ordered * left[order], starts, axis=-1)
    return leavers, np.add.reduceat(ordered, starts, axis=-1) - leavers


def ratio(above: Counts, below: Counts) -> Counts:
    return np.asarray(above / np.maximum(below, 1e-12))


def roc_auc(leavers: Counts, stayers: Counts) -> Counts:
    above = leavers.cumsum(-1) - leavers / 2
    return ratio((above * stayers).sum(-1), leavers.sum(-1) * stayers.sum(-1))


def precisions(leavers: Counts, stayers: Counts) -> Counts:
    return ratio(leavers.cumsum(-1), (leavers + stayers).cumsum(-1))


def pr_auc(leavers: Counts, stayers: Counts) -> Counts:
    return ratio((precisions(leavers, stayers) * leavers).sum(-1), leavers.sum(-1))


def precision_at_recall(leavers: Counts, stayers: Counts, recall: float = TARGET_RECALL) -> Counts:
    """At the first cut-off that reaches the recall."""
    reached = (leavers.cumsum(-1) >= recall * leavers.sum(-1, keepdims=True) - 1e-9).argmax(-1)
    return np.take_along_axis(precisions(leavers, stayers), reached[..., None], -1)[..., 0]


def recall_at_share(leavers: Counts, stayers: Counts, share: float) -> Counts:
    rows = leavers + stayers
    room = share * rows.sum(-1, keepdims=True) - (rows.cumsum(-1) - rows)
    return ratio((leavers * ratio(room, rows).clip(0, 1)).sum(-1), leavers.sum(-1))


def recall_in_top(left: Labels, scores: Scores, share: float, weights: Weights = None) -> float:
    counts = counts_by_score(left, scores, np.ones(len(left)) if weights is None else weights)
    return float(recall_at_share(*counts, share))


def expected_roc_auc(chances: Scores, scores: Scores, weights: NDArray[np.floating]) -> float:
    """Return the ROC AUC that these scores would have if customers left with those chances."""
    order = np.argsort(-scores, kind="stable")
    return float(roc_auc((weights * chances)[order], (weights * (1 - chances))[order]))


def roc_auc_lead(
    left: Labels,
    ours: Scores,
    theirs: Scores,
    weights: NDArray[np.floating],
    customers: NDArray[np.intp],
) -> Estimate:
    """Return one ROC AUC less another on the same rows, with DeLong's interval by customer."""
    share = weights / np.where(left, weights @ left, weights @ ~left).astype(float)
    # For a leaver, the share of stayers ranked lower; for a stayer, that of leavers ranked higher.
    placed = []
    for scores in (ours, theirs):
        leavers, stayers = counts_by_score(left, scores, share)
        place = np.unique(-scores, return_inverse=True)[1]
        above = [(counts.cumsum() - counts / 2)[place] for counts in (leavers, stayers)]
        placed.append(np.where(left, 1 - above[1], above[0]))
    gaps = placed[0] - placed[1]
    lead = float(share @ (gaps * left))
    margin = Z * float(np.linalg.norm(np.bincount(customers, share * (gaps - lead))))
    return Estimate(lead, lead - margin, lead + margin)


def with_interval(figures: Counts) -> Estimate:
    """The first figure is the measured one, and the others are of resampled rows."""
    low, high = np.nanquantile(figures[1:], [0.025, 0.975])
    return Estimate(float(figures[0]), float(low), float(high))


def measure(
    left: Labels, scores: Scores, weights: Weights = None, independent_share: float = 1
) -> dict[str, Estimate]:
    """Each figure with a 95% interval, by bootstrap where no formula gives one.

    The intervals are those of `independent_share` as many rows, as when a customer has several.
    """
    weights = np.ones(len(left)) if weights is None else weights / weights.mean()
    leavers, stayers = counts_by_score(left, scores, weights * independent_share)
    # Neighbouring scores are pooled, so that resampling costs the same at any size.
    starts = np.unique(np.linspace(0, len(leavers), _MOST_GROUPS, endpoint=False).astype(int))
    pooled = np.add.reduceat([leavers, stayers], starts, axis=1).clip(0)
    draws = np.random.default_rng(0).poisson(pooled[:, None], (2, _RESAMPLES, len(starts)))
    ranking: dict[str, Callable[[Counts, Counts], Counts]] = {
        "roc_auc": roc_auc,
        "pr_auc": pr_auc,
        "precision_at_recall_75": precision_at_recall,
    }
    figures = {
        name: with_interval(np.append(figure(leavers, stayers), figure(*draws)))
        for name, figure in ranking.items()
    }
    clipped = np.clip(scores.astype(float), 1e-7, 1 - 1e-7)
    losses = -np.log(np.where(left, clipped, 1 - clipped))
    mean = float(np.average(losses, weights=weights))
    margin = float(Z * losses.std() / np.sqrt(len(losses) * independent_share))
    return figures | {"log_loss": Estimate(mean, mean - margin, mean + margin)}
