"""The cycle cut into tasks, for a scheduler that runs each in a process of its own."""

import logging
from collections.abc import Callable
from typing import Any

from churn_pipeline.domain.alerts import Alert
from churn_pipeline.domain.errors import FirstTrainingError
from churn_pipeline.pipeline import retraining, steps
from churn_pipeline.pipeline.running import finish, perform, record_failure, report
from churn_pipeline.pipeline.steps import HANDOVER, Lane
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.workflows import operations

log = logging.getLogger(__name__)


def run_step(workspace: Workspace, name: str, handover: dict[str, Any]) -> Any:
    """Return the next task's handover as JSON, or None if the rest of the DAG is to be skipped."""
    step = next(step for step in steps.STEPS if step.name == name)
    handed = HANDOVER.validate_python(handover)
    try:
        result = perform(step, workspace, handed)
    except FirstTrainingError as waiting:  # which is no cause for an alert
        log.info(str(waiting))
        finish(workspace, handed.run_id)
        return None
    if step.work is steps.publish:
        finish(workspace, handed.run_id)
    elif step.lane == Lane.PERFORMANCE:
        report(workspace)
    return result and HANDOVER.dump_python(result, mode="json")


def fail(workspace: Workspace, lane: str, origin: str, failure: str, always_alert: bool) -> None:
    workspace.publishers.require_us()  # or the alert goes out without being stored
    record_failure(workspace.store, Lane(lane), origin, failure)
    if lane == Lane.SCORING:
        if always_alert and not workspace.store.runs.find(1, origin=origin):
            workspace.store.alerts.add(Alert.of_failure(failure, origin), None)
        finish(workspace)


def watch_queue(workspace: Workspace) -> bool:
    return retraining.watch_queue(workspace.store, workspace.settings.airflow)


TASKS: dict[str, Callable[..., Any]] = {
    "run_step": run_step,
    "fail": fail,
    "watch_queue": watch_queue,
    "pending": operations.pending,
    "decide": operations.decide,
}
