"""Ranking by days idle, with a rough chance of lapsing from the spread of idle times."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.isotonic import IsotonicRegression

from churn_pipeline.domain.schema import Kind
from churn_pipeline.modeling.encoding import Feature

_BINS, _KNOTS = 8, 64
_OUT_OF_REACH = 0.02  # of their chance, for those who cannot be idle for long enough in the horizon


def idle_feature(
    name: str, idle: NDArray[np.floating], lapse_days: int, horizon_days: int
) -> Feature:
    """Return an encoding of days idle as the log-odds of lapsing, which rise with every day.

    Spells of idleness begin at a steady pace, so the number of customers who have been idle for t
    days goes by the share of spells that last so long. If 300 a day are idle for 60 days and 100 a
    day for 180, then a third of those at 60 days will reach 180.
    """
    edges = np.linspace(0, np.sqrt(1.25 * lapse_days), _BINS + 1) ** 2
    middles = (edges[1:] + edges[:-1]) / 2
    daily = (np.histogram(idle.clip(0), edges)[0] + 0.5) / np.diff(edges)
    lasting = IsotonicRegression(increasing=False, out_of_bounds="clip").fit(
        middles, daily, np.diff(edges)
    )
    first_in_reach = max(lapse_days - horizon_days, 0)
    days = np.unique(
        [*np.linspace(0, lapse_days, _KNOTS), first_in_reach, max(first_in_reach - 1, 0)]
    )
    chance = (lasting.predict([lapse_days]) / lasting.predict(days)).clip(0.02, 0.95)
    chance = np.where(days < first_in_reach, _OUT_OF_REACH * chance, chance)
    log_odds = logit(chance) + 0.5 * (days / lapse_days - 1)
    current = idle[idle < lapse_days]
    return Feature(
        name=name,
        kind=Kind.DATE,
        knots=days.tolist(),
        scaled=log_odds.tolist(),
        median=float(np.median(current).round()) if len(current) else 0,
    )


def expected_cutoffs(chances: NDArray[np.floating]) -> list[float]:
    """Return the score that each percentage of leavers would reach, if the chances were true."""
    levels = np.linspace(1, 0, 101)
    return [*map(float, np.quantile(chances, levels, weights=chances, method="inverted_cdf"))]
