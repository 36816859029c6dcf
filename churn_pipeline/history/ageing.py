"""Which snapshots and scores are kept. It goes by their age, and by no setting but the limit."""

from collections.abc import Collection, Iterator
from datetime import date, timedelta

from churn_pipeline.connections.folders import Place, children
from churn_pipeline.domain.horizon import DEFAULT_HORIZON, Horizon
from churn_pipeline.history.archive import Archive
from churn_pipeline.history.log.feeds import LOG_PREFIX, WHOLE_FILE
from churn_pipeline.store.runs import Run, RunStatus, last_of_each_day

KEEP_LATEST = 3
KEEP_DAILY = timedelta(days=35)


def folders_to_keep(archive: Archive, newest_first: list[Run], today: date) -> set[str]:
    """Return the names of the folders under `snapshots/` that these runs still need."""
    observed = [run for run in newest_first if run.kind.observes]
    validated = [run for run in observed if run.validated and not run.is_retracted]
    published = [run for run in newest_first if run.went_live]
    # Retracted nights age by themselves, so that they displace no sound one, and can be put back.
    lists = _thinned([run for run in published if not run.is_retracted], today)
    lists += _thinned([run for run in published if run.is_retracted], today)
    stored = {snapshot.folder.name: snapshot.manifest for snapshot in archive.validated()}
    thinned = _thinned(validated, today)
    last_columns = {run.as_of: stored[run.run_id].kinds for run in thinned if run.run_id in stored}
    # An earlier run of such a day is kept if it has a column that the day's last one lacks.
    fuller = [
        run
        for run in validated
        if run.as_of in last_columns
        and run.run_id in stored
        and not stored[run.run_id].kinds.items() <= last_columns[run.as_of].items()
    ]
    # A dated source shows its past again each night, so an old reading of it adds nothing.
    read_again = {name for name, manifest in stored.items() if manifest.history}
    history = {run.snapshot_id for run in (*thinned, *fuller, *lists)}
    return _latest(newest_first) | (history - read_again) | {run.scores_folder for run in lists}


def spare_log_files(archive: Archive, newest_first: list[Run], live: Run | None) -> Iterator[Place]:
    """Yield the copies of a log that are in older snapshots, each one's index first."""
    kept = _latest(newest_first) | {live.snapshot_id if live else ""}
    known = {run.run_id for run in newest_first} if archive.settings.source.is_log else set()
    for folder in children(archive.snapshots):
        if folder.name in known - kept:
            files = [file for file in children(folder) if file.name.startswith(LOG_PREFIX)]
            yield from sorted(files, key=lambda file: file.name != WHOLE_FILE)


def _latest(newest_first: list[Run]) -> set[str]:
    observed = [run for run in newest_first if run.kind.observes]
    validated = [run for run in observed if run.validated and not run.is_retracted]
    running = [run for run in newest_first if run.status == RunStatus.RUNNING]
    return {r.snapshot_id for r in (*observed[:KEEP_LATEST], *validated[:KEEP_LATEST], *running)}


def _thinned(newest_first: Collection[Run], today: date) -> list[Run]:
    """Return the last run of each recent day, and of the first day of each earlier period.

    Each meaning of leaving keeps its own, and weeks are kept of runs made under a short horizon.
    """
    kept = []
    for meaning in {run.meaning for run in newest_first}:
        by_day = last_of_each_day([run for run in newest_first if run.meaning == meaning])
        firsts = {*Horizon(DEFAULT_HORIZON).first_of_periods(by_day)}
        for horizon in {Horizon(run.horizon) for run in by_day.values() if run.horizon}:
            own = horizon.first_of_periods(
                d for d, r in by_day.items() if r.horizon == horizon.text
            )
            firsts |= {day for day in own if day >= horizon.history_from(today)}
        kept += [run for day, run in by_day.items() if day in firsts or today - day <= KEEP_DAILY]
    return kept
