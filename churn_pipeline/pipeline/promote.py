"""Act on a verdict, or on a person's decision."""

import logging

from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.decisions import DecisionKind
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.modeling.versions import Models, UnusableModelError
from churn_pipeline.pipeline.evaluate import evaluate_challenger
from churn_pipeline.pipeline.notices import report_on_champion
from churn_pipeline.store.database import State
from churn_pipeline.store.decisions import PIPELINE
from churn_pipeline.store.registry import ModelStatus
from churn_pipeline.store.store import Store

log = logging.getLogger(__name__)


def apply_verdict(models: Models, version: str, run_id: str | None = None) -> ModelStatus:
    """Promote an evaluated challenger, refuse it, or leave it pending for a person."""
    store = models.store
    state, record = store.tables.state(), store.registry.get(version)
    if record.status != ModelStatus.PENDING:
        store.requests.close(version)
        return ModelStatus(record.status)
    if record.passed is None or record.judged_against != state.champion:
        evaluate_challenger(models, version)
        record = store.registry.get(version)

    if not record.passed:
        store.registry.update(version, status=ModelStatus.REFUSED)
        log.info("Champion: still %s, as %s was refused", state.champion or "none", version)
        if not _merely_weaker(models, version):
            message = f"Refused {version}, {record.reason}."
            store.alerts.add(Alert(AlertKind.CHALLENGER_REFUSED, message), run_id)
    elif models.settings.gate.approval or state.pinned:
        store.registry.retire_older_pending(version)
        why = "the champion is pinned" if state.pinned else "approval is required"
        message = f"{version}, {record.reason}. As {why}, it waits for `churn promote {version}`"
        log.info("Pending: %s", message)
        store.alerts.resolve(AlertKind.APPROVAL_NEEDED, except_subjects=[version])
        store.alerts.add(Alert(AlertKind.APPROVAL_NEEDED, f"Passed {message}.", version), run_id)
    else:
        _crown(store, version, state, DecisionKind.PROMOTED, PIPELINE)
        report_on_champion(store, models.usable(version), run_id)
    store.requests.close(version)
    store.alerts.resolve(AlertKind.TRAINING_FAILED)
    return ModelStatus(store.registry.get(version).status)


def _merely_weaker(models: Models, version: str) -> bool:
    challenger = models.usable(version)
    return bool(challenger and challenger.card.verdict and challenger.card.verdict.merely_weaker)


def promote(models: Models, version: str, *, force: bool = False) -> None:
    """Promote a version at a person's request, which also ends a rollback's pin."""
    store = models.store
    state, record = store.tables.state(), store.registry.get(version)
    models.open(version)
    if not (record.passed or record.promoted_at or force):
        raise UsageError(
            f"{version} has not passed the gate: {record.reason}. "
            "To serve it all the same, add --force."
        )
    _crown(
        store,
        version,
        state,
        DecisionKind.PROMOTED if models.fits(version) else DecisionKind.PREFERRED,
    )


def reject(store: Store, version: str) -> None:
    record = store.registry.get(version)
    if record.status == ModelStatus.PENDING:
        reason = f"{record.reason}; a person turned it down"
        store.registry.update(version, status=ModelStatus.REFUSED, passed=False, reason=reason)
        store.alerts.resolve(AlertKind.APPROVAL_NEEDED)  # only one version is ever pending
        store.decisions.add(store.decisions.new(DecisionKind.REJECTED, version))
        log.info("Refused: %s, %s", version, reason)


def rollback(models: Models, version: str | None = None) -> None:
    """Go back to a former champion, by default the one before this one, and pin it."""
    store = models.store
    state = store.tables.state()
    earlier = version or (store.registry.get(state.champion).replaced if state.champion else None)
    if earlier is None:
        raise UsageError("There is no earlier champion to go back to. See `churn models`.")
    if earlier == state.champion or not store.registry.get(earlier).promoted_at:
        raise UsageError(f"{earlier} is not a former champion. See `churn models`.")
    try:
        models.open(earlier)
    except UnusableModelError as error:
        raise UsageError(
            f"{error}. Choose a version from `churn models` to promote, or retrain."
        ) from None
    store.registry.crown(earlier, seen=state, how=DecisionKind.ROLLED_BACK)
    store.requests.close(None)
    store.alerts.resolve(AlertKind.TRAINING_WAITING, AlertKind.TRAINING_FAILED)
    log.info(
        "Rolled back: from %s to %s, which stays champion until `churn release` or `churn promote`",
        *(state.champion, earlier),
    )


def release(models: Models) -> None:
    store = models.store
    state = store.tables.state()
    store.registry.release()
    if state.pinned:
        store.decisions.add(store.decisions.new(DecisionKind.RELEASED, str(state.champion)))
    log.info(
        "Released: %s",
        f"a better challenger may now replace {state.champion}"
        if state.pinned
        else "nothing, as no model was pinned",
    )
    for record in store.registry.all():
        if record.status == ModelStatus.PENDING and record.passed:
            apply_verdict(models, record.model_version)


def _crown(
    store: Store, version: str, seen: State, how: DecisionKind, by: str | None = None
) -> None:
    store.registry.crown(version, seen=seen, how=how, by=by)
    store.registry.retire_older_pending(version)
    store.alerts.resolve(
        AlertKind.CHALLENGER_REFUSED, AlertKind.APPROVAL_NEEDED, AlertKind.CHAMPION_UNUSABLE
    )
    log.info("Promoted: %s is the champion", version)
