"""Platt scaling, so that of 100 customers scored 0.3 about 30 leave."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq, minimize
from scipy.special import expit

from churn_pipeline.modeling.examples import Examples

Numbers = NDArray[np.floating]

# A few hundred leavers fix the slope only roughly, so it is drawn towards 1.
_SLOPE_PRIOR_SPREAD = 0.2


def fit_slope(logits: Numbers, unseen: Examples) -> float:
    """From the logits of examples that were not fitted."""
    scores = logits.astype(float)

    def cost(line: Numbers) -> float:
        z = line[0] * scores + line[1]
        prior = np.log(line[0]) ** 2 / (2 * _SLOPE_PRIOR_SPREAD**2)
        return float(unseen.weights @ (np.logaddexp(0, z) - unseen.classes * z) + prior)

    return float(minimize(cost, [1.0, 0.0], bounds=[(0.05, 20), (None, None)]).x[0])


def fit_intercept(logits: Numbers, examples: Examples) -> float:
    """The shift that makes the mean probability the examples' churn rate."""
    scores, rate = logits.astype(float), examples.rate

    def excess(shift: float) -> float:
        return float(np.average(expit(scores + shift), weights=examples.weights) - rate)

    reach = np.abs(scores).max() + 30
    return float(brentq(excess, -reach, reach))
