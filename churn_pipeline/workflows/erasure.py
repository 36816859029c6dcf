"""Taking forgotten customers out of all that the pipeline keeps."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from churn_pipeline.connections.folders import (
    MANIFEST,
    PARTIAL,
    SCRATCH,
    Place,
    children,
    read_json,
    remove,
    remove_file,
    write_json,
)
from churn_pipeline.connections.parquet import column_names, read_parquet, write_parquet
from churn_pipeline.delivery.report import IMPACT_FILE
from churn_pipeline.domain.decisions import Ledger
from churn_pipeline.domain.errors import DamagedFileError, TransientError
from churn_pipeline.history.archive import Archive
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.pipeline.running import report, with_no_run
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.workflows.export import copies, is_as_written, write_with_copy

log = logging.getLogger(__name__)

Chosen = Callable[[pa.ChunkedArray], NDArray[np.bool_]]


def apply_erasures(workspace: Workspace, *, after_restoring: bool = False) -> None:
    """Erase again, if the database or the storage has been restored to before an erasure."""
    store, forgotten = workspace.store, workspace.store.forgotten
    is_settled = forgotten.is_settled() and not (after_restoring and forgotten.count())
    if is_settled or forgotten.by_key()[1]:
        return
    store.erase_forgotten()
    # Files that a run is working on wait for a later command. It reads no forgotten customer.
    with suppress(TransientError), with_no_run(store):
        try:
            edited = erase_files(workspace, forgotten.among)
        except DamagedFileError as error:
            log.warning("Forgotten customers may still be in the files. %s", error)
            return
        forgotten.settle()
        if edited:
            log.warning(edited)


def files_with(workspace: Workspace, chosen: Chosen) -> Iterator[Place]:
    for folder in _folders(workspace.archive):
        log.debug("Searching %s", folder.name)
        files = children(folder, ".parquet") if folder.suffix != PARTIAL else []
        yield from (file for file in files if _among(workspace, file, chosen).any())
    yield from (
        copy for copy, _ in copies(workspace.folder) if _among(workspace, copy, chosen).any()
    )


def erase_files(workspace: Workspace, chosen: Chosen) -> str | None:
    """Rewrite the files without those customers. Return a message if an export is beyond reach."""
    for scratch in workspace.folder.glob(f"{SCRATCH}*"):
        remove(scratch)
    for folder in _folders(workspace.archive):  # for what runs that were killed have left
        for partial in children(folder, PARTIAL):
            remove_file(partial)
        if folder.suffix == PARTIAL:
            remove(folder)
    exports, edited, found = dict(copies(workspace.folder)), [], [*files_with(workspace, chosen)]
    for file in found:
        rows = read_parquet(file).filter(~_among(workspace, file, chosen))
        export = exports.get(file) if isinstance(file, Path) else None
        if export and export.exists() and is_as_written(Path(str(file)), export):
            write_with_copy(workspace.folder, rows, export)
        else:
            write_parquet(file, rows, [c.name for c in rows.schema if c.type == pa.string()])
            edited += [str(export)] if export else []
    for folder in {file.parent for file in found}:
        _count_again(folder)
    remove_file(workspace.reports / IMPACT_FILE)
    workspace.forget_conclusions()
    report(workspace)
    if not edited:
        return None
    return (
        f"{', '.join(edited)} held a forgotten customer, and has been edited, moved or deleted "
        "since it was exported. Remove the row from it yourself: this is not said again."
    )


def _folders(archive: Archive) -> list[Place]:
    return [*children(archive.snapshots), *children(archive.sightings)]


def _among(workspace: Workspace, file: Place, chosen: Chosen) -> NDArray[np.bool_]:
    ids = read_parquet(file, column_names(file)[:1])[0]  # which come first in every file
    return chosen(ids.cast(workspace.store.tables.arrow_id_type))


def _count_again(folder: Place) -> None:
    if not (folder / MANIFEST).exists():
        return
    snapshot = Snapshot.open(folder, 0, Ledger())  # under the names that it was stored with
    if snapshot.manifest.parts:
        labels = snapshot.read([snapshot.manifest.label])
        counts = {"rows": len(labels), "leavers": snapshot.count_leavers(labels)}
        write_json(folder / MANIFEST, read_json(folder / MANIFEST) | counts)
