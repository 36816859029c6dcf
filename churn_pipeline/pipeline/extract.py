"""Start a run, and give it a snapshot."""

import logging
from datetime import date

from churn_pipeline.connections.folders import building
from churn_pipeline.domain.alerts import AlertKind
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.run_kind import RunKind
from churn_pipeline.history.archive import Archive
from churn_pipeline.history.fingerprints import content_hash
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.pipeline.workspace import ReadSource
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


def take_snapshot(archive: Archive, read_source: ReadSource, run: Run) -> None:
    if not run.reuses_snapshot:
        log.debug("Extracting")
        with building(archive.snapshots / run.run_id, archive.queries.workspace) as folder:
            read_source(run.as_of, folder, next(archive.validated(), None))
    snapshot = archive.snapshot(run.snapshot_id)
    manifest, rhythm = snapshot.manifest, archive.settings.source.changes_every_days
    if rhythm and run.kind.observes:
        _watch_rhythm(archive.store, run, snapshot, rhythm)
    archive.store.runs.update(
        run.run_id,
        source_rows=manifest.rows,
        leavers=manifest.known_leavers,
        meaning=manifest.meaning,
        data_date=manifest.data_date,
        repeated_rows=manifest.repeated_rows,
    )
    log.info("Extracted: %s", manifest)


def _watch_rhythm(store: Store, run: Run, snapshot: Snapshot, rhythm: int) -> None:
    digest, same_since = content_hash(snapshot), run.as_of
    for earlier in store.runs.observations():
        if earlier.content_hash != digest:
            break
        same_since = earlier.as_of
    store.runs.update(run.run_id, content_hash=digest)
    stale = {}
    if (run.as_of - same_since).days > rhythm:
        stale[""] = (
            f"The source has not changed since {same_since}, though source.changes_every_days is "
            f"{rhythm}. Check the job that fills it."
        )
        log.warning(stale[""])
    store.alerts.hold(AlertKind.SOURCE_STALE, stale, run.run_id)
