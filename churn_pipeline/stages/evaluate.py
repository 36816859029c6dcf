"""Judge a challenger against the champion, both scored afresh on the same holdout."""

import logging

import numpy as np

from churn_pipeline.domain.errors import TransientError, safe_message
from churn_pipeline.domain.gate import Estimate, Evidence, PromotionVerdict, judge
from churn_pipeline.modeling.metrics import TARGET_RECALL, Scores, measure, recall_in_top, wilson
from churn_pipeline.stages.champion import Version, open_version, usable_version
from churn_pipeline.stages.context import Context
from churn_pipeline.stages.labelled import holdout_rows
from churn_pipeline.storage.registry import ModelStatus

log = logging.getLogger(__name__)


def evaluate(context: Context, version: str) -> PromotionVerdict:
    record = context.registry.get(version)
    if record.status != ModelStatus.PENDING:
        log.info("Unchanged: %s is already %s, with %s", version, record.status, record.reason)
        return PromotionVerdict(promote=bool(record.passed), reason=record.reason)
    log.debug("Evaluating %s", version)
    champion = context.store.state().champion
    try:
        verdict, metrics = _judge(context, version, champion)
    except TransientError:
        raise
    except Exception as error:
        reason = f"it could not be evaluated. {safe_message(error)}"
        verdict, metrics = PromotionVerdict(promote=False, reason=reason), {}
    context.registry.update(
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
    context: Context, version: str, champion_name: str | None
) -> tuple[PromotionVerdict, dict[str, Estimate]]:
    challenger = open_version(context, version)
    champion = usable_version(context, champion_name)
    card, data = challenger.card, challenger.card.data
    features = [*challenger.features, *(champion.features if champion else ())]
    holdout = holdout_rows(context, context.snapshot(data.snapshot_id), features)
    leavers = holdout.effective_leavers

    def scored(version: Version) -> tuple[Scores, Estimate]:
        scores = version.model.predict(holdout.rows, data.as_of)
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
    verdict = judge(evidence, context.settings.gate.min_recall)
    independent = leavers / holdout.left.sum() if leavers else 1
    metrics = {"recall": recall} | measure(holdout.left, scores, holdout.weights, independent)
    results = {"metrics": metrics, "evidence": evidence, "verdict": verdict}
    context.models.write_card(card.model_copy(update=results))
    context.registry.update(
        version, recall=recall.value, recall_low=recall.low, recall_high=recall.high
    )
    return verdict, metrics
