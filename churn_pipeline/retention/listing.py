"""Who goes on the at-risk list, and what the tiers mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.list_size import ListSize

HIGH_ODDS_RATIO = 3


@dataclass(frozen=True)
class Tiers:
    """Medium starts at the average churn rate, and high at three times its odds."""

    medium_from: float
    high_from: float

    @classmethod
    def around(cls, churn_rate: float) -> "Tiers":
        odds = HIGH_ODDS_RATIO * churn_rate / (1 - churn_rate)
        return cls(churn_rate, odds / (1 + odds))


def choose_at_risk(
    scores: pa.Table, size: ListSize, recall_cutoffs: Sequence[float], suppressed: pa.ChunkedArray
) -> np.ndarray:
    """The places in `scores` (customer_id, probability) of the listed customers, in rank order."""
    probability = scores["probability"].to_numpy()
    allowed = ~pc.is_in(scores["customer_id"], suppressed).to_numpy()
    if size.unit == "recall":
        cutoff = np.interp(size.amount, np.linspace(0, 1, len(recall_cutoffs)), recall_cutoffs)
        wanted = int(np.sum(allowed & (probability >= cutoff)))
    else:
        wanted = int(size.amount) if size.unit == "count" else round(size.amount * len(scores))
    count = min(max(wanted, 1), int(allowed.sum()))
    if not count:
        return np.empty(0, np.intp)
    lowest = np.partition(probability[allowed], -count)[-count]
    candidates = np.flatnonzero(allowed & (probability >= lowest))
    # Ties go by id, so the source's row order cannot change the list.
    order = pc.sort_indices(
        scores.take(candidates), [("probability", "descending"), ("customer_id", "ascending")]
    )
    return np.asarray(candidates[order.to_numpy()[:count]])
