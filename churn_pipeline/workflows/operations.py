"""What a person can do from Airflow: the operations form, and the answer to an approval."""

import logging
from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Any

from pydantic import BaseModel, Field

from churn_pipeline.domain.decisions import DecisionKind
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.finding import Finding
from churn_pipeline.pipeline import promote
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.store.registry import ModelStatus
from churn_pipeline.workflows.accept import accept, plan_acceptance
from churn_pipeline.workflows.claim import claim, effects_of_claim
from churn_pipeline.workflows.retract import plan_retraction, retract
from churn_pipeline.workflows.wiring import Opener

log = logging.getLogger(__name__)

_FIELDS = {  # that each action takes
    "rollback": {"version"},
    "promote": {"version", "force"},
    "retract": {"first", "last"},
    "unretract": {"first", "last"},
}
_TITLES = {"version": "Version", "force": "Force", "first": "From", "last": "To"}
_DONE, _PREVIEW = "done", "a preview of accept"
_NEED_CONFIRMING = {"accept", "retract", "unretract", "claim"}


class Operation(BaseModel):
    action: str
    version: str | None
    force: bool
    first: date | None = Field(alias="from")
    last: date | None = Field(alias="to")
    confirm: bool
    origin: str


def pending(workspace: Workspace) -> dict[str, str] | None:
    model = workspace.store.registry.awaiting_approval()
    return {"version": model.model_version, "reason": model.reason} if model else None


def decide(workspace: Workspace, version: str, approved: bool) -> bool:
    """Return whether the version is now the champion."""
    workspace.publishers.require_us()
    status = workspace.store.registry.get(version).status
    if status == (ModelStatus.CHAMPION if approved else ModelStatus.REFUSED):
        log.info("Unchanged: %s is already %s", version, status)
    elif status != ModelStatus.PENDING:
        raise UsageError(
            f"{version} no longer waited, so the answer changed nothing: it is {status}. "
            "If a newer model waits, its question follows."
        )
    elif approved:
        promote.promote(workspace.models(), version)
    else:
        promote.reject(workspace.store, version)
    return workspace.store.tables.state().champion == version


def operate(opener: Opener, request: dict[str, Any]) -> bool | None:
    """Return whether scoring should follow, or None after a mere preview."""
    asked = Operation.model_validate(request)
    taken = _FIELDS.get(asked.action, set())
    if idle := [
        title for name, title in _TITLES.items() if getattr(asked, name) and name not in taken
    ]:
        raise UsageError(
            f"{asked.action} does not take {' or '.join(idle)}, so nothing was done. "
            "Clear that, or choose another action."
        )
    if asked.action == "claim":
        for effect in effects_of_claim(opener):
            log.info("Effect: %s", effect)
        if not asked.confirm:
            return None
    with opener(is_claiming=asked.action == "claim") as workspace:
        if asked.action == "show":
            _show(workspace)
            return False
        if asked.action != "claim":
            workspace.publishers.require_us()
        is_preview = asked.action in _NEED_CONFIRMING and not asked.confirm
        if not is_preview and _is_done(workspace, asked):
            log.info("Unchanged: this was done already")
            return True
        work = partial(claim, opener) if asked.action == "claim" else _preview(workspace, asked)
        if is_preview:
            return None
        work()
        _note(workspace, asked.origin, _DONE)
    return True


def _note(workspace: Workspace, subject: str, detail: str) -> None:
    decisions = workspace.store.decisions
    decisions.add(decisions.new(DecisionKind.OPERATED, subject, detail))


def _show(workspace: Workspace) -> None:
    for model in workspace.store.registry.all():
        log.info("%s: %s, %s", model.model_version, model.status, model.reason)
    for alert in workspace.store.alerts.open():
        log.warning(alert.message)


def _is_done(workspace: Workspace, asked: Operation) -> bool:
    """Whether this very run did its work before. Raise if it may have, or has been overtaken."""
    decisions = workspace.store.decisions.ledger().decisions
    own = [
        made
        for made in decisions
        if (made.kind, made.subject) == (DecisionKind.OPERATED, asked.origin)
    ]
    if not own:
        _note(workspace, asked.origin, "begun")
    elif own[-1].detail != _DONE and own[-1] is not decisions[-1]:
        raise UsageError(
            "Something has been decided since this run first tried, so it did nothing. Look with "
            "the action `show`, and trigger a new run."
        )
    return bool(own) and own[-1].detail == _DONE


def _require_as_previewed(workspace: Workspace, asked: Operation, findings: list[Finding]) -> None:
    """Keep a fault that a later run has met from being accepted in place of the one seen."""
    rules = "; ".join(sorted({f"{finding.subject}: {finding.rule}" for finding in findings}))
    decided = workspace.store.decisions.ledger().of(DecisionKind.OPERATED, DecisionKind.ACCEPTED)
    last = next(
        (d for d in reversed(decided) if d.subject == _PREVIEW or d.kind == DecisionKind.ACCEPTED),
        None,
    )
    if not asked.confirm:
        _note(workspace, _PREVIEW, rules)
    elif last and last.subject == _PREVIEW and last.detail != rules:
        raise UsageError(
            "The last run's data has other faults than the preview showed, so nothing was done. "
            "Preview again, without Confirm."
        )


def _preview(workspace: Workspace, asked: Operation) -> Callable[[], None]:
    """Log what an action would do, and return a function that does it."""
    version, champion = (asked.version or "").strip(), workspace.store.tables.state().champion
    work: Callable[[], None]
    if asked.action == "accept":
        acceptance = plan_acceptance(workspace)
        _require_as_previewed(workspace, asked, acceptance.findings)
        effects = [*(f"takes as normal: {f}" for f in acceptance.findings), *acceptance.effects]
        effects += [f"rewrites the check: {rule}" for rule, _, _ in acceptance.limits]
        work = partial(accept, workspace, acceptance)
    elif asked.action in {"retract", "unretract"}:
        plan = plan_retraction(workspace, asked.first, asked.last, undo=asked.action != "retract")
        effects, work = plan.effects, partial(retract, workspace, plan)
    elif asked.action == "rollback":
        effects = [f"{version or 'the champion before it'} replaces {champion}, and is pinned"]
        work = partial(promote.rollback, workspace.models(), version or None)
    elif asked.action == "release":
        effects, work = (
            [f"{champion} is no longer pinned"],
            partial(promote.release, workspace.models()),
        )
    elif version:
        effects = [f"{version} replaces {champion}"]
        work = partial(promote.promote, workspace.models(), version, force=asked.force)
    else:
        raise UsageError("Promoting needs a Version, such as v3. The action `show` lists them.")
    for effect in effects:
        log.info("Effect: %s", effect)
    return work
