"""Judge a challenger against the champion, both scored afresh on the same holdout."""

import logging

import numpy as np

from churn_pipeline.domain.errors import ChurnError, TransientError, safe_message
from churn_pipeline.domain.gate import Evidence, PromotionVerdict, judge
from churn_pipeline.domain.intervals import Estimate, wilson
from churn_pipeline.domain.schema import COMMON_ROWS
from churn_pipeline.domain.settings import Settings
from churn_pipeline.features.labelled_rows import LabelledRows
from churn_pipeline.features.segments import segments_of
from churn_pipeline.modeling.metrics import TARGET_RECALL, Scores, measure, recall_in_top
from churn_pipeline.modeling.performance import ListOutcome, Performance
from churn_pipeline.modeling.versions import Models, Version
from churn_pipeline.store.registry import ModelStatus

log = logging.getLogger(__name__)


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
    return verdict


def _judge(
    models: Models, version: str, champion_name: str | None
) -> tuple[PromotionVerdict, dict[str, Estimate]]:
    challenger = models.open(version)
    champion = models.usable(champion_name)
    card, data = challenger.card, challenger.card.data
    if models.labels is None:
        raise ChurnError("No stored snapshot can be read under today's settings.")
    holdout = models.labels.holdout([*challenger.specs, *(champion.specs if champion else ())])
    leavers, today = holdout.effective_leavers, models.labels.history.today

    def scored(version: Version) -> tuple[Scores, Estimate]:
        scores = version.model.predict(holdout.rows, today)
        found = recall_in_top(holdout.left, scores, card.list_share, holdout.weights)
        return scores, wilson(found * leavers, leavers)

    (scores, recall), cross_validated = scored(challenger), None
    if card.cross_validated_recall is not None:
        hits = card.cross_validated_recall * data.leavers + recall.value * leavers
        cross_validated = wilson(hits, data.leavers + leavers)
    evidence = Evidence(
        list_share=card.list_share,
        customers=holdout.customer_count,
        leavers=holdout.leaver_count,
        churn_rate=float(np.average(holdout.left, weights=holdout.weights)),
        challenger_recall=recall,
        champion_recall=scored(champion)[1] if champion else None,
        cross_validated_recall=cross_validated,
    )
    verdict = judge(evidence, models.settings.gate.min_recall)
    independent = leavers / holdout.left.sum() if leavers else 1
    metrics = {"recall": recall} | measure(holdout.left, scores, holdout.weights, independent)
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
