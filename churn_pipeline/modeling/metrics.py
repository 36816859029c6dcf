"""Ranking and calibration figures, with intervals. Ties are never split in anyone's favour."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from churn_pipeline.domain.gate import Estimate

Labels = NDArray[np.bool_]
Scores = NDArray[np.floating]
Counts = NDArray[np.float64]

TARGET_RECALL = 0.75
_Z = 1.959964
_RESAMPLES = 400
_MOST_GROUPS = 2000


def wilson(successes: float, trials: int) -> Estimate:
    if not trials:
        return Estimate(0.0, 0.0, 1.0)
    share, pull = successes / trials, _Z**2 / trials
    middle = (share + pull / 2) / (1 + pull)
    margin = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Estimate(float(share), float(max(middle - margin, 0)), float(min(middle + margin, 1)))


def _by_score(left: Labels, scores: Scores) -> tuple[Counts, Counts]:
    """Leavers and stayers at each distinct score, highest first."""
    _, groups = np.unique(-scores, return_inverse=True)
    return np.bincount(groups, left).astype(float), np.bincount(groups, ~left).astype(float)


def leavers_in_top(left: Labels, scores: Scores, share: float) -> float:
    leavers, stayers = _by_score(left, scores)
    listed, caught = np.cumsum([0, *(leavers + stayers)]), np.cumsum([0, *leavers])
    return float(np.interp(share * len(left), listed, caught))


def recall_in_top(left: Labels, scores: Scores, share: float) -> Estimate:
    return wilson(leavers_in_top(left, scores, share), int(left.sum()))


def _roc_auc(leavers: Counts, stayers: Counts) -> float:
    above = np.cumsum(leavers) - leavers / 2
    return float(above @ stayers / max(leavers.sum() * stayers.sum(), 1))


def _precisions(leavers: Counts, stayers: Counts) -> Counts:
    return np.asarray(np.cumsum(leavers) / np.maximum(np.cumsum(leavers + stayers), 1))


def _pr_auc(leavers: Counts, stayers: Counts) -> float:
    return float(_precisions(leavers, stayers) @ leavers / max(leavers.sum(), 1))


def _precision_at_recall(leavers: Counts, stayers: Counts) -> float:
    reached = np.searchsorted(np.cumsum(leavers), TARGET_RECALL * leavers.sum())
    return float(_precisions(leavers, stayers)[reached])


_RANKING: dict[str, Callable[[Counts, Counts], float]] = {
    "roc_auc": _roc_auc,
    "pr_auc": _pr_auc,
    "precision_at_recall_75": _precision_at_recall,
}


def measure(left: Labels, scores: Scores) -> dict[str, Estimate]:
    """Each figure with a 95% interval, by bootstrap where no formula gives one."""
    leavers, stayers = _by_score(left, scores)
    # Neighbouring scores are pooled, so that resampling costs the same at any size.
    starts = np.unique(np.linspace(0, len(leavers), _MOST_GROUPS, endpoint=False).astype(int))
    pooled = np.add.reduceat([leavers, stayers], starts, axis=1)
    draws = np.random.default_rng(0).poisson(pooled, (_RESAMPLES, *pooled.shape))
    figures = {}
    for name, figure in _RANKING.items():
        low, high = np.quantile([figure(*draw) for draw in draws], [0.025, 0.975])
        figures[name] = Estimate(figure(leavers, stayers), float(low), float(high))
    clipped = np.clip(scores.astype(float), 1e-7, 1 - 1e-7)
    losses = -np.log(np.where(left, clipped, 1 - clipped))
    mean, margin = float(losses.mean()), float(_Z * losses.std() / np.sqrt(len(losses)))
    return figures | {"log_loss": Estimate(mean, mean - margin, mean + margin)}
