"""The rule that decides whether a challenger may replace the champion."""

from dataclasses import dataclass

from churn_pipeline.domain.intervals import Estimate

_WEAKER = "it catches fewer leavers than the champion"


_CLEARLY = 0.01  # in ROC AUC: a smaller gap, however sure, is no reason to keep an older model


@dataclass(frozen=True, kw_only=True)
class Rival:
    """Another way to rank the same held-out customers."""

    name: str
    roc_auc: float
    recall: float
    lead: Estimate  # the challenger's ROC AUC, less this one's

    @property
    def is_clearly_better(self) -> bool:
        return self.lead.high < 0 and self.lead.value < -_CLEARLY

    def __str__(self) -> str:
        return (
            f"{self.name} (ROC AUC {self.roc_auc:.3f} against {self.roc_auc + self.lead.value:.3f})"
        )


@dataclass(frozen=True, kw_only=True)
class Evidence:
    list_share: float
    customers: int
    leavers: int
    churn_rate: float
    challenger_recall: Estimate
    champion_recall: Estimate | None  # None when there is no usable champion
    cross_validated_recall: Estimate | None  # only where held-out leavers are few
    baselines: tuple[Rival, ...] = ()
    # Set if the challenger learned from history, and the champion from leavers' present state.
    first_honest_lead: Estimate | None = None

    @property
    def better_baseline(self) -> Rival | None:
        return next((rival for rival in self.baselines if rival.is_clearly_better), None)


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
    if evidence.first_honest_lead and not objection:
        measured += "; it is the first to learn from history, and is not clearly worse"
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
    if evidence.champion_recall and (rival := evidence.better_baseline):
        return f"clearly worse than {rival}"
    if lead := evidence.first_honest_lead:
        if not (lead.high >= 0 or lead.value >= -_CLEARLY):
            return _WEAKER
    elif evidence.champion_recall and not recall.value >= evidence.champion_recall.value:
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
