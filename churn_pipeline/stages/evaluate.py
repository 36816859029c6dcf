"""Judge a challenger against the champion, both scored afresh on the same holdout."""

import logging

from churn_pipeline.domain.errors import TransientError, safe_message
from churn_pipeline.domain.gate import Estimate, Evidence, PromotionVerdict, judge
from churn_pipeline.ingest.labels import split_holdout
from churn_pipeline.modeling.metrics import TARGET_RECALL, measure, recall_in_top, wilson
from churn_pipeline.stages.champion import open_version, usable_version
from churn_pipeline.stages.context import Context
from churn_pipeline.storage.registry import ModelStatus

log = logging.getLogger(__name__)


def evaluate(context: Context, version: str) -> PromotionVerdict:
    record = context.registry.get(version)
    if record.status != ModelStatus.PENDING:
        return PromotionVerdict(promote=bool(record.passed), reason=record.reason)
    log.debug("Evaluating %s", version)
    champion = context.store.state().champion
    try:
        verdict = _judge(context, version, champion)
    except TransientError:
        raise
    except Exception as error:
        reason = f"it could not be evaluated. {safe_message(error)}"
        verdict = PromotionVerdict(promote=False, reason=reason)
    context.registry.update(
        version, passed=verdict.promote, reason=verdict.reason, judged_against=champion
    )
    return verdict


def _judge(context: Context, version: str, champion_name: str | None) -> PromotionVerdict:
    challenger = open_version(context, version)
    champion = usable_version(context, champion_name)
    card, data = challenger.card, challenger.card.data
    _, holdout = split_holdout(context.snapshot(data.snapshot_id))
    scores = challenger.model.predict(holdout.rows, data.as_of)
    recall = recall_in_top(holdout.left, scores, card.list_share)

    champion_recall = cross_validated = None
    if champion:
        champion_scores = champion.model.predict(holdout.rows, data.as_of)
        champion_recall = recall_in_top(holdout.left, champion_scores, card.list_share)
    if card.cross_validated_hits is not None:
        hits = card.cross_validated_hits + recall.value * data.held_out_leavers
        cross_validated = wilson(hits, data.leavers + data.held_out_leavers)
    evidence = Evidence(
        list_share=card.list_share,
        customers=data.held_out_rows,
        leavers=data.held_out_leavers,
        challenger_recall=recall,
        champion_recall=champion_recall,
        cross_validated_recall=cross_validated,
    )
    verdict = judge(evidence, context.settings.gate.min_recall)
    metrics = {"recall": recall} | measure(holdout.left, scores)
    results = {"metrics": metrics, "evidence": evidence, "verdict": verdict}
    context.models.write_card(card.model_copy(update=results))
    context.registry.update(
        version, recall=recall.value, recall_low=recall.low, recall_high=recall.high
    )
    _report(verdict, metrics)
    return verdict


def _report(verdict: PromotionVerdict, metrics: dict[str, Estimate]) -> None:
    log.info(
        "Evaluated: %s; holdout ROC AUC %s, precision at recall %s %s",
        "passes the gate" if verdict.promote else "fails the gate",
        *(metrics["roc_auc"], TARGET_RECALL, f"is {metrics['precision_at_recall_75']}"),
    )
