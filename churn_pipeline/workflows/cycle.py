"""One whole cycle in one process: what `churn run` does."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from datetime import date
from pathlib import Path

from churn_pipeline.delivery.alerting import alert_directly
from churn_pipeline.domain.errors import ChurnError, safe_message
from churn_pipeline.domain.run_kind import RunKind
from churn_pipeline.pipeline import steps
from churn_pipeline.pipeline.head_start import head_start
from churn_pipeline.pipeline.running import (
    fail_running,
    finish,
    perform,
    record_failure,
    require_right,
    sole_run,
)
from churn_pipeline.pipeline.steps import Handover, Lane, Step
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.store.runs import COMMAND_LINE
from churn_pipeline.workflows.wiring import Environment, open_workspace

log = logging.getLogger(__name__)


def run_workspace(
    folder: Path,
    *,
    as_of: date | None = None,
    retrain: bool = False,
    dry_run: bool = False,
    today: Callable[[], date] | None = None,
) -> str:
    """Run one cycle, with an alert even if the workspace or its database cannot be opened."""
    environment = Environment()
    with ExitStack() as stack:
        try:
            workspace = stack.enter_context(open_workspace(folder, environment, today))
            require_right(workspace, RunKind.DRY if dry_run else RunKind.LIVE)
        except Exception as error:
            if not dry_run:
                alert_directly(
                    environment.alert_addresses(), folder.resolve().name, safe_message(error)
                )
            raise
        return run_cycle(
            workspace, as_of=as_of, retrain=retrain, kind=RunKind.DRY if dry_run else RunKind.LIVE
        )


def run_cycle(
    workspace: Workspace,
    *,
    as_of: date | None = None,
    retrain: bool = False,
    kind: RunKind = RunKind.LIVE,
) -> str:
    """Return the run's id, or raise with the last list left in place."""
    handed = Handover(origin=COMMAND_LINE, kind=kind, as_of=as_of, retrain=retrain)
    skipped: set[Lane] = set()
    with sole_run(
        workspace.store, "Another `churn run` is under way on this database. Wait for it to end."
    ):
        try:
            with head_start(workspace) as ahead:
                for step in steps.cycle():
                    if step.lane in skipped:
                        continue
                    if (result := _attempt(step, workspace, handed)) is None:
                        skipped.add(step.lane)
                    handed = result or handed
                    if step.work is steps.extract:
                        ahead.begin(handed)
                    elif step.work is steps.drift:
                        ahead.end(handed)
        except BaseException as error:
            try:
                fail_running(workspace.store, COMMAND_LINE, safe_message(error))
            except ChurnError:
                alert_directly(workspace.alert_urls, workspace.settings.name, safe_message(error))
            raise
        finally:
            if kind != RunKind.BACKTEST:
                finish(workspace, handed.run_id)
    return handed.run_id


def _attempt(step: Step, workspace: Workspace, handed: Handover) -> Handover | None:
    """Do a step. As in Airflow, one that fails outside the scoring lane ends only its own lane."""
    try:
        return perform(step, workspace, handed)
    except Exception as error:
        is_training = step.lane == Lane.TRAINING
        if step.lane == Lane.SCORING or (is_training and workspace.models().champion() is None):
            raise
        consequence = (
            "Training failed, so the champion scores"
            if is_training
            else "A past list was not measured"
        )
        log.warning("%s. %s", consequence, safe_message(error))
        record_failure(
            workspace.store, step.lane, handed.origin, safe_message(error), handed.run_id
        )
        return None
