"""Removing the snapshots, scores and dry runs that are no longer needed."""

import logging
from datetime import date, timedelta

from churn_pipeline.connections.folders import remove
from churn_pipeline.domain.errors import TransientError
from churn_pipeline.stages.context import Context
from churn_pipeline.storage.runs import Run, RunStatus

log = logging.getLogger(__name__)

KEEP_LATEST = 3
KEEP_DAILY = timedelta(days=35)
KEEP_MONTHLY = timedelta(days=3 * 366)


def tidy(context: Context) -> None:
    runs = context.runs.find()
    kept = _snapshots_to_keep(runs, context.today())
    running = {run.run_id for run in runs if run.status == RunStatus.RUNNING}
    # Folders of runs that this database does not know are not ours to delete.
    ended = {run.run_id for run in runs} - running
    for folder in context.snapshots.glob("*"):
        if folder.name.partition(".")[0] in ended and folder.name not in kept:
            remove(folder)
    for run in runs:
        if run.dry_run and run.run_id in ended:
            context.runs.delete(run.run_id)
    try:
        context.publisher.discard_unneeded()
    except TransientError:
        log.info("A long query holds old rows; the next run will remove them.")


def _snapshots_to_keep(newest_first: list[Run], today: date) -> set[str]:
    extracts = [run for run in newest_first if not (run.dry_run or run.is_replay)]
    validated = [run for run in extracts if run.validated]
    last_of_period: dict[tuple[int, ...], str] = {}
    for run in validated:
        age, day = today - run.as_of, run.as_of.timetuple()
        if age <= KEEP_MONTHLY:
            last_of_period.setdefault(day[:3] if age <= KEEP_DAILY else day[:2], run.snapshot_id)
    in_use = [run for run in newest_first if run.status == RunStatus.RUNNING]
    latest = [*extracts[:KEEP_LATEST], *validated[:KEEP_LATEST], *in_use]
    return {*last_of_period.values(), *(run.snapshot_id for run in latest)}
