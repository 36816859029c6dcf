"""Who goes on the at-risk list, and what the tiers mean."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.list_size import ListSize
from churn_pipeline.domain.settings import AtRiskList

log = logging.getLogger(__name__)

HIGH_ODDS_RATIO = 3
TIER_NAMES = ["high", "medium", "low"]
MOST_SEGMENTS = 5000
Mask = NDArray[np.bool_]
Numbers = NDArray[np.floating]
Places = NDArray[np.intp]


@dataclass(frozen=True)
class Tiers:
    """Medium starts at the average churn rate, and high at three times its odds."""

    medium_from: float
    high_from: float

    @classmethod
    def around(cls, churn_rate: float) -> "Tiers":
        odds = HIGH_ODDS_RATIO * churn_rate / (1 - churn_rate)
        return cls(churn_rate, odds / (1 + odds))

    def of(self, probability: Numbers) -> NDArray[np.intp]:
        """Return each customer's place in TIER_NAMES."""
        return 2 - np.searchsorted([self.medium_from, self.high_from], probability, side="right")

    def counts(self, probability: Numbers) -> dict[str, int]:
        at_least = [
            np.count_nonzero(probability >= np.float64(low))
            for low in (self.high_from, self.medium_from)
        ]
        counts = np.diff([0, *at_least, len(probability)])
        return dict(zip(TIER_NAMES, counts.tolist(), strict=True))


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """An entry for each scored customer."""

    ids_at: Callable[[Places], pa.ChunkedArray]  # of places in rising order; ids may be long
    probability: Numbers
    value_at_risk: Numbers | None = None
    priority: Numbers  # the probability, or the value at risk
    is_excluded: Mask  # suppressed, contacted too recently, or not yet credibly back
    was_listed: Mask
    is_control: Mask
    segments: pa.ChunkedArray | None = None


def choose_at_risk(
    everyone: Candidates, rules: AtRiskList, recall_cutoffs: Sequence[float]
) -> Places:
    """Return the places of all who pass the cut-off, the control group included, best first."""
    # Yesterday's customers get a head start, so that those near the cut do not flicker.
    standing, held = everyone.priority.copy(), everyone.priority[everyone.was_listed]
    if rules.rank_by == "probability":  # in odds, or no newcomer could pass someone at 0.91
        standing[everyone.was_listed] = held * (1 + rules.hold) / (1 + held * rules.hold)
    else:
        standing[everyone.was_listed] = held + rules.hold * np.abs(held)
    cuts = []
    for members, size in _segments(everyone, rules):
        is_allowed, is_control = ~everyone.is_excluded[members], everyone.is_control[members]
        if size.unit == "recall":
            cutoff = np.interp(size.amount, np.linspace(0, 1, len(recall_cutoffs)), recall_cutoffs)
            wanted = int(
                np.sum(is_allowed & ~is_control & (everyone.probability[members] >= cutoff))
            )
        else:
            wanted = int(
                size.amount if size.unit == "count" else round(size.amount * len(is_allowed))
            )
        above, tied, room = _cut(standing[members], is_allowed, is_control, max(wanted, 1))
        if not isinstance(members, slice):
            above, tied = members[above], members[tied]
        cuts.append((above, tied, room))
    near = np.sort(np.concatenate([places for above, tied, _ in cuts for places in (above, tied)]))
    ids = everyone.ids_at(near).combine_chunks()

    def in_order(scores: Numbers, places: Places) -> Places:
        """Ties go by id, so the source's row order cannot change the list."""
        by_id = places[pc.sort_indices(ids.take(near.searchsorted(places)))]
        return np.asarray(by_id[np.argsort(-scores[by_id], kind="stable")])

    chosen = []
    for above, tied, room in cuts:
        tied = in_order(standing, tied)
        chosen += [above, tied[: np.cumsum(~everyone.is_control[tied]).searchsorted(room) + 1]]
    return in_order(everyone.priority, np.sort(np.concatenate(chosen)))


def _segments(everyone: Candidates, rules: AtRiskList) -> Iterator[tuple[Places | slice, ListSize]]:
    if everyone.segments is None:
        yield slice(None), rules.size
        return
    text = pc.utf8_lower(everyone.segments.cast(pa.string()))
    names, own = text.unique(), {name.lower(): size for name, size in rules.sizes.items()}
    if len(names) > MOST_SEGMENTS:
        raise UsageError(
            f"list.per names {rules.per}, which has {len(names):,} values; the limit is "
            f"{MOST_SEGMENTS:,}. Choose a column such as a country or a branch."
        )
    if absent := own.keys() - set(names.to_pylist()):
        log.warning("%d of the names in list.sizes match no customer's %s.", len(absent), rules.per)
    codes = pc.index_in(text, names).to_numpy()
    groups = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
    for members, name in zip(groups, names.to_pylist(), strict=True):
        yield members, own.get(name, rules.size)


def _cut(
    standing: Numbers, allowed: Mask, is_control: Mask, wanted: int
) -> tuple[Places, Places, int]:
    """Return those above the last customer to contact, those level, and the room for these.

    Controls are among them but take no room, so that both arms share one cut-off.
    """
    contactable = standing[allowed & ~is_control]
    if not (count := min(wanted, len(contactable))):
        return np.empty(0, np.intp), np.empty(0, np.intp), 0
    contactable.partition(-count)
    lowest = contactable[-count]
    del contactable
    above, tied = (
        np.flatnonzero(allowed & side(standing, lowest)) for side in (np.greater, np.equal)
    )
    return above, tied, count - int(np.count_nonzero(~is_control[above]))
