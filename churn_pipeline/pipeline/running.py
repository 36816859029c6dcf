"""What surrounds each step, in whichever process it runs, and what ends every run."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from churn_pipeline.connections.folders import Place
from churn_pipeline.delivery.alerting import deliver_alerts
from churn_pipeline.delivery.report import write_report
from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.errors import TransientError, is_transient, safe_message
from churn_pipeline.domain.run_kind import RunKind
from churn_pipeline.pipeline.housekeeping import discard_dry_runs, remove_what_has_aged
from churn_pipeline.pipeline.steps import Handover, Lane, Step, publish
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.store.database import now
from churn_pipeline.store.runs import COMMAND_LINE, RunStatus
from churn_pipeline.store.store import Store

log = logging.getLogger(__name__)

ABANDONED_AFTER = timedelta(days=1)


def perform(step: Step, workspace: Workspace, handed: Handover) -> Handover | None:
    """Do one step, and time it. Repeating a step reopens a run that it had ended."""
    runs, started = workspace.store.runs, time.perf_counter()
    require_right(workspace, handed.kind)
    if handed.run_id:
        if runs.get(handed.run_id).status == RunStatus.PUBLISHED and step.work is not publish:
            return handed
        runs.reopen(handed.run_id)
    result = workspace.despite_damage(lambda: step.work(workspace, handed))
    if (run_id := (result or handed).run_id) and not step.for_each_shard:
        seconds = {step.name: round(time.perf_counter() - started, 3)}
        runs.update(run_id, timings=(runs.get(run_id).timings or {}) | seconds)
    return result


def require_right(workspace: Workspace, kind: RunKind) -> None:
    if kind == RunKind.DRY:
        workspace.publishers.require_storage()
    elif kind != RunKind.BACKTEST:
        workspace.publishers.enter()


def record_failure(
    store: Store, lane: Lane, origin: str, failure: str, run_id: str | None = None
) -> None:
    if lane == Lane.SCORING:
        fail_running(store, origin, failure)
    elif lane == Lane.TRAINING:  # the request stays open, so the next run tries again
        store.alerts.add(Alert.of_training_failure(failure), run_id)
    else:
        store.alerts.add(Alert.of_performance_failure(failure), run_id)


def fail_running(store: Store, origin: str, failure: str) -> None:
    """End as failed, with one alert each, the runs of this origin that are still running."""
    for run in store.runs.find(origin=origin, status=RunStatus.RUNNING):
        store.runs.end_unpublished(run.run_id, RunStatus.FAILED, failure)
        if run.kind != RunKind.DRY and not store.runs.is_overtaken(run):
            store.alerts.add(Alert.of_failure(failure, run.run_id), run.run_id)


@contextmanager
def sole_run(store: Store, busy: str) -> Iterator[None]:
    with store.tables.lock("run", wait_seconds=0, busy=busy):
        # The lock was free, so whichever process left these running is dead.
        fail_running(store, COMMAND_LINE, "Its process was stopped.")
        yield


@contextmanager
def with_no_run(store: Store) -> Iterator[None]:
    """Guard work that no run may overlap, whether it is the command line's or Airflow's."""
    busy = "A run is under way. Try again when it has ended."
    with sole_run(store, busy):
        _fail_abandoned(store)
        if store.runs.find(1, status=RunStatus.RUNNING):
            raise TransientError(busy)
        yield


@contextmanager
def tolerating() -> Iterator[None]:
    """Log the block's error and go on, so that it neither hides a failure nor causes one."""
    try:
        yield
    except Exception as error:
        log.warning("%s The next run tries again.", safe_message(error))


def finish(workspace: Workspace, run_id: str = "") -> None:
    """Close a run, whatever its outcome. Only a live one that has published removes anything."""
    store = workspace.store

    def deliver() -> None:
        deliver_alerts(store, workspace.alert_urls, workspace.settings.name)

    def tidy() -> None:
        run, archive = store.runs.get(run_id) if run_id else None, workspace.archive
        if not (run and run.went_live and run.kind == RunKind.LIVE):
            discard_dry_runs(archive)
            return
        try:
            remove_what_has_aged(archive, workspace.folder, workspace.reports, run.as_of)
            discard_dry_runs(archive)
        except Exception as error:
            if not is_transient(error):
                message = f"Customer data is being kept past its time. {safe_message(error)}"
                store.alerts.add(Alert(AlertKind.NOT_DELETED, message), run_id)
                deliver()
            raise
        store.alerts.resolve(AlertKind.NOT_DELETED)

    # A copy that may only look clears away its dry run, and does nothing else.
    chores: list[Callable[[], object]] = [
        lambda: _fail_abandoned(store),
        deliver,
        tidy,
        lambda: report(workspace),
    ]
    with tolerating():
        chores = chores if workspace.publishers.admit_us() else [tidy]
    for chore in chores:
        with tolerating():
            chore()


def report(workspace: Workspace) -> Place:
    archive, reports, today = workspace.archive, workspace.reports, workspace.today()
    return workspace.despite_damage(
        lambda: write_report(archive, workspace.models(), reports, today)
    )


def _fail_abandoned(store: Store) -> None:
    for run in store.runs.find(status=RunStatus.RUNNING):
        if run.origin != COMMAND_LINE and now() - run.started_at > ABANDONED_AFTER:
            fail_running(store, run.origin, f"Its DAG run ({run.origin}) never finished.")
