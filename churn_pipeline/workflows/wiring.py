"""The composition root: settings and environment into an open workspace."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import date, datetime
from os.path import relpath
from pathlib import Path

from pydantic_settings import BaseSettings, SettingsConfigDict

from churn_pipeline.checks.suite import possible_ranges
from churn_pipeline.checks.suite_files import SuiteFiles
from churn_pipeline.connections.databases import Database
from churn_pipeline.connections.folders import Place, require_storage, storage_root
from churn_pipeline.connections.queries import Queries
from churn_pipeline.connections.urls import has_password, has_secrets, parse_url
from churn_pipeline.domain.errors import UsageError, suggest
from churn_pipeline.domain.reason_codes import codes_of
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.archive import Archive
from churn_pipeline.history.extraction import FEWEST_PART_ROWS, Reader
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.pipeline.publishers import DEPLOYMENT, FOLDER, NAMED, Applicant, Publishers
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.store.database import Tables
from churn_pipeline.store.store import Store
from churn_pipeline.workflows.erasure import apply_erasures
from churn_pipeline.workflows.redefinitions import import_redefinitions
from churn_pipeline.workflows.workspace import SUITES_FOLDER, read_settings

log = logging.getLogger(__name__)

Opener = Callable[..., AbstractContextManager[Workspace]]  # takes `is_claiming`


class Environment(BaseSettings):
    """The settings that may hold secrets, and so stay out of `churn.toml`."""

    model_config = SettingsConfigDict(env_prefix="CHURN_", env_ignore_empty=True)

    database_url: str | None = None
    output_url: str | None = None
    alert_urls: str = ""
    publisher: str | None = None
    deployment: str | None = None  # which an Airflow task sets for its own process

    def alert_addresses(self) -> list[str]:
        # A comma inside one URL, as between e-mail recipients, does not end it.
        return [url for url in re.split(r"[\s,]+(?=\w+://)|\s+", self.alert_urls.strip()) if url]


@contextmanager
def open_workspace(
    folder: Path,
    environment: Environment | None = None,
    today: Callable[[], date] | None = None,
    *,
    is_claiming: bool = False,
) -> Iterator[Workspace]:
    folder, environment = folder.resolve(), environment or Environment()
    settings = read_settings(folder)
    today = today or (lambda: datetime.now(settings.schedule.timezone).date())
    source = Database(source_url(settings, environment), folder)
    output = (
        Database(environment.output_url, folder, create=True) if environment.output_url else source
    )
    try:
        root = storage_root(settings.output.storage, folder)
        require_storage(root, folder)
        suites = SuiteFiles(
            folder / SUITES_FOLDER, None if root is folder else root / SUITES_FOLDER
        )
        _require_known_names(settings, suites)
        applicant = _applicant(folder, root, output, environment)
        may_change = (lambda _: None) if is_claiming else applicant.require_right_to_change
        store, queries = Store(Tables(output, settings, today(), may_change), root), Queries(folder)
        archive, publishers = Archive(root, settings, store, queries), Publishers(store, applicant)
        if not (is_claiming or store.runs.find(1) or publishers.names()):
            applicant.require_no_past()

        def read_source(as_of: date, into: Path, before: Snapshot | None) -> Snapshot:
            rows, suite = None, suites.main()
            if (shards := settings.airflow.shards) > 1:  # so that each has a part, if it can
                rows = max(suite["meta"].get("rows", 0) // shards + 1, FEWEST_PART_ROWS)
            limits = possible_ranges(suite), archive.patience(as_of), today()
            reader = Reader(source, settings, queries, store.forgotten.among, rows, *limits)
            return reader(as_of, into, before)

        workspace = Workspace(
            folder=folder,
            today=today,
            source=source,
            read_source=read_source,
            archive=archive,
            publishers=publishers,
            suites=suites,
            real_outreach=store.outreach,
            alert_urls=environment.alert_addresses(),
        )
        if publishers.admit_us():
            import_redefinitions(store, suites, workspace.model_files)
            apply_erasures(workspace)
        yield workspace
    finally:
        source.engine.dispose()
        output.engine.dispose()


def _applicant(folder: Path, root: Place, output: Database, environment: Environment) -> Applicant:
    name = str(folder)
    if output.is_sqlite:  # as seen from the file, so that the two can be moved or copied together
        home = Path(str(output.url.database)).resolve().parent
        name = f'"{relpath(folder, home)}" as seen from the database'
    wider = environment.deployment and DEPLOYMENT + environment.deployment
    return Applicant(
        FOLDER + name, NAMED + environment.publisher if environment.publisher else wider, root
    )


def _require_known_names(settings: Settings, suites: SuiteFiles) -> None:
    """Tell a mistyped name from that of a column which is merely no longer used."""
    for name in settings.names_not_in_use:
        former, listed = suites.columns(), [*settings.columns.read, *settings.columns.ignore]
        listed += [spec.origin for spec in settings.source.event_specs]
        if name not in (*former, *codes_of(former)):
            known = [*listed, *codes_of(listed)] if name in settings.actions else listed
            raise UsageError(f'Wrong settings. There is no column "{name}". {suggest(name, known)}')


def source_url(settings: Settings, environment: Environment) -> str:
    written = settings.source.url
    remedy = "Take it out, and put the whole URL in the environment variable CHURN_DATABASE_URL."
    if written and has_password(parse_url(written)):
        raise UsageError(f"source.url in churn.toml holds a password. {remedy}")
    if written and has_secrets(parse_url(written)):  # which release 0.1.0 may have written there
        log.warning("source.url in churn.toml holds a token or a key. %s", remedy)
    if url := environment.database_url or written:
        return url
    raise UsageError("No database is named. Set source.url in churn.toml, or CHURN_DATABASE_URL.")
