"""Removing what has aged. Nothing here asks whether today's settings can read it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

from churn_pipeline.connections.folders import (
    PARTIAL,
    SCRATCH,
    Place,
    children,
    remove,
    remove_file,
)
from churn_pipeline.domain.decisions import DecisionKind
from churn_pipeline.domain.errors import ChurnError, DeletionDeniedError, TransientError
from churn_pipeline.domain.finding import Finding
from churn_pipeline.domain.run_kind import RunKind
from churn_pipeline.domain.settings import EXPORTS_FOLDER
from churn_pipeline.history.ageing import folders_to_keep, spare_log_files
from churn_pipeline.history.archive import Archive
from churn_pipeline.history.sightings import stored_links
from churn_pipeline.store.decisions import PIPELINE
from churn_pipeline.store.runs import Run, RunStatus, unfinished

log = logging.getLogger(__name__)

OVERDUE = timedelta(days=3)
ABANDONED_SCRATCH = timedelta(days=2)
HISTORY_DAYS = "output.history_days"


def shortened_history(archive: Archive, today: date) -> list[Finding]:
    """Return a warning if the setting would remove more than the limit in force does."""
    wanted = archive.settings.output.history_days
    in_force = archive.store.decisions.ledger().history_days or wanted
    if wanted >= in_force:
        return []
    lost = {
        run.as_of
        for run in archive.store.runs.find(validated=True, is_expired=False)
        if wanted < (today - run.as_of).days <= in_force and run.kind != RunKind.DRY
    }
    if not lost:
        return []
    detail = (
        f"{wanted:,} would remove for good the snapshots and lists of {min(lost)} to {max(lost)}, "
        f"so {in_force:,} stays in force until `churn accept`"
    )
    return [Finding(subject=HISTORY_DAYS, rule="shortened", detail=detail, critical=False)]


def review_history_days(archive: Archive, run: Run) -> list[Finding]:
    """Put a changed `history_days` in force if that costs nothing, and otherwise warn."""
    decisions, wanted = archive.store.decisions, archive.settings.output.history_days
    findings = shortened_history(archive, run.as_of)
    if run.kind == RunKind.LIVE and not findings and decisions.ledger().history_days != wanted:
        decisions.add(decisions.new(DecisionKind.HISTORY_DAYS, detail=wanted, by=PIPELINE))
    return findings


def discard_dry_runs(archive: Archive) -> None:
    for run in archive.store.runs.find(kind=RunKind.DRY):
        if run.status != RunStatus.RUNNING:
            for name in (run.run_id, run.run_id + PARTIAL, run.scores_folder):
                remove(archive.snapshots / name)
            archive.store.runs.delete(run.run_id)


def remove_what_has_aged(archive: Archive, workspace: Path, reports: Place, today: date) -> None:
    store, runs = archive.store, archive.store.runs.find()
    days = max(store.decisions.ledger().history_days or 0, archive.settings.output.history_days)
    keep_from = today - timedelta(days)
    kept = folders_to_keep(archive, [run for run in runs if run.as_of >= keep_from], today)
    if live := store.runs.live():
        kept |= {live.snapshot_id, live.scores_folder}
    # Folders of runs that this database does not know are not ours to delete.
    ended = {run.run_id for run in runs} - {run.run_id for run in unfinished(runs)}
    denials: list[DeletionDeniedError] = []
    for folder in children(archive.snapshots):
        if folder.name.partition(".")[0] in ended and folder.name not in kept:
            with _noting(denials):
                remove(folder)
    for file in spare_log_files(archive, runs, live):
        with _noting(denials):
            remove_file(file)
    for folder in children(archive.sightings):
        for link, file in stored_links(folder).items():
            if link.day < keep_from:
                with _noting(denials):
                    remove_file(file)
    store.departures.discard(keep_from)
    for copy in (workspace / EXPORTS_FOLDER).glob("*.parquet"):
        if date.fromtimestamp(copy.stat().st_mtime) < keep_from:
            with _noting(denials):
                remove_file(copy)
    with _noting(denials):
        _remove_leftovers(archive, workspace, reports)
    try:
        store.publisher.discard_unneeded(keep_from)
    except TransientError as error:
        overdue = {r.run_number for r in runs if r.as_of < keep_from - OVERDUE and r != live}
        if overdue & store.publisher.list.runs():
            raise ChurnError(f"Old lists have resisted deletion for days. {error}") from None
        log.info("Old rows are in use, or out of reach; the next run will remove them.")
    if denials:
        raise denials[0]


@contextmanager
def _noting(denials: list[DeletionDeniedError]) -> Iterator[None]:
    """What cannot be deleted must not keep the rest from going."""
    try:
        yield
    except DeletionDeniedError as error:
        denials.append(error)


def _remove_leftovers(archive: Archive, workspace: Path, reports: Place) -> None:
    """Remove what processes that were killed have left."""
    for folder in (reports, *children(archive.sightings)):
        for partial in children(folder, PARTIAL):
            remove_file(partial)
    for scratch in workspace.glob(f"{SCRATCH}*"):
        if date.today() - date.fromtimestamp(scratch.stat().st_mtime) > ABANDONED_SCRATCH:
            remove(scratch)
