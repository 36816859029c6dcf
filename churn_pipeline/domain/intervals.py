"""95% intervals for shares."""

from dataclasses import dataclass
from math import hypot, sqrt

Z = 1.959964


@dataclass(frozen=True)
class Estimate:
    """A measured figure and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


def wilson(successes: float, trials: float) -> Estimate:
    if not trials:
        return Estimate(0.0, 0.0, 1.0)
    share, pull = float(successes / trials), Z**2 / float(trials)
    middle = (share + pull / 2) / (1 + pull)
    margin = sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4) / (1 + pull)
    return Estimate(share, max(middle - margin, 0), min(middle + margin, 1))


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Of two independent shares, from their Wilson intervals (Newcombe's method)."""
    gap = first.value - second.value
    below = hypot(first.value - first.low, second.high - second.value)
    above = hypot(first.high - first.value, second.value - second.low)
    return Estimate(gap, gap - below, gap + above)
