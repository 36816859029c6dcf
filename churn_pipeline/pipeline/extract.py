"""Start a run, and give it a snapshot."""

import logging
from datetime import date

from churn_pipeline.connections.folders import building
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.run_kind import RunKind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.archive import Archive
from churn_pipeline.pipeline.notices import report_on_crm_rows
from churn_pipeline.pipeline.workspace import ReadSource
from churn_pipeline.store.crm_rows import read_dates, require_crm_tables
from churn_pipeline.store.runs import Run, RunStatus
from churn_pipeline.store.store import Store

log = logging.getLogger(__name__)


def start_run(archive: Archive, origin: str, kind: RunKind, as_of: date | None, today: date) -> Run:
    settings, runs, day = archive.settings, archive.store.runs, as_of or today
    if day > today:
        raise UsageError(
            f"The as-of date {day} is later than today, which is {today} in "
            f"{settings.schedule.timezone}. Leave the date out, or correct it."
        )
    for earlier in runs.find(origin=origin, status=RunStatus.RUNNING):
        runs.end_unpublished(earlier.run_id, RunStatus.FAILED, "It was started again.")
    stored, live = archive.to_replay(day) if day < today else None, runs.live()
    is_overtaken = stored or (day < today and live and day < live.as_of)
    kind = RunKind.REPLAY if is_overtaken and kind.observes else kind
    return runs.start(
        day, origin, kind, settings.source.horizon, stored.folder.name if stored else None
    )


def follow_the_crm(store: Store, settings: Settings, run: Run) -> None:
    """Bring up to date what the view needs to judge the CRM's rows, even if this run is blocked."""
    require_crm_tables(store.tables)
    read_dates(store.tables)
    if run.kind != RunKind.DRY:
        store.tables.set_timezone(settings.schedule.timezone)


def take_snapshot(archive: Archive, read_source: ReadSource, run: Run) -> None:
    forgotten = archive.store.forgotten
    (forgotten.prepare if run.kind.observes else forgotten.require_key)()
    if not run.reuses_snapshot:
        log.debug("Extracting")
        with building(archive.snapshots / run.run_id, archive.queries.workspace) as folder:
            read_source(run.as_of, folder, next(archive.validated(), None))
    snapshot = archive.snapshot(run.snapshot_id)
    manifest = snapshot.manifest
    archive.store.runs.update(
        run.run_id,
        source_rows=manifest.rows,
        leavers=manifest.known_leavers,
        meaning=manifest.meaning,
        data_date=manifest.data_date,
        repeated_rows=manifest.repeated_rows,
        content_hash=manifest.content_hash,
    )
    log.info("Extracted: %s", manifest)
    report_on_crm_rows(archive.store, snapshot, run)
