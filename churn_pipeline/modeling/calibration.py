"""Platt scaling, so that of 100 customers scored 0.3 about 30 leave."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq, minimize
from scipy.special import expit

# A few hundred leavers fix the slope only roughly, so it is drawn towards 1.
_SLOPE_PRIOR_SPREAD = 0.2


def fit_calibration(
    logits: NDArray[np.floating], left: NDArray[np.bool_], unseen: NDArray[np.intp]
) -> tuple[float, float]:
    """The slope from the rows that were not fitted; the intercept from every row's churn rate."""
    scores, labels = logits[unseen].astype(float), left[unseen]

    def cost(line: NDArray[np.float64]) -> float:
        z = line[0] * scores + line[1]
        prior = np.log(line[0]) ** 2 / (2 * _SLOPE_PRIOR_SPREAD**2)
        return float(np.sum(np.logaddexp(0, z) - labels * z) + prior)

    slope = float(minimize(cost, [1.0, 0.0], bounds=[(0.05, 20), (None, None)]).x[0])
    scaled = slope * logits.astype(float)
    reach = np.abs(scaled).max() + 30
    return slope, float(brentq(lambda b: expit(scaled + b).mean() - left.mean(), -reach, reach))
