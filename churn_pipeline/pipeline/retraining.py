"""Deciding whether to train, and keeping watch on the requests that follow."""

import logging
from collections.abc import Callable
from datetime import timedelta

from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.retraining import (
    Change,
    LastAttempt,
    RetrainingDecision,
    Situation,
    decide,
)
from churn_pipeline.history.fingerprints import share_changed, sketch_labelled
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.pipeline.champion import Version, usable_champion, usable_version
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.history import timeline_of, why_waiting
from churn_pipeline.store.database import now
from churn_pipeline.store.registry import ModelStatus

log = logging.getLogger(__name__)


def consider_retraining(
    context: Context,
    snapshot: Snapshot,
    champion: Version | None,
    *,
    forced: bool,
    scheduled: bool = False,
    drift_since: Callable[[Version], tuple[str, ...]] = lambda _: (),
) -> RetrainingDecision:
    state = context.store.state()
    if champion is None and (why := why_waiting(context, snapshot)):
        return RetrainingDecision(None, why)
    attempts = (
        champion if champion and name == champion.name else usable_version(context, name)
        for name in (record.model_version for record in context.registry.all())
    )
    last = next(filter(None, attempts), None)
    if last and state.champion and not champion and not _tried_without_champion(context, last):
        last = None  # what came before the champion was lost must not hold up its successor
    situation = Situation(
        as_of=snapshot.manifest.as_of,
        forced=forced,
        scheduled=scheduled,
        has_champion=champion is not None,
        pinned=state.pinned,
        # Since the last attempt: if that saw the drift and did not win, another would not either.
        drifted=drift_since(last) if last else (),
        decayed=any(
            found.decay and last and found.measured_on > last.card.data.as_of
            for found in context.outcomes.overall()[-1:]
        ),
        last_attempt=_last_attempt(context, last, snapshot) if last else None,
    )
    return decide(situation, context.settings.training)


def act_on(context: Context, decision: RetrainingDecision, *, dry_run: bool = False) -> bool:
    """Record the request, if there is one. Says whether any is open."""
    if decision.trigger and not dry_run:
        context.requests.add(decision.trigger, decision.reason)
    requests = [] if dry_run else context.requests.open()
    if decision.trigger or requests:
        log.info("Training: due, as %s", requests[-1].reason if requests else decision.reason)
    else:
        log.info("Training: none; %s", decision.reason)
    return bool(requests)


def plan_training(context: Context, *, forced: bool, scheduled: bool) -> bool:
    """For a training that starts apart from any run. Says whether there is work to do."""
    snapshot = context.latest_validated()
    if snapshot is None:
        log.info("Training: none, as no snapshot has been validated yet. Scoring makes one")
        return False
    decision = RetrainingDecision(None, "every request has been answered")
    if forced or (scheduled and not context.requests.open()):
        champion = usable_champion(context)
        decision = consider_retraining(context, snapshot, champion, forced=forced, scheduled=True)
    return act_on(context, decision)


def watch_queue(context: Context) -> bool:
    """Alert if a request has waited too long. Says whether one is waiting, and not yet overdue."""
    waiting = [request for request in context.requests.open() if request.started_at is None]
    options = context.settings.airflow
    if not waiting:
        return False
    waited = now() - waiting[0].requested_at
    if waited < timedelta(minutes=options.training_wait_minutes):
        return True
    message = (
        f"Training has been waiting for {waited.total_seconds() / 60:.0f} minutes. Check that the "
        "training DAG is unpaused, and that a worker serves the "
        f"{options.training_queue or 'default'} queue. Any champion goes on scoring."
    )
    log.warning(message)
    context.alerts.add(Alert(AlertKind.TRAINING_WAITING, message), None)
    return False


def champion_is_coming(context: Context) -> bool:
    """Whether training or approval is under way, with nothing known to be wrong."""
    stuck = {AlertKind.TRAINING_FAILED, AlertKind.TRAINING_WAITING}
    if any(alert.kind in stuck for alert in context.alerts.open()):
        return False
    is_pending = any(model.status == ModelStatus.PENDING for model in context.registry.all())
    return is_pending or bool(context.requests.open())


def _last_attempt(context: Context, last: Version, snapshot: Snapshot) -> LastAttempt:
    settings, card = context.settings, last.card

    definition = context.definition()

    def measure_change() -> Change:
        if definition.horizon:  # then rows are added a date at a time
            matured = timeline_of(context, snapshot).matured()
            return Change(rows=float(bool(matured) and matured[-1] != card.data.dated_to), labels=0)
        today = sketch_labelled(snapshot, settings.columns.features)
        then = last.reference.sketches
        return Change(**{name: share_changed(then[name], today[name]) for name in today})

    recipe = settings.recipe.model_dump(mode="json")
    same_model = (card.definition, card.recipe) == (definition, recipe)
    same_gate = (card.min_recall, card.list_size) == (
        settings.gate.min_recall,
        settings.at_risk.size,
    )
    was_refused = card.verdict is not None and not card.verdict.promote
    return LastAttempt(
        as_of=card.data.as_of,
        same_settings=same_model and (same_gate or not was_refused),
        predates_history=bool(definition.horizon and not card.definition.horizon),
        measure_change=measure_change,
    )


def _tried_without_champion(context: Context, attempt: Version) -> bool:
    evidence = attempt.card.evidence
    was_promoted = context.registry.get(attempt.name).promoted_at is not None
    return not was_promoted and (evidence is None or evidence.champion_recall is None)
