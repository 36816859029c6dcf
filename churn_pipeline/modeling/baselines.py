"""What a model must not lose to: sorting by one column, and a logistic regression."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from churn_pipeline.domain.gate import Rival
from churn_pipeline.domain.recipes import BUILT_IN
from churn_pipeline.features.labelled_rows import LabelledRows
from churn_pipeline.modeling.classics import classic_input, fit_classic
from churn_pipeline.modeling.encoding import Encoder, Matrix
from churn_pipeline.modeling.examples import Examples, folds
from churn_pipeline.modeling.metrics import (
    Scores,
    counts_by_score,
    recall_in_top,
    roc_auc,
    roc_auc_lead,
)
from churn_pipeline.modeling.task import Sample, Task

_MOST_CELLS = 2_000_000
_SMOOTHING_ROWS = 10


def baseline_scores(sample: Sample, task: Task, holdout: LabelledRows) -> dict[str, Scores]:
    """Fit each on the training rows, and return its scores of the holdout by its name."""
    places = np.random.default_rng(0).permutation(len(sample.classes))
    most = _MOST_CELLS // len(task.kinds)
    is_leaver = sample.classes[places] == 1  # all of whom may be needed, if they are rare
    kept = np.concatenate([places[is_leaver][: most // 2], places[~is_leaver][: most // 2]])
    taken = np.bincount(sample.classes) / np.bincount(sample.classes[kept])
    sample = sample.take(kept)
    sample = replace(sample, weights=(sample.weights * taken[sample.classes]).astype(np.float32))
    # Normal scores keep each column's order, and spare the regression its heavy tails.
    task = replace(task, recipe=BUILT_IN["logistic"].model_copy(update={"scaling": "quantile"}))
    encoder, examples = task.encode(sample)
    unseen = encoder.encode(holdout.rows, task.as_of)
    with warnings.catch_warnings(action="ignore"):
        regression = fit_classic(examples, task.recipe, task.seed)
    column, by_column = _best_column(encoder, examples)
    return {
        f"sorting by {column}": by_column(unseen),
        "a logistic regression": regression.decision_function(
            classic_input(unseen, examples.layout, task.recipe)
        ),
    }


def rival(name: str, theirs: Scores, ours: Scores, holdout: LabelledRows, share: float) -> Rival:
    left, weights = holdout.left, holdout.weights
    return Rival(
        name=name,
        roc_auc=float(roc_auc(*counts_by_score(left, theirs, weights))),
        recall=recall_in_top(left, theirs, share, weights),
        lead=roc_auc_lead(left, ours, theirs, weights, holdout.customers),
    )


def _best_column(encoder: Encoder, examples: Examples) -> tuple[str, Callable[[Matrix], Scores]]:
    def sorter(place: int, fitted: Examples) -> Callable[[Matrix], Scores]:
        column = fitted.matrix[:, place]
        if place < fitted.layout.numbers:
            sign = 1 if merit(column, fitted) >= 0.5 else -1
            return lambda matrix: sign * matrix[:, place]
        codes, size = column.astype(np.intp), fitted.layout.codes[place - fitted.layout.numbers]
        leavers = (
            np.bincount(codes, fitted.weights * fitted.classes, size)
            + _SMOOTHING_ROWS * fitted.rate
        )
        rates = leavers / (np.bincount(codes, fitted.weights, size) + _SMOOTHING_ROWS)
        return lambda matrix: rates[matrix[:, place].astype(np.intp)]

    def merit(scores: Scores, judged: Examples) -> float:
        return float(roc_auc(*counts_by_score(judged.classes == 1, scores, judged.weights)))

    # Each half is judged by the other, or a column of many categories would always win.
    halves = [examples.take(seen) for seen, _ in folds(examples.classes, examples.groups, 2, 0)]
    places = {name: own[0] for name, own in zip(encoder.names, encoder.places, strict=True)}
    best = max(
        places,
        key=lambda name: sum(
            merit(sorter(places[name], a)(b.matrix), b) for a, b in (halves, halves[::-1])
        ),
    )
    return best, sorter(places[best], examples)
