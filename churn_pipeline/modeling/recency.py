"""How far back to learn from. Old rows help, unless customers now leave for other reasons."""

import numpy as np
from numpy.typing import NDArray

from churn_pipeline.modeling.calibration import fit_intercept
from churn_pipeline.modeling.examples import Examples, folds
from churn_pipeline.modeling.teacher import additive_model

_WINDOWS = (12, 6, 3, 1)  # in dates
_CLEAR = 2.5  # standard errors
_FEWEST_LEAVERS = 40
_MOST_ROWS = 20_000


def oldest_useful_day(examples: Examples, days: NDArray[np.datetime64], seed: int) -> np.datetime64:
    """The start of the longest window that no shorter one clearly beats on the newest date."""
    dates = np.unique(days)
    starts = [dates[0], *(dates[-size] for size in _WINDOWS if size < len(dates))]
    is_newest = days == dates[-1]
    newest = examples.take(np.flatnonzero(is_newest))
    if len(starts) == 1 or np.bincount(newest.classes, minlength=2).min() < _FEWEST_LEAVERS:
        return np.datetime64(dates[0])

    random, logits = np.random.default_rng(seed), np.empty((len(starts), len(newest)))
    for _, judged in folds(newest.classes, newest.groups, 2, seed):
        is_other = ~np.isin(examples.groups, newest.groups[judged])
        for place, start in enumerate(starts):
            fitted = random.permutation(np.flatnonzero(is_other & (days >= start)))[:_MOST_ROWS]
            logits[place, judged] = additive_model(examples.take(fitted))(newest.matrix[judged])
    # Only the ranking is judged: a month in which more left of every kind is no new cause.
    logits += np.array([[fit_intercept(row, newest)] for row in logits])
    losses = newest.weights * (np.logaddexp(0, logits) - newest.classes * logits)
    behind = losses - losses[losses.sum(axis=1).argmin()]
    holds = behind.mean(axis=1) <= _CLEAR * behind.std(axis=1) / np.sqrt(len(newest))
    return np.datetime64(starts[holds.argmax()])
