"""ROC, precision-recall and calibration curves, short enough to store and to plot."""

import numpy as np

from churn_pipeline.lab.comparison import Line
from churn_pipeline.modeling.metrics import Counts, Labels, Scores, counts_by_score, precisions

_POINTS = 50
_BINS = 10


def score_curves(left: Labels, scores: Scores) -> dict[str, Line]:
    leavers, stayers = counts_by_score(left, scores, np.ones(len(left)))
    recall, false_alarms, listed = (
        counts.cumsum() / max(counts.sum(), 1e-12)
        for counts in (leavers, stayers, leavers + stayers)
    )
    # Evenly along the curve, so that its steep start keeps its detail when leavers are rare.
    along = np.searchsorted(recall + false_alarms, np.linspace(0, 2, 2 * _POINTS))
    kept = np.unique(along.clip(max=len(recall) - 1))

    def line(x: Counts, y: Counts, *start: float) -> Line:
        return [*start, *x.round(4).tolist()], [*start, *y.round(4).tolist()]

    # Equal scores share a bin, whatever order their rows are in.
    bins = np.minimum(((listed - np.diff(listed, prepend=0)) * _BINS).astype(int), _BINS - 1)
    sizes = np.bincount(bins, leavers + stayers)
    said, happened = (
        (np.bincount(bins, counts)[sizes > 0] / sizes[sizes > 0])[::-1]
        for counts in ((leavers + stayers) * np.unique(scores)[::-1], leavers)
    )
    return {
        "roc": line(false_alarms[kept], recall[kept], 0),
        "pr": line(recall[kept], precisions(leavers, stayers)[kept]),
        "calibration": line(said, happened),
    }
