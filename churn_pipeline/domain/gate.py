"""The rule that decides whether a challenger may replace the champion."""

from dataclasses import dataclass

from churn_pipeline.domain.intervals import Estimate

_WEAKER = "it catches fewer leavers than the champion"


@dataclass(frozen=True, kw_only=True)
class Evidence:
    list_share: float
    customers: int
    leavers: int
    churn_rate: float
    challenger_recall: Estimate
    champion_recall: Estimate | None  # None when there is no usable champion
    cross_validated_recall: Estimate | None  # only where held-out leavers are few


@dataclass(frozen=True, kw_only=True)
class PromotionVerdict:
    promote: bool
    reason: str
    merely_weaker: bool = False  # sound, but no better than the champion: nothing to worry about


def judge(evidence: Evidence, min_recall: float | None) -> PromotionVerdict:
    recall, champion = evidence.challenger_recall, evidence.champion_recall
    measured = f"recall {recall}"
    if champion:
        measured += f" against the champion's {champion}"
    measured += (
        f" in the top {evidence.list_share:.0%} of {evidence.customers:,} held-out customers"
    )
    if evidence.cross_validated_recall:
        measured += f", and {evidence.cross_validated_recall} cross-validated"
    objection = _objection(evidence, min_recall)
    return PromotionVerdict(
        promote=objection is None,
        merely_weaker=objection == _WEAKER,
        reason=f"{measured}; {objection}" if objection else measured,
    )


def _objection(evidence: Evidence, min_recall: float | None) -> str | None:
    # Each test is written so that a NaN fails it.
    recall = evidence.challenger_recall
    if not (evidence.cross_validated_recall or recall).low > evidence.list_share:
        return f"not clearly above chance ({evidence.list_share:.2f})"
    if evidence.champion_recall and not recall.value >= evidence.champion_recall.value:
        return _WEAKER
    if min_recall is None or recall.value >= min_recall:
        return None
    ceiling = evidence.list_share / max(evidence.churn_rate, 1e-9)
    if min_recall > ceiling:
        return (
            f"min_recall {min_recall} is out of reach, as a list this short holds at most "
            f"{ceiling:.0%} of the leavers: lower gate.min_recall or raise list.size"
        )
    return f"below min_recall {min_recall}"
