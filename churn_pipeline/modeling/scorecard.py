"""Every figure that recipes are compared by, for two classes or more.

With two, the figures are those of class 1. With more, they are the mean over the classes, each
taken against the rest.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from churn_pipeline.modeling import metrics
from churn_pipeline.modeling.metrics import Counts, ratio


@dataclass(frozen=True)
class Predictions:
    classes: NDArray[np.intp]  # the true ones
    probabilities: NDArray[np.floating]  # a column for each class
    decisions: NDArray[np.intp]

    @property
    def judged_classes(self) -> range:
        count = self.probabilities.shape[1]
        return range(1 if count == 2 else 0, count)


def class_figures(
    made: Predictions, which: int, weights: Counts, target_recall: float
) -> dict[str, Counts]:
    actual, chosen = made.classes == which, made.decisions == which
    hits = weights @ (actual & chosen)
    counts = metrics.counts_by_score(actual, made.probabilities[:, which], weights)
    return {
        "recall": ratio(hits, weights @ actual),
        "precision": ratio(hits, weights @ chosen),
        "f1": ratio(2 * hits, weights @ actual + weights @ chosen),
        "roc_auc": metrics.roc_auc(*counts),
        "pr_auc": metrics.pr_auc(*counts),
        "precision_at_recall": metrics.precision_at_recall(*counts, target_recall),
        "recall_in_top_fifth": metrics.recall_at_share(*counts, 0.2),
    }


def scorecard(
    made: Predictions, weights: Counts | None = None, target_recall: float = metrics.TARGET_RECALL
) -> dict[str, Counts]:
    """Each figure; or, if `weights` has a row for each resample, an array of them."""
    weights = np.ones(len(made.classes)) if weights is None else weights
    by_class = [class_figures(made, c, weights, target_recall) for c in made.judged_classes]
    present = np.array(
        [
            (weights @ (made.classes == c)) * (weights @ (made.classes != c)) > 0
            for c in made.judged_classes
        ]
    )
    judged = np.where(present.any(axis=0), present.sum(axis=0), np.nan)
    of_truth = made.probabilities[np.arange(len(made.classes)), made.classes].astype(float)
    return {
        "accuracy": ratio(weights @ (made.classes == made.decisions), weights.sum(-1)),
        **{
            # A resample may lack a class, and then has no figure for it.
            name: np.sum([f[name] for f in by_class] * present, axis=0) / judged
            for name in by_class[0]
        },
        "log_loss": ratio(weights @ -np.log(of_truth.clip(1e-7)), weights.sum(-1)),
    }
