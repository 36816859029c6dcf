"""One consistent archive of a workspace's folder, its tables and its storage."""

import logging
import shutil
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from pydantic import BaseModel

from churn_pipeline.connections.databases import Database
from churn_pipeline.connections.folders import PARTIAL, Place, children, replacing, scratch_folder
from churn_pipeline.domain.errors import TransientError, UsageError
from churn_pipeline.domain.settings import EXPORTS_FOLDER, REPORTS_FOLDER
from churn_pipeline.pipeline.running import with_no_run
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.store.crm import CONTACTS, SUPPRESSIONS
from churn_pipeline.store.database import REVISION, drop_tables, now
from churn_pipeline.store.dump import dump_tables
from churn_pipeline.store.forgotten import KEY_FILE, RECORD_FILE
from churn_pipeline.workflows.workspace import SETTINGS_FILE, SUITES_FOLDER

log = logging.getLogger(__name__)

LABEL_FILE, FOLDER, STORAGE, TABLES = "backup.json", "folder", "storage", "tables"
_IN_THE_FOLDER = (SETTINGS_FILE, ".gitignore", SUITES_FOLDER, EXPORTS_FOLDER)
_IN_STORAGE = ("snapshots", "history", "models", REPORTS_FOLDER, KEY_FILE, RECORD_FILE)


class Label(BaseModel):
    format: int = 1
    revision: str = REVISION  # of the tables
    made_at: datetime
    last_run: int
    kept_off: dict[str, int]  # the rows of each table that keeps customers off the list
    source_file: str | None  # a SQLite source that lay in the folder, and is in the archive


def backup(workspace: Workspace, file: Path) -> None:
    store, file = workspace.store, file.absolute()
    if not file.parent.is_dir() or file.is_dir():
        raise UsageError(f"{file} cannot be written. Name a file in a folder that exists.")
    if file.exists() and not _is_a_backup(file):
        raise UsageError(f"{file.name} exists, and is no backup. Choose another name.")
    workspace.publishers.require_storage()
    store.forgotten.require_key()

    def progress() -> tuple[int, int]:
        runs = store.runs.find(1)
        return runs[0].run_number if runs else 0, len(store.decisions.ledger().decisions)

    with (
        with_no_run(store),
        store.tables.lock(
            "training", wait_seconds=0, busy="A training is under way. Try again later."
        ),
        scratch_folder(workspace.folder) as scratch,
        replacing(file) as partial,
        ZipFile(partial, "w", ZIP_DEFLATED) as archive,
    ):
        before, kept_off = progress(), count_kept_off(store.tables.database, store.tables.prefix)
        (scratch / TABLES).mkdir()
        dump_tables(store.tables, scratch / TABLES)
        _add(archive, scratch / TABLES, TABLES)
        for name in _IN_THE_FOLDER:
            _add(archive, workspace.folder / name, f"{FOLDER}/{name}")
        for name in (*_IN_STORAGE, *[SUITES_FOLDER] * bool(workspace.suites.shared)):
            _add(archive, workspace.archive.root / name, f"{STORAGE}/{name}")
        if source := _source_in_the_folder(workspace):
            _add(archive, _copy_source(workspace, scratch), f"{FOLDER}/{source}")
        label = Label(made_at=now(), last_run=before[0], kept_off=kept_off, source_file=source)
        archive.writestr(LABEL_FILE, label.model_dump_json())
        if progress() != before:  # Airflow's runs take no lock
            raise TransientError("A run began during the backup, so none was written. Try again.")
    log.info(
        "Backed up: to %s (%.1f MB). It holds customer data, and `churn forget` does not reach it",
        *(file, file.stat().st_size / 1e6),
    )


def count_kept_off(database: Database, prefix: str) -> dict[str, int]:
    with database.reading() as connection:
        return {
            name: connection.exec_driver_sql(f"SELECT count(*) FROM {prefix}{name}").scalar_one()
            for name in (SUPPRESSIONS, CONTACTS, "forgotten")
        }


def _is_a_backup(file: Path) -> bool:
    try:
        with ZipFile(file) as archive:
            return LABEL_FILE in archive.namelist()
    except BadZipFile:
        return not file.stat().st_size


def _files(place: Place, name: str) -> Iterator[tuple[Place, str]]:
    if place.is_file():
        yield place, name
        return
    for child in children(place):
        if child.suffix != PARTIAL:
            yield from _files(child, f"{name}/{child.name}")


def _add(archive: ZipFile, place: Place, name: str) -> None:
    log.debug("Adding %s", name)
    for file, entry in _files(place, name):
        archive.compression = ZIP_STORED if file.suffix == ".parquet" else ZIP_DEFLATED
        with file.open("rb") as stored, archive.open(entry, "w", force_zip64=True) as packed:
            shutil.copyfileobj(stored, packed, 2**24)


def _source_in_the_folder(workspace: Workspace) -> str | None:
    file = Path(str(workspace.source.url.database)).resolve()
    is_inside = workspace.source.is_sqlite and file.is_relative_to(workspace.folder)
    return file.relative_to(workspace.folder).as_posix() if is_inside and file.exists() else None


def _copy_source(workspace: Workspace, scratch: Path) -> Path:
    """Copy a SQLite source without the pipeline's tables, which are in the archive already."""
    with workspace.source.reading() as connection:
        connection.exec_driver_sql("VACUUM INTO ?", (str(scratch / "source.db"),))
    if workspace.store.tables.database is workspace.source:
        copy, prefix = Database("sqlite:///source.db", scratch), workspace.store.tables.prefix
        with copy.reading() as connection:
            drop_tables(connection, prefix, with_version=True)
            connection.exec_driver_sql("VACUUM")
        copy.engine.dispose()
    return scratch / "source.db"
