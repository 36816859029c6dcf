"""Bringing a workspace back from an archive: into an empty folder, on any database or prefix."""

import logging
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import BadZipFile, ZipFile

import sqlalchemy as sa
import tomlkit
from tomlkit import TOMLDocument

from churn_pipeline.connections.databases import Database
from churn_pipeline.connections.folders import (
    require_storage,
    scratch_folder,
    storage_root,
    write_stream,
)
from churn_pipeline.connections.urls import parse_url, without_secrets
from churn_pipeline.domain.errors import ChurnError, UsageError
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.source_tables import source_tables
from churn_pipeline.store.database import REVISION, Tables
from churn_pipeline.store.dump import load_tables
from churn_pipeline.store.forgotten import KEY_FILE, RECORD_FILE
from churn_pipeline.workflows.backup import (
    FOLDER,
    LABEL_FILE,
    STORAGE,
    TABLES,
    Label,
    count_kept_off,
)
from churn_pipeline.workflows.erasure import apply_erasures
from churn_pipeline.workflows.settings_file import write_document
from churn_pipeline.workflows.wiring import Environment, open_workspace, source_url
from churn_pipeline.workflows.workspace import SETTINGS_FILE

log = logging.getLogger(__name__)

_UNDER_WAY = ".restoring"  # which lets a restore that was cut short be run again


@dataclass(frozen=True, kw_only=True)
class Restoration:
    file: Path
    folder: Path
    label: Label
    document: TOMLDocument
    environment: Environment
    keeps_tables: bool
    effects: list[str]


def plan_restoration(
    file: Path, folder: Path, *, url: str | None, prefix: str | None, storage: str | None
) -> Restoration:
    file, folder = file.resolve(), folder.resolve()
    others = [child for child in folder.iterdir() if child != file]
    if others and not (folder / _UNDER_WAY).exists():
        raise UsageError(
            f"{folder} is not empty. Restore into a new folder, so that nothing is lost."
        )
    label, written = _read_label(file)
    document: Any = tomlkit.parse(written)
    environment, archived = Environment(), Settings.parse(document.unwrap())
    if url:
        environment = environment.model_copy(update={"database_url": url})
        document["source"]["url"] = without_secrets(parse_url(url))
    elif label.source_file:
        document["source"]["url"] = f"sqlite:///{label.source_file}"
    if prefix:
        document.setdefault("output", {})["prefix"] = prefix
    if storage == "local":
        document.get("output", {}).pop("storage", None)
    elif storage:
        document.setdefault("output", {})["storage"] = storage
    settings = Settings.parse(document.unwrap())
    output = _output(settings, environment, folder)
    # A file that comes out of the archive replaces what an earlier try has made of it.
    is_unpacked = output.is_sqlite and output.url.database == str(
        folder / (label.source_file or "")
    )
    last_run = 0 if is_unpacked else _last_run(output, settings)
    keeps_tables, place = (
        last_run >= max(label.last_run, 1),
        f"{settings.output.prefix}* in {output.name}",
    )
    if not (keeps_tables or is_unpacked):
        _require_nothing_newer(output, archived, label)
    if last_run and not keeps_tables:
        raise UsageError(
            f"The tables {place} are older than the archive, and may hold rows that it lacks. "
            "Give another --prefix, or another --db."
        )
    effects = [
        f"the archive is of {label.made_at:%F %R} UTC",
        f"the tables {place} are as new or newer, and stay as they are"
        if keeps_tables
        else f"the tables {place} will be made from it. Suppressions, contacts and erasures since "
        f"then are not in it: give them again, or copy in a newer {RECORD_FILE} for the erasures",
        f"its snapshots and models go to {settings.output.storage or folder}",
        "this folder will publish to those tables",
    ]
    return Restoration(
        file=file,
        folder=folder,
        label=label,
        document=document,
        environment=environment,
        keeps_tables=keeps_tables,
        effects=effects,
    )


def restore(plan: Restoration, today: Callable[[], date] | None = None) -> None:
    folder, settings = plan.folder, Settings.parse(plan.document.unwrap())
    root = storage_root(settings.output.storage, folder)
    require_storage(root, folder)
    (folder / _UNDER_WAY).touch()
    for ending in ("-wal", "-shm") if plan.label.source_file else ():
        (folder / f"{plan.label.source_file}{ending}").unlink(missing_ok=True)
    with ZipFile(plan.file) as archive, scratch_folder(folder) as scratch:
        for entry in archive.namelist():
            part, _, name = entry.partition("/")
            place = {FOLDER: folder, STORAGE: root, TABLES: scratch}.get(part)
            # A bucket that has outlived the rest knows of later erasures.
            is_newer = name in {KEY_FILE, RECORD_FILE} and (root / name).exists()
            if place is not None and name != SETTINGS_FILE and not is_newer:
                log.debug("Unpacking %s", PurePosixPath(name).parent)
                with archive.open(entry) as packed:
                    write_stream(place / name, packed)
        if not plan.keeps_tables:
            day = today() if today else datetime.now(settings.schedule.timezone).date()
            _fill_tables(_output(settings, plan.environment, folder), settings, scratch, day)
    write_document(folder, plan.document)
    with open_workspace(folder, plan.environment, today, is_claiming=True) as workspace:
        workspace.publishers.claim(beside_others=plan.keeps_tables and root is not folder)
        apply_erasures(workspace, after_restoring=True)
        try:
            for needed in source_tables(workspace.source, settings):
                needed.table.require_table()
        except ChurnError as error:
            log.warning("The next run needs the source. %s", error)
    (folder / _UNDER_WAY).unlink()
    log.info(
        "Restored: the workspace as of %s. Run `churn check`", f"{plan.label.made_at:%F %R} UTC"
    )
    if not plan.keeps_tables:
        log.warning(
            "Point the CRM at these tables, and grant it access: the old views no longer change."
        )


def _read_label(file: Path) -> tuple[Label, str]:
    """Return an archive's label and its settings, once all of it has proved readable."""
    try:
        with ZipFile(file) as archive:
            leads_outside = any({"", ".."} & {*name.split("/")} for name in archive.namelist())
            if leads_outside or archive.testzip():
                raise BadZipFile
            label = Label.model_validate_json(archive.read(LABEL_FILE))
            written = archive.read(f"{FOLDER}/{SETTINGS_FILE}").decode("utf-8-sig")
    except (BadZipFile, KeyError, ValueError, zlib.error):
        raise UsageError(
            f"{file.name} is not a whole archive of `churn backup`. Use another."
        ) from None
    except (FileNotFoundError, IsADirectoryError):
        raise UsageError(f"There is no file {file}.") from None
    if label.revision > REVISION or label.format > 1:
        raise UsageError(f"{file.name} was written by a newer release. Upgrade the package.")
    return label, written


def _output(settings: Settings, environment: Environment, folder: Path) -> Database:
    return Database(
        environment.output_url or source_url(settings, environment), folder, create=True
    )


def _last_run(output: Database, settings: Settings) -> int:
    """Return the number of the last run in the tables, or 0 if there is none."""
    prefix = settings.output.prefix
    if output.is_sqlite and not Path(str(output.url.database)).exists():
        return 0
    try:
        with output.reading() as connection:
            if not all(sa.inspect(connection).has_table(prefix + n) for n in ("state", "runs")):
                return 0
            owner = connection.scalar(sa.text(f"SELECT workspace FROM {prefix}state"))
            if owner not in {None, settings.id}:
                raise UsageError(
                    f"The tables {prefix}* belong to another workspace. Give another --prefix."
                )
            return connection.scalar(sa.text(f"SELECT max(run_number) FROM {prefix}runs")) or 0
    finally:
        output.engine.dispose()


def _require_nothing_newer(output: Database, archived: Settings, label: Label) -> None:
    """Raise if the tables that were archived are in this database, and keep more customers out."""
    prefix = archived.output.prefix
    try:
        is_there = _last_run(output, archived) > 0
    except UsageError:  # those are another workspace's
        return
    counts = count_kept_off(output, prefix) if is_there else {}
    newer = [
        f"{n - label.kept_off[name]:,} in {prefix}{name}"
        for name, n in counts.items()
        if n > label.kept_off[name]
    ]
    if newer:
        raise UsageError(
            f"This database has rows that the archive lacks ({', '.join(newer)}), so those "
            "customers would be listed. Make a new backup; if the folder is lost, first restore "
            "without --prefix."
        )


def _fill_tables(output: Database, settings: Settings, files: Path, today: date) -> None:
    try:
        load_tables(Tables(output, settings, today), files, today)
    finally:
        output.engine.dispose()
