"""The groups of customers that churn most, each described by one or two conditions."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from churn_pipeline.features.bands import OTHER, Banding, span

Mask = NDArray[np.bool_]

_MOST_SEGMENTS = 6
_PAIRED_CONDITIONS = 24
_FEWEST_ROWS = 20
_CLEAR = 4.5  # standard errors; thousands of segments are tried, so less would be luck


def churning_segments(bandings: dict[str, Banding], left: Mask, outcome: str) -> list[str]:
    base = left.mean()

    def merit(members: Mask) -> float:
        rows = members.sum()
        if rows < _FEWEST_ROWS:
            return 0
        return float(((left & members).sum() - base * rows) / np.sqrt(rows * base * (1 - base)))

    singles: list[tuple[str, str, Mask]] = []
    for name, banding in bandings.items():
        best = sorted(_conditions(banding), key=lambda found: -merit(found[1]))[:2]
        singles += [(name, f"{name} is {text}", members) for text, members in best]
    singles.sort(key=lambda single: -merit(single[2]))
    candidates = [(text, members) for _, text, members in singles]
    for (one, first, a), (other, second, b) in combinations(singles[:_PAIRED_CONDITIONS], 2):
        if one != other and merit(a & b) > 1.05 * max(merit(a), merit(b)):
            candidates.append((f"{first} and {second}", a & b))

    sentences: list[str] = []
    covered = np.zeros(len(left), bool)
    for text, members in sorted(candidates, key=lambda found: -merit(found[1])):
        if len(sentences) == _MOST_SEGMENTS or merit(members) < _CLEAR:
            break
        new = members & ~covered
        if new.sum() >= members.sum() / 2 and merit(new) >= _CLEAR / 2:
            covered |= members
            rate = left[members].mean()
            sentences.append(
                f"Where {text}, {rate:.1%} of {members.sum():,} rows have {outcome}: "
                f"{rate / base:.1f} times the overall rate, and "
                f"{left[members].sum() / left.sum():.0%} of all who do."
            )
    return sentences


def _conditions(banding: Banding) -> Iterator[tuple[str, Mask]]:
    for code, name in enumerate(banding.names):
        if name != OTHER:
            yield name, banding.codes == code
    for low, high in combinations(range(len(banding.ends)), 2):
        members = (banding.codes >= low) & (banding.codes <= high)
        yield span(banding.ends[low][0], banding.ends[high][1]), members
