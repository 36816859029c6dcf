"""A list against who really left, overall and by segment."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from math import sqrt
from typing import Any

import numpy as np

from churn_pipeline.features.segments import Segments
from churn_pipeline.modeling.metrics import (
    Counts,
    Labels,
    Scores,
    counts_by_score,
    recall_at_share,
    roc_auc,
)

EVERYONE = "all"
RISK_TENTH = "risk tenth"
WATCHED_SHARE = 0.2
_CLEAR = 3.5  # standard errors: the test is repeated every month, and must not cry wolf
_MATERIAL = 0.1


@dataclass(frozen=True, kw_only=True)
class Performance:
    """How one list did, among all customers or in one segment. Counts are weighted."""

    run_id: str
    as_of: date
    measured_on: date
    model_version: str
    segment_by: str
    segment: str
    customers: float
    leavers: float
    effective_leavers: float  # as many unweighted ones would tell as much
    listed: float
    recall: float | None
    precision: float | None
    lift: float | None
    predicted_rate: float
    actual_rate: float
    roc_auc: float | None
    is_biased: bool  # customers were contacted, and no control group stands in for them
    decay: str | None

    def __str__(self) -> str:
        if self.lift is None:
            return f"after the list of {self.as_of}, {self.leavers:,.0f} customers left"
        return (
            f"the list of {self.as_of} held {self.recall:.0%} of {self.leavers:,.0f} leavers, with "
            f"precision {self.precision:.0%} and lift {self.lift:.1f}"
            + (" (biased by contacts, as there is no control group)" if self.is_biased else "")
            + (
                f" (a rough estimate: controls stand in for those listed, so it is as sure as "
                f"{self.effective_leavers:,.0f} leavers would be)"
                if self.effective_leavers < 0.95 * self.leavers
                else ""
            )
        )


@dataclass(frozen=True, kw_only=True)
class ListOutcome:
    """An entry for each scored customer."""

    scores: Scores
    listed: Labels
    left: Labels
    weights: Counts

    def figures(self, members: Labels | slice = slice(None)) -> dict[str, Any]:
        weights, left, listed = self.weights[members], self.left[members], self.listed[members]
        customers, leavers, chosen = weights.sum(), weights @ left, weights @ listed
        caught, counts = (
            weights @ (left & listed),
            counts_by_score(left, self.scores[members], weights),
        )
        found = {
            "customers": customers,
            "leavers": leavers,
            "effective_leavers": leavers**2 / (weights**2 @ left) if leavers else 0,
            "listed": chosen,
            "recall": caught / leavers if leavers else None,
            "precision": caught / chosen if chosen else None,
            "lift": caught / chosen / (leavers / customers) if chosen and leavers else None,
            "predicted_rate": weights @ self.scores[members] / customers,
            "actual_rate": leavers / customers,
            "roc_auc": roc_auc(*counts) if 0 < leavers < customers else None,
        }
        return {name: None if value is None else float(value) for name, value in found.items()}

    def decay(self) -> str | None:
        """Judge recall in the top share by score, which the list's rules cannot disturb."""
        leavers, stayers = counts_by_score(self.left, self.scores, self.weights)
        if not leavers.sum():
            return None
        promised = (leavers + stayers) * np.unique(self.scores)[::-1]
        expected = float(recall_at_share(promised, leavers + stayers - promised, WATCHED_SHARE))
        realised = float(recall_at_share(leavers, stayers, WATCHED_SHARE))
        error = sqrt(expected * (1 - expected) / max(self.figures()["effective_leavers"], 1e-9))
        if expected - realised <= max(_CLEAR * error, _MATERIAL * expected):
            return None
        return (
            f"the top {WATCHED_SHARE:.0%} held {realised:.0%} of the leavers, "
            f"where the scores promised {expected:.0%}"
        )

    def by_segment(self, segments: Segments) -> Iterator[dict[str, Any]]:
        tenths = np.empty(len(self.scores), np.intp)
        tenths[np.argsort(-self.scores, kind="stable")] = np.arange(len(tenths)) * 10 // len(tenths)
        everyone = [EVERYONE], np.zeros(len(tenths), np.intp)
        by_risk = [str(tenth) for tenth in range(1, 11)], tenths
        for column, (names, codes) in [
            (EVERYONE, everyone),
            (RISK_TENTH, by_risk),
            *segments.items(),
        ]:
            for code, name in enumerate(names):
                if (members := (codes == code) & (self.weights > 0)).any():
                    yield {"segment_by": column, "segment": name} | self.figures(members)
