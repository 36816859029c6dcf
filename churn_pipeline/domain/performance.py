"""How a past list turned out."""

from dataclasses import dataclass
from datetime import date
from math import sqrt

EVERYONE = "all"
RISK_TENTH = "risk tenth"
WATCHED_SHARE = 0.2
_CLEAR = 3.5  # standard errors: the test is repeated every month, and must not cry wolf
_MATERIAL = 0.1


@dataclass(frozen=True, kw_only=True)
class Performance:
    """Of one list, among all customers or in one segment. Counts are weighted."""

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


def decay(expected: float, realised: float, leavers: float) -> str | None:
    """Judge recall in the top share by score, which the list's rules and size cannot disturb."""
    error = sqrt(expected * (1 - expected) / max(leavers, 1e-9))
    if expected - realised <= max(_CLEAR * error, _MATERIAL * expected):
        return None
    return (
        f"the top {WATCHED_SHARE:.0%} held {realised:.0%} of the leavers, "
        f"where the scores promised {expected:.0%}"
    )
