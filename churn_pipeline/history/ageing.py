"""Which snapshots and scores are kept. It goes by their age, and by no setting but the limit."""

from collections.abc import Collection
from datetime import date, timedelta

from churn_pipeline.domain.horizon import DEFAULT_HORIZON, Horizon
from churn_pipeline.history.archive import Archive
from churn_pipeline.store.runs import Run, RunStatus, last_of_each_day

KEEP_LATEST = 3
KEEP_DAILY = timedelta(days=35)


def folders_to_keep(archive: Archive, newest_first: list[Run], today: date) -> set[str]:
    """Return the names of the folders under `snapshots/` that these runs still need."""
    observed = [run for run in newest_first if run.kind.observes]
    validated = [run for run in observed if run.validated]
    lists = _thinned([run for run in newest_first if run.went_live], today)
    # A dated source shows its past again each night, so an old reading of it adds nothing.
    read_again = {s.folder.name for s in archive.validated() if s.manifest.history}
    snapshots = [
        *observed[:KEEP_LATEST],
        *validated[:KEEP_LATEST],
        *(run for run in newest_first if run.status == RunStatus.RUNNING),
        *(
            run
            for run in (*_thinned(validated, today), *lists)
            if run.snapshot_id not in read_again
        ),
    ]
    return {run.snapshot_id for run in snapshots} | {run.scores_folder for run in lists}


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
