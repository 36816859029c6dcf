"""Removing a customer from all that the pipeline keeps, now and in later runs."""

import logging
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.connections.folders import (
    MANIFEST,
    PARTIAL,
    SCRATCH,
    Place,
    children,
    read_json,
    remove,
    write_json,
)
from churn_pipeline.connections.parquet import column_names, read_parquet, write_parquet
from churn_pipeline.delivery.report import IMPACT_FILE
from churn_pipeline.domain.decisions import Ledger
from churn_pipeline.domain.errors import ChurnError, TransientError
from churn_pipeline.history.archive import Archive
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.pipeline.running import report, sole_run
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.store.runs import RunStatus
from churn_pipeline.workflows.explain import parse_id
from churn_pipeline.workflows.export import copies, is_as_written, write_with_copy

log = logging.getLogger(__name__)


def forget(workspace: Workspace, written: str) -> None:
    store, archive = workspace.store, workspace.archive
    customer = parse_id(workspace.settings.source.id_type, written)
    busy = "A run is under way, and may hold this customer. Try again when it has ended."
    with sole_run(store, busy):
        store.forgotten.add(customer)  # first, so that no run that starts now reads them
        if store.runs.find(1, status=RunStatus.RUNNING):
            raise TransientError(busy)
        rows = store.publisher.erase(customer)
        files = _erase_history(archive, workspace.folder, customer)
        edited = [
            file
            for copy, file in copies(workspace.folder)
            if not _erase_export(workspace.folder, copy, file, customer)
        ]
        (workspace.reports / IMPACT_FILE).unlink(missing_ok=True)
        report(workspace)
        output = store.tables.database
        if output.is_sqlite and output is not workspace.source:
            with output.reading() as connection:
                connection.exec_driver_sql("VACUUM")  # or the file would keep the deleted bytes
    if rows or files:
        log.info("Forgotten: %d rows of tables and %d files held this customer", rows, files)
    else:
        log.warning("Nothing stored had that id; check its spelling. Later runs will leave it out.")
    if edited:
        raise ChurnError(
            f"{', '.join(map(str, edited))} held this customer, and has been edited, moved or "
            "deleted since it was exported. Remove the row from it yourself: this is not said "
            "again. All else is done."
        )


def _erase_history(archive: Archive, workspace: Path, customer: int | str) -> int:
    changed = 0
    for scratch in workspace.glob(f"{SCRATCH}*"):
        remove(scratch)
    for folder in (*children(archive.snapshots), *children(archive.sightings)):
        if folder.suffix == PARTIAL:
            remove(folder)  # left by a run that was killed
            continue
        log.debug("Searching %s", folder.name)
        for partial in children(folder, PARTIAL):
            partial.unlink()
        found = [file for file in children(folder, ".parquet") if _erase_file(file, customer)]
        changed += len(found)
        if found and (folder / MANIFEST).exists():
            snapshot = Snapshot.open(folder, 0, Ledger())  # under the names that it was stored with
            if snapshot.manifest.parts:
                labels = snapshot.read([snapshot.manifest.label])
                counts = {"rows": len(labels), "leavers": snapshot.count_leavers(labels)}
                write_json(folder / MANIFEST, read_json(folder / MANIFEST) | counts)
    return changed


def _without(file: Place, customer: int | str) -> pa.Table | None:
    """Return a file's other rows, or None if the customer is not in it. Ids come first in each."""
    ids = read_parquet(file, column_names(file)[:1])[0].cast(pa.scalar(customer).type)
    is_other = pc.not_equal(ids, customer).fill_null(True)
    return None if pc.all(is_other, min_count=0).as_py() else read_parquet(file).filter(is_other)


def _erase_file(file: Place, customer: int | str) -> bool:
    if (rows := _without(file, customer)) is not None:
        write_parquet(file, rows, [c.name for c in rows.schema if c.type == pa.string()])
    return rows is not None


def _erase_export(workspace: Path, copy: Path, file: Path, customer: int | str) -> bool:
    """Return False if the file is left holding the customer."""
    if (rows := _without(copy, customer)) is None:
        return True
    if file.exists() and is_as_written(copy, file):
        write_with_copy(workspace, rows, file)
        return True
    _erase_file(copy, customer)
    return False
