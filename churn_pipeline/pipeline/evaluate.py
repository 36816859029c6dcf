"""Judge a challenger against the champion, both scored afresh on the same holdout."""

import logging

import numpy as np

from churn_pipeline.domain.errors import ChurnError, TransientError, safe_message
from churn_pipeline.domain.gate import Evidence, PromotionVerdict, judge
from churn_pipeline.domain.intervals import Estimate, wilson
from churn_pipeline.domain.schema import COMMON_ROWS
from churn_pipeline.domain.settings import Settings
from churn_pipeline.features.events import can_leave
from churn_pipeline.features.labelled_rows import LabelledRows
from churn_pipeline.features.labels import Labels
from churn_pipeline.features.segments import segments_of
from churn_pipeline.modeling.metrics import (
    TARGET_RECALL,
    Scores,
    measure,
    recall_in_top,
    roc_auc_lead,
)
from churn_pipeline.modeling.model_store import Card
from churn_pipeline.modeling.performance import ListOutcome, Performance
from churn_pipeline.modeling.versions import Models, Version
from churn_pipeline.store.registry import ModelStatus

log = logging.getLogger(__name__)

_MANY_COPIES = 0.02


def evaluate_challenger(models: Models, version: str) -> PromotionVerdict:
    record = models.store.registry.get(version)
    if record.status != ModelStatus.PENDING:
        log.info("Unchanged: %s is already %s, with %s", version, record.status, record.reason)
        return PromotionVerdict(promote=bool(record.passed), reason=record.reason)
    log.debug("Evaluating %s", version)
    champion = models.store.tables.state().champion
    try:
        verdict, metrics = _judge(models, version, champion)
    except TransientError:
        raise
    except Exception as error:
        reason = f"it could not be evaluated. {safe_message(error)}"
        verdict, metrics = PromotionVerdict(promote=False, reason=reason), {}
    models.store.registry.update(
        version, passed=verdict.promote, reason=verdict.reason, judged_against=champion
    )
    log.info("%s: %s", "Passed" if verdict.promote else "Refused", verdict.reason)
    if metrics:
        log.info(
            "Holdout: precision at recall %s is %s, and ROC AUC %s",
            *(TARGET_RECALL, metrics["precision_at_recall_75"], metrics["roc_auc"]),
        )
        for rival in models.files.card(version).baselines:
            log.info(
                "Baseline: %s has ROC AUC %.3f, and recall %.3f",
                rival.name,
                rival.roc_auc,
                rival.recall,
            )
    return verdict


def _judge(
    models: Models, version: str, champion_name: str | None
) -> tuple[PromotionVerdict, dict[str, Estimate]]:
    challenger = models.open(version)
    champion = models.usable(champion_name)
    card, data = challenger.card, challenger.card.data
    if models.labels is None:
        raise ChurnError("No stored snapshot can be read under today's settings.")
    if verdict := _without_a_contest(models.labels, card, champion_name):
        models.files.write_card(card.model_copy(update={"verdict": verdict}))
        return verdict, {}
    holdout = models.labels.holdout([*challenger.specs, *(champion.specs if champion else ())])
    if champion and not champion.card.counts_copies_once and holdout.copied_share > _MANY_COPIES:
        champion = None  # it has learned the held-out customers by heart, under their other ids
    leavers, today = holdout.effective_leavers, models.labels.history.today

    def scored(version: Version) -> tuple[Scores, Estimate]:
        scores = version.model.predict(holdout.rows, today)
        found = recall_in_top(holdout.left, scores, card.list_share, holdout.weights)
        return scores, wilson(found * leavers, leavers)

    (scores, recall), cross_validated = scored(challenger), None
    if card.cross_validated_recall is not None:
        hits = card.cross_validated_recall * data.leavers + recall.value * leavers
        cross_validated = wilson(hits, data.leavers + leavers)
    theirs, their_recall = scored(champion) if champion else (None, None)
    lead = None
    if (
        champion
        and theirs is not None
        and leavers
        and card.definition.horizon
        and not champion.card.definition.horizon
    ):
        lead = roc_auc_lead(holdout.left, scores, theirs, holdout.weights, holdout.customers)
    evidence = Evidence(
        list_share=card.list_share,
        customers=holdout.customer_count,
        leavers=holdout.leaver_count,
        churn_rate=float(np.average(holdout.left, weights=holdout.weights)),
        challenger_recall=recall,
        champion_recall=their_recall,
        baselines=(*card.baselines,),
        first_honest_lead=lead,
        cross_validated_recall=cross_validated,
    )
    verdict = judge(evidence, models.settings.gate.min_recall)
    independent = leavers / holdout.left.sum() if leavers else 1
    metrics = {"recall": recall} | measure(holdout.left, scores, holdout.weights, independent)
    if not (able := can_leave(holdout.rows)).all():
        of_able = measure(holdout.left[able], scores[able], holdout.weights[able], independent)
        metrics |= {f"{name}_of_those_who_can_leave": figure for name, figure in of_able.items()}
    by_segment = _by_segment(models.settings, challenger, holdout, scores)
    results = {
        "by_segment": by_segment,
        "metrics": metrics,
        "evidence": evidence,
        "verdict": verdict,
    }
    models.files.write_card(card.model_copy(update=results))
    models.store.registry.update(
        version, recall=recall.value, recall_low=recall.low, recall_high=recall.high
    )
    return verdict, metrics


def _without_a_contest(labels: Labels, card: Card, champion: str | None) -> PromotionVerdict | None:
    """Return the verdict on a version that has learned nothing, and so needs no holdout."""
    if card.definition.rule_horizon:
        reason = (
            "a ranking by days idle, whose probabilities are rough and promise no precision. "
            f"A model takes over once history has matured, on {labels.expected_on()[0]} or later"
        )
        return PromotionVerdict(promote=True, reason=reason)
    if not (card.level and card.level.of_version):
        return None
    reason = f"{card.level.of_version}'s ranking, at the churn rate after {card.level.as_of}"
    if card.level.of_version == champion:
        return PromotionVerdict(promote=True, reason=reason)
    return PromotionVerdict(
        promote=False, merely_weaker=True, reason=f"{reason}; that is no longer the champion"
    )


def _by_segment(
    settings: Settings, version: Version, holdout: LabelledRows, scores: Scores
) -> list[Performance]:
    if not len(scores):
        return []
    card, weights = version.card, holdout.weights.astype(float)
    independent = holdout.effective_leavers / max(weights @ holdout.left, 1)
    cutoff = np.quantile(scores, 1 - card.list_share, weights=weights, method="inverted_cdf")
    outcome = ListOutcome(scores=scores, listed=scores > cutoff, left=holdout.left, weights=weights)
    return [
        Performance(
            run_id=card.data.snapshot_id,
            as_of=card.data.dated_to,
            measured_on=card.data.as_of,
            model_version=version.name,
            is_biased=False,
            decay=None,
            # A customer may be there on several dates.
            **figures | {"effective_leavers": figures["leavers"] * independent},
        )
        for figures in outcome.by_segment(segments_of(settings, holdout.rows))
        if figures["customers"] >= COMMON_ROWS  # a card tells of no one customer
    ]
