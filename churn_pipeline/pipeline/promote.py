"""Act on a verdict, or on a person's decision."""

import logging

from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.pipeline.champion import UnusableModelError, open_version, usable_version
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.evaluate import evaluate
from churn_pipeline.store.database import State
from churn_pipeline.store.registry import ModelStatus

log = logging.getLogger(__name__)


def apply_verdict(context: Context, version: str, run_id: str | None = None) -> ModelStatus:
    """Promote an evaluated challenger, refuse it, or leave it pending for a person."""
    state, record = context.store.state(), context.registry.get(version)
    if record.status != ModelStatus.PENDING:
        context.requests.close(version)
        return ModelStatus(record.status)
    if record.passed is None or record.judged_against != state.champion:
        evaluate(context, version)
        record = context.registry.get(version)

    if not record.passed:
        context.registry.update(version, status=ModelStatus.REFUSED)
        log.info("Champion: still %s, as %s was refused", state.champion or "none", version)
        if not _merely_weaker(context, version):
            message = f"Refused {version}, {record.reason}."
            context.alerts.add(Alert(AlertKind.CHALLENGER_REFUSED, message), run_id)
    elif context.settings.gate.approval or state.pinned:
        context.registry.retire_older_pending(version)
        why = "the champion is pinned" if state.pinned else "approval is required"
        message = f"{version}, {record.reason}. As {why}, it waits for `churn promote {version}`"
        log.info("Pending: %s", message)
        context.alerts.resolve(AlertKind.APPROVAL_NEEDED, except_subjects=[version])
        context.alerts.add(Alert(AlertKind.APPROVAL_NEEDED, f"Passed {message}.", version), run_id)
    else:
        _crown(context, version, state)
    context.requests.close(version)
    context.alerts.resolve(AlertKind.TRAINING_FAILED)
    return ModelStatus(context.registry.get(version).status)


def _merely_weaker(context: Context, version: str) -> bool:
    challenger = usable_version(context, version)
    return bool(challenger and challenger.card.verdict and challenger.card.verdict.merely_weaker)


def promote(context: Context, version: str, *, force: bool = False) -> None:
    """A person's promotion, which also ends a rollback's pin."""
    state, record = context.store.state(), context.registry.get(version)
    open_version(context, version)
    if not (record.passed or record.promoted_at or force):
        raise UsageError(
            f"{version} has not passed the gate: {record.reason}. "
            "To serve it all the same, add --force."
        )
    _crown(context, version, state)


def reject(context: Context, version: str) -> None:
    record = context.registry.get(version)
    if record.status == ModelStatus.PENDING:
        reason = f"{record.reason}; a person turned it down"
        context.registry.update(version, status=ModelStatus.REFUSED, passed=False, reason=reason)
        context.alerts.resolve(AlertKind.APPROVAL_NEEDED)  # only one version is ever pending
        log.info("Refused: %s, %s", version, reason)


def rollback(context: Context) -> None:
    """Go back to the champion before this one, and pin it."""
    state = context.store.state()
    earlier = context.registry.get(state.champion).replaced if state.champion else None
    if earlier is None:
        raise UsageError("There is no earlier champion to go back to. See `churn models`.")
    try:
        open_version(context, earlier)
    except UnusableModelError as error:
        raise UsageError(
            f"{error}. Choose a version from `churn models` to promote, or retrain."
        ) from None
    context.registry.crown(earlier, seen=state, rollback=True)
    context.requests.close(None)
    context.alerts.resolve(AlertKind.TRAINING_WAITING, AlertKind.TRAINING_FAILED)
    log.info(
        "Rolled back: from %s to %s, which stays champion until `churn release` or `churn promote`",
        *(state.champion, earlier),
    )


def release(context: Context) -> None:
    state = context.store.state()
    context.registry.release()
    log.info(
        "Released: %s",
        f"a better challenger may now replace {state.champion}"
        if state.pinned
        else "nothing, as no model was pinned",
    )
    for record in context.registry.all():
        if record.status == ModelStatus.PENDING and record.passed:
            apply_verdict(context, record.model_version)


def _crown(context: Context, version: str, seen: State) -> None:
    context.registry.crown(version, seen=seen)
    context.registry.retire_older_pending(version)
    context.alerts.resolve(
        AlertKind.CHALLENGER_REFUSED, AlertKind.APPROVAL_NEEDED, AlertKind.CHAMPION_UNUSABLE
    )
    log.info("Promoted: %s is the champion", version)
