"""Removing the snapshots, scores and dry runs that are no longer needed."""

import logging
from datetime import date, timedelta

from churn_pipeline.connections.folders import PARTIAL, SCRATCH, children, remove
from churn_pipeline.domain.errors import TransientError
from churn_pipeline.domain.horizon import DEFAULT_HORIZON, Horizon
from churn_pipeline.domain.settings import Source
from churn_pipeline.pipeline.context import Context
from churn_pipeline.store.runs import Run, RunStatus, last_of_each_day, unfinished

log = logging.getLogger(__name__)

KEEP_LATEST = 3
ABANDONED_SCRATCH = timedelta(days=2)
KEEP_DAILY = timedelta(days=35)


def tidy(context: Context) -> None:
    """Remove what has aged, if the newest run is a real one that has just been published."""
    runs = context.runs.find()
    for run in runs:
        if run.dry_run and run.status != RunStatus.RUNNING:
            for name in (run.run_id, run.scores_folder):
                remove(context.snapshots / name)
            context.runs.delete(run.run_id)
    if not (runs and runs[0].is_real and runs[0].status == RunStatus.PUBLISHED):
        return
    newest = next((run.as_of for run in runs if run.is_real), context.today())
    # From the earlier of the two, so that neither a mistyped date nor an old table costs history.
    latest = min(newest, context.today())
    keep_from = latest - timedelta(context.settings.output.history_days)
    young = [run for run in runs if run.as_of >= keep_from]
    # A dated snapshot holds its own history. What it is goes by its manifest, not by the settings.
    stored = filter(None, map(context.stored_snapshot, young))
    dated = {snapshot.folder.name for snapshot in stored if snapshot.manifest.history}
    kept = _folders_to_keep(young, context.settings.source, latest, dated)
    if live := context.runs.live():
        kept |= {live.snapshot_id, live.scores_folder}
    context.outcomes.discard_departures(keep_from)
    running = {run.run_id for run in unfinished(runs)}
    # Folders of runs that this database does not know are not ours to delete.
    ended = {run.run_id for run in runs} - running
    for folder in children(context.snapshots):
        if folder.name.partition(".")[0] in ended and folder.name not in kept:
            remove(folder)
    for partial in children(context.reports, PARTIAL):  # left by a run that was killed
        partial.unlink(missing_ok=True)
    for scratch in context.folder.glob(f"{SCRATCH}*"):
        if date.today() - date.fromtimestamp(scratch.stat().st_mtime) > ABANDONED_SCRATCH:
            remove(scratch)
    for copy in context.exports.glob("*.parquet"):
        if date.fromtimestamp(copy.stat().st_mtime) < keep_from:
            copy.unlink()
    try:
        context.publisher.discard_unneeded(keep_from)
    except TransientError:
        log.info("A long query holds old rows; the next run will remove them.")


def _folders_to_keep(
    newest_first: list[Run], source: Source, latest: date, dated: set[str]
) -> set[str]:
    real = [run for run in newest_first if run.is_real]
    validated = [run for run in real if run.validated]
    in_use = [run for run in newest_first if run.status == RunStatus.RUNNING]
    snapshots = [*real[:KEEP_LATEST], *validated[:KEEP_LATEST], *in_use]
    snapshots += _thinned(
        [r for r in validated if r.run_id not in dated], source.churn_horizon, latest
    )
    lists = _thinned(
        [run for run in real if run.status == RunStatus.PUBLISHED], source.churn_horizon, latest
    )
    return {run.snapshot_id for run in snapshots} | {run.scores_folder for run in lists}


def _thinned(newest_first: list[Run], horizon: Horizon, latest: date) -> list[Run]:
    """The last run of each recent day, and of the first day of each earlier period."""
    by_day = last_of_each_day(newest_first)
    # Months are kept under a short horizon too, in case it is only being tried.
    firsts = {
        day
        for calendar in (horizon, Horizon(DEFAULT_HORIZON))
        for day in calendar.first_of_periods(by_day)
        if day >= calendar.history_from(latest)
    }
    return [run for day, run in by_day.items() if day in firsts or latest - day <= KEEP_DAILY]
