"""What a person can do from Airflow: the operations form, and the answer to an approval."""

import logging

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.pipeline import promote
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.store.registry import ModelStatus
from churn_pipeline.workflows.accept import ACCEPTANCES, accept, plan_acceptance

log = logging.getLogger(__name__)


def pending(workspace: Workspace) -> dict[str, str] | None:
    for model in workspace.store.registry.all():
        if model.status == ModelStatus.PENDING and model.passed:
            return {"version": model.model_version, "reason": model.reason}
    return None


def decide(workspace: Workspace, version: str, approved: bool) -> bool:
    """Return whether the version is now the champion."""
    status = workspace.store.registry.get(version).status
    if status != ModelStatus.PENDING:
        log.info("Unchanged: %s is already %s", version, status)
    elif approved:
        promote.promote(workspace.models(), version)
    else:
        promote.reject(workspace.store, version)
    return workspace.store.tables.state().champion == version


def operate(
    workspace: Workspace, action: str, version: str | None, force: bool, asked_at: float
) -> bool:
    """Return whether scoring should follow."""
    if action == "show":
        for model in workspace.store.registry.all():
            log.info("%s: %s, %s", model.model_version, model.status, model.reason)
        for alert in workspace.store.alerts.open():
            log.warning(alert.message)
        return False
    if _last_change(workspace, action) > asked_at:
        log.info("Unchanged: this was done already, or has been overtaken since it was asked for")
    elif action == "accept":
        plan = plan_acceptance(workspace)
        accept(workspace, plan)
        for finding in plan.findings:
            log.info("Changed: %s", finding)
    elif action == "rollback":
        promote.rollback(workspace.models())
    elif action == "release":
        promote.release(workspace.models())
    elif version:
        promote.promote(workspace.models(), version.strip(), force=force)
    else:
        raise UsageError("Promoting needs a version, such as v3. The action `show` lists them.")
    return True


def _last_change(workspace: Workspace, action: str) -> float:
    """Return when the thing that `action` acts on last changed."""
    store = workspace.store
    if action == "accept":
        moments = [run.started_at for run in store.runs.observations(1)]
        moments += [made.made_at for made in store.decisions.ledger().of(*ACCEPTANCES)]
    else:
        moments = [model.promoted_at for model in store.registry.all() if model.promoted_at]
    return max(moments).timestamp() if moments else 0
