"""A list against who really left, overall and by segment."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from churn_pipeline.domain.performance import EVERYONE, RISK_TENTH, WATCHED_SHARE, decay
from churn_pipeline.modeling.metrics import (
    Counts,
    Labels,
    Scores,
    counts_by_score,
    recall_at_share,
    roc_auc,
)

Segments = dict[str, tuple[list[str], NDArray[np.intp]]]  # for each column: names, and each row's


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
        leavers, stayers = counts_by_score(self.left, self.scores, self.weights)
        if not leavers.sum():
            return None
        promised = (leavers + stayers) * np.unique(self.scores)[::-1]
        expected = recall_at_share(promised, leavers + stayers - promised, WATCHED_SHARE)
        realised = recall_at_share(leavers, stayers, WATCHED_SHARE)
        effective = self.figures()["effective_leavers"]
        return decay(float(expected), float(realised), float(effective))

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
