"""The cycle cut into tasks, for a scheduler that runs each in a process of its own."""

import logging
from datetime import date
from typing import Any

from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.errors import UsageError, WaitingError
from churn_pipeline.pipeline import closing, promote, retraining
from churn_pipeline.pipeline.champion import usable_champion
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.drift import check_drift
from churn_pipeline.pipeline.evaluate import evaluate
from churn_pipeline.pipeline.extract import extract, start_run
from churn_pipeline.pipeline.performance import measure_performance
from churn_pipeline.pipeline.publish import publish
from churn_pipeline.pipeline.report import write_report
from churn_pipeline.pipeline.score import score, score_shard
from churn_pipeline.pipeline.serving import serving_model
from churn_pipeline.pipeline.train import record_training_failure, train_challenger
from churn_pipeline.pipeline.validate import screen_shard, validate
from churn_pipeline.store.registry import ModelStatus
from churn_pipeline.store.runs import RunStatus
from churn_pipeline.workflows.accept import accept, plan_acceptance

log = logging.getLogger(__name__)


def _extract(context: Context, origin: str, as_of: str | None, dry_run: bool) -> str:
    for earlier in context.runs.find(origin=origin, status=RunStatus.RUNNING):
        context.runs.end_unpublished(earlier.run_id, RunStatus.FAILED, "It was started again.")
    run_id = start_run(
        context, date.fromisoformat(as_of) if as_of else None, origin, dry_run=dry_run
    )
    extract(context, run_id)
    return run_id


def _drift(context: Context, run_id: str, retrain: bool) -> bool:
    is_wanted = check_drift(context, run_id, retrain=retrain)
    retraining.watch_queue(context)  # the training DAG cannot while it is paused
    return is_wanted


def _choose_model(context: Context, run_id: str) -> str | None:
    """None while a first champion is on its way, which is no cause for an alert."""
    if context.is_published(run_id):
        return context.runs.get(run_id).model_version
    has_champion = usable_champion(context) is not None
    try:
        if has_champion or not retraining.champion_is_coming(context):
            context.runs.reopen(run_id)
            return serving_model(context, context.runs.get(run_id)).name
        message = "there is no champion yet. A list follows as soon as one is promoted"
        log.info("Waiting: %s", message)
        context.runs.end_unpublished(run_id, RunStatus.BLOCKED, f"Waiting: {message}.")
    except WaitingError as waiting:
        log.info(str(waiting))
    closing.finish(context)
    return None


def _score(context: Context, run_id: str) -> bool:
    if version := _choose_model(context, run_id):
        score(context, run_id)
    return version is not None


def _publish(context: Context, run_id: str) -> bool:
    run = context.runs.get(run_id)
    is_ready = context.scores(run).files() and (run.dry_run or context.publisher.is_loaded(run))
    if not is_ready:  # shards leave the ranking to this task, and a failed run's rows are removed
        score(context, run_id)
    is_live = publish(context, run_id)
    closing.finish(context)
    return is_live


def _fail(context: Context, origin: str, failure: str, always_alert: bool) -> None:
    if always_alert and not context.runs.find(1, origin=origin):
        context.alerts.add(Alert.of_failure(failure, origin), None)
    closing.fail_running(context, origin, failure)
    closing.finish(context)


def _performance(context: Context) -> bool:
    """Says whether training is wanted."""
    snapshot = context.latest_validated()
    if snapshot is None:
        return False
    measure_performance(context, snapshot)
    context.alerts.resolve(AlertKind.PERFORMANCE_FAILED)
    write_report(context)
    latest = context.outcomes.overall()[-1:]
    log.info("Latest: %s", latest[0] if latest else "no list has reached its horizon yet")
    if not (latest and latest[0].decay):
        return False
    champion = usable_champion(context)
    decision = retraining.consider_retraining(context, snapshot, champion, forced=False)
    return retraining.act_on(context, decision)


def _performance_failed(context: Context, failure: str, **_: bool) -> None:
    message = f"Past lists could not be measured, so decay would go unseen. {failure}"
    context.alerts.add(Alert(AlertKind.PERFORMANCE_FAILED, message), None)


def _evaluate(context: Context, version: str) -> None:
    evaluate(context, version)


def _pending(context: Context) -> dict[str, str] | None:
    for model in context.registry.all():
        if model.status == ModelStatus.PENDING and model.passed:
            return {"version": model.model_version, "reason": model.reason}
    return None


def _decide(context: Context, version: str, approved: bool) -> bool:
    status = context.registry.get(version).status
    if status != ModelStatus.PENDING:
        log.info("Unchanged: %s is already %s", version, status)
    elif approved:
        promote.promote(context, version)
    else:
        promote.reject(context, version)
    return context.store.state().champion == version


def _operate(
    context: Context, action: str, version: str | None, force: bool, asked_at: float
) -> bool:
    """Says whether scoring should follow."""
    if action == "show":
        for model in context.registry.all():
            log.info("%s: %s, %s", model.model_version, model.status, model.reason)
        for alert in context.alerts.open():
            log.warning(alert.message)
        return False
    if _last_change(context, action) > asked_at:
        log.info("Unchanged: this was done already, or has been overtaken since it was asked for")
    elif action == "accept":
        plan = plan_acceptance(context)
        accept(context, plan)
        for finding in plan.findings:
            log.info("Changed: %s", finding)
    elif action == "rollback":
        promote.rollback(context)
    elif action == "release":
        promote.release(context)
    elif version:
        promote.promote(context, version.strip(), force=force)
    else:
        raise UsageError("Promoting needs a version, such as v3. The action `show` lists them.")
    return True


def _last_change(context: Context, action: str) -> float:
    """When the thing that `action` acts on last changed."""
    if action == "accept":
        read = [run.started_at.timestamp() for run in context.runs.extracts(1)]
        return float(max([context.suites.main()["meta"].get("counted_at", 0), *read]))
    promotions = [model.promoted_at for model in context.registry.all() if model.promoted_at]
    return max(promotions).timestamp() if promotions else 0


TASKS: dict[str, Any] = {
    "extract": _extract,
    "screen_shard": screen_shard,
    "validate": validate,
    "drift": _drift,
    "choose_model": _choose_model,
    "score_shard": score_shard,
    "score": _score,
    "publish": _publish,
    "fail": _fail,
    "performance": _performance,
    "performance_failed": _performance_failed,
    "plan": retraining.plan_training,
    "watch_queue": retraining.watch_queue,
    "train": train_challenger,
    "evaluate": _evaluate,
    "promote": promote.apply_verdict,
    "pending": _pending,
    "decide": _decide,
    "training_failed": lambda context, failure, **_: record_training_failure(context, failure),
    "operate": _operate,
}
