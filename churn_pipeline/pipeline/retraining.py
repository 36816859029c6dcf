"""Deciding whether to train, and keeping watch on the requests that follow."""

import logging
from collections.abc import Callable
from datetime import timedelta

from churn_pipeline.campaign.realised import realised
from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.retraining import (
    Change,
    LastAttempt,
    RetrainingDecision,
    Situation,
    decide,
)
from churn_pipeline.domain.settings import Airflow
from churn_pipeline.features.labels import Labels
from churn_pipeline.history.fingerprints import share_changed, sketch_labelled
from churn_pipeline.modeling.versions import Models, Version
from churn_pipeline.pipeline.levels import is_recalibration_due
from churn_pipeline.store.database import now
from churn_pipeline.store.requests import TrainingRequests
from churn_pipeline.store.store import Store

log = logging.getLogger(__name__)


def consider_retraining(
    models: Models,
    labels: Labels,
    *,
    forced: bool = False,
    scheduled: bool = False,
    drift_since: Callable[[Version], tuple[str, ...]] = lambda _: (),
) -> RetrainingDecision:
    store, has_champion = models.store, models.champion() is not None
    if why := labels.why_waiting():
        return RetrainingDecision(None, why)
    state, names = store.tables.state(), [record.model_version for record in store.registry.all()]
    # An attempt under today's settings counts before any that was made under others since.
    last = next(filter(None, map(models.usable, filter(models.fits, names))), None)
    last = last or next(filter(None, map(models.usable, names)), None)
    if last and state.champion and not has_champion and not _tried_without_champion(store, last):
        last = None  # what came before the champion was lost must not hold up its successor
    situation = Situation(
        as_of=labels.history.snapshot.manifest.as_of,
        forced=forced,
        scheduled=scheduled,
        has_champion=has_champion,
        pinned=state.pinned,
        # Since the last attempt: if that saw the drift and did not win, another would not either.
        drifted=drift_since(last) if last else (),
        decayed=any(
            found.decay and last and found.measured_on > last.card.data.as_of
            for found in realised(store.tables)[-1:]
        ),
        miscalibrated=is_recalibration_due(models),
        has_only_a_rule=bool(labels.idle_since),
        last_attempt=_last_attempt(last, labels, fits=bool(models.fits(last.name)))
        if last
        else None,
    )
    return decide(situation, models.settings.training)


def act_on(requests: TrainingRequests, decision: RetrainingDecision) -> bool:
    """Record the request, if there is one, and return whether any is open."""
    if decision.trigger:
        requests.add(decision.trigger, decision.reason)
    if waiting := requests.open():
        log.info("Training: due, as %s", waiting[-1].reason)
    else:
        log.info("Training: none; %s", decision.reason)
    return bool(waiting)


def plan_training(models: Models | None, *, forced: bool, scheduled: bool) -> bool:
    """Return whether a training that starts apart from any run has work to do."""
    if not (models and models.labels):
        log.info("Training: none, as no snapshot has been validated yet. Scoring makes one")
        return False
    requests = models.store.requests
    decision = RetrainingDecision(None, "every request has been answered")
    if forced or (scheduled and not requests.open()):
        decision = consider_retraining(models, models.labels, forced=forced, scheduled=True)
    return act_on(requests, decision)


def watch_queue(store: Store, options: Airflow) -> bool:
    """Alert if a request has waited too long. Return whether one waits, and is not yet overdue."""
    waiting = [request for request in store.requests.open() if request.started_at is None]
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
    store.alerts.add(Alert(AlertKind.TRAINING_WAITING, message), None)
    return False


def _last_attempt(last: Version, labels: Labels, *, fits: bool) -> LastAttempt:
    settings, card = labels.settings, last.card

    def measure_change() -> Change:
        if labels.from_history:  # then rows are added a date at a time
            return Change(rows=float(labels.history.matured()[-1] != card.data.dated_to), labels=0)
        today = sketch_labelled(labels.history.snapshot, settings.columns.features)
        then = last.reference.sketches
        return Change(**{name: share_changed(then[name], today[name]) for name in today})

    same_gate = (card.min_recall, card.list_size) == (
        settings.gate.min_recall,
        settings.at_risk.size,
    )
    was_refused = card.verdict is not None and not card.verdict.promote
    return LastAttempt(
        as_of=card.data.as_of,
        same_settings=fits and (same_gate or not was_refused),
        predates_history=labels.from_history and not card.definition.horizon,
        measure_change=measure_change,
    )


def _tried_without_champion(store: Store, attempt: Version) -> bool:
    evidence = attempt.card.evidence
    was_promoted = store.registry.get(attempt.name).promoted_at is not None
    return not was_promoted and (evidence is None or evidence.champion_recall is None)
