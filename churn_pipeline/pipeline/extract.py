"""Start a run, and give it a snapshot."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

from churn_pipeline.connections.folders import building, scratch_folder
from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.pipeline.context import Context
from churn_pipeline.store.runs import Run

log = logging.getLogger(__name__)


def start_run(context: Context, as_of: date | None, origin: str, *, dry_run: bool = False) -> str:
    day, replayed = as_of or context.today(), None
    if day > context.today():
        raise UsageError(
            f"The as-of date {day} is later than today, which is {context.today()} in "
            f"{context.settings.schedule.timezone}. Leave the date out, or correct it."
        )
    is_past = day < context.today()
    if context.settings.source.snapshot_date:  # which can be read again as of any date
        live = context.runs.live()
        is_past = is_past and live is not None and day < live.as_of
    elif is_past:
        replayed = _stored_snapshot(context, day)
    run = context.runs.start(day, origin, dry_run=dry_run, is_past=is_past, snapshot_id=replayed)
    return run.run_id


def _stored_snapshot(context: Context, as_of: date) -> str:
    for snapshot in context.validated_snapshots(as_of=as_of):
        return snapshot.folder.name
    raise UsageError(
        f"No validated snapshot of {as_of} with today's columns is stored, and the source shows "
        "customers only as they are now. Leave the date out, or give one that has a snapshot."
    )


def extract(context: Context, run_id: str) -> None:
    with context.stage(run_id, "extract") as run:
        if run.is_replay:
            snapshot = context.snapshot(run.snapshot_id)
        else:
            log.debug("Extracting")
            with building(context.snapshots / run_id, context.folder) as folder:
                context.take_snapshot(run.as_of, folder)
            snapshot = context.snapshot(run_id)
            _watch_rhythm(context, run, snapshot)
        manifest = snapshot.manifest
        context.runs.update(
            run_id,
            source_rows=manifest.rows,
            leavers=manifest.known_leavers,
            meaning=manifest.meaning,
            data_date=manifest.data_date,
            repeated_rows=manifest.repeated_rows,
        )
    summary = f"{manifest.rows:,} customers as of {run.as_of}"
    if manifest.history:
        summary += (
            f"; over {len(manifest.history.dates):,} dates, {manifest.known_leavers:,} have left"
        )
    elif context.settings.source.shows_leavers:
        summary += f", of whom {manifest.leavers:,} have left"
    if manifest.repeated_rows:
        summary += f"; dropped {manifest.repeated_rows:,} exactly repeated rows"
    log.info("Extracted: %s", "nothing, as a column is missing" if manifest.missing else summary)


def _watch_rhythm(context: Context, run: Run, snapshot: Snapshot) -> None:
    rhythm = context.settings.source.changes_every_days
    if rhythm is None or not run.is_real:
        return
    from churn_pipeline.history.fingerprints import content_hash

    digest, same_since = content_hash(snapshot), run.as_of
    for earlier in context.runs.extracts():
        if earlier.content_hash != digest:
            break
        same_since = earlier.as_of
    context.runs.update(run.run_id, content_hash=digest)
    if (run.as_of - same_since).days > rhythm:
        message = (
            f"The source has not changed since {same_since}, though source.changes_every_days is "
            f"{rhythm}. Check the job that fills it."
        )
        context.alerts.add(Alert(AlertKind.SOURCE_STALE, message), run.run_id)
        log.warning(message)
    else:
        context.alerts.resolve(AlertKind.SOURCE_STALE)


@contextmanager
def some_snapshot(context: Context, *, fresh: bool = False) -> Iterator[Snapshot]:
    """The latest validated one or, before the first run, a passing look at the source."""
    with scratch_folder(context.folder) as scratch:
        snapshot = None if fresh else context.latest_validated()
        if snapshot is None:
            snapshot = context.take_snapshot(context.today(), scratch)
        manifest = snapshot.manifest
        if manifest.missing or not (manifest.rows or (manifest.history and manifest.history.dates)):
            raise UsageError("The source is empty or lacks a column. `churn check` says which.")
        yield snapshot
