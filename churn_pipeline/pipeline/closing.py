"""What ends every run, whatever its outcome."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from churn_pipeline.domain.alerts import Alert
from churn_pipeline.domain.errors import safe_message
from churn_pipeline.pipeline.alerting import deliver_alerts
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.housekeeping import tidy
from churn_pipeline.pipeline.report import write_report
from churn_pipeline.store.database import now
from churn_pipeline.store.runs import COMMAND_LINE, RunStatus

log = logging.getLogger(__name__)

ABANDONED_AFTER = timedelta(days=1)


@contextmanager
def tolerating() -> Iterator[None]:
    """For housekeeping, whose trouble must neither hide a failure nor fail a published run."""
    try:
        yield
    except Exception as error:
        log.warning("%s The next run tries again.", safe_message(error))


@contextmanager
def sole_run(context: Context, busy: str) -> Iterator[None]:
    with context.store.lock("run", wait_seconds=0, busy=busy):
        # The lock was free, so whichever process left these running is dead.
        fail_running(context, COMMAND_LINE, "Its process was stopped.")
        yield


def finish(context: Context) -> None:
    for step in (_fail_abandoned, deliver_alerts, tidy, write_report):
        with tolerating():
            step(context)


def fail_running(context: Context, origin: str, failure: str) -> None:
    """End as failed, with one alert each, the runs of this origin that are still running."""
    for run in context.runs.find(origin=origin, status=RunStatus.RUNNING):
        context.runs.end_unpublished(run.run_id, RunStatus.FAILED, failure)
        if not run.dry_run:
            context.alerts.add(Alert.of_failure(failure, run.run_id), run.run_id)


def _fail_abandoned(context: Context) -> None:
    for run in context.runs.find(status=RunStatus.RUNNING):
        if run.origin != COMMAND_LINE and now() - run.started_at > ABANDONED_AFTER:
            fail_running(context, run.origin, f"Its DAG run ({run.origin}) never finished.")
