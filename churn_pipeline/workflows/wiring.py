"""The composition root: settings and environment into the context that stages are handed."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from pathlib import Path
from typing import Any

from pydantic_settings import BaseSettings, SettingsConfigDict

from churn_pipeline.checks.suite_files import SuiteFiles
from churn_pipeline.connections.databases import Database, parse_url, without_password
from churn_pipeline.connections.folders import Place, require_storage, storage_root
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.extraction import FEWEST_PART_ROWS, take_snapshot
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.modeling.model_store import ModelStore
from churn_pipeline.pipeline.context import Context
from churn_pipeline.sources.table import SourceTable
from churn_pipeline.store.alert_log import AlertLog
from churn_pipeline.store.database import Store
from churn_pipeline.store.forgotten import Forgotten
from churn_pipeline.store.outcomes import Outcomes
from churn_pipeline.store.outreach import Outreach
from churn_pipeline.store.publishing import Publisher
from churn_pipeline.store.registry import Registry
from churn_pipeline.store.requests import TrainingRequests
from churn_pipeline.store.runs import Runs
from churn_pipeline.workflows.workspace import REPORTS_FOLDER, SUITES_FOLDER, read_settings


class Environment(BaseSettings):
    """The settings that may hold secrets, and so stay out of `churn.toml`."""

    model_config = SettingsConfigDict(env_prefix="CHURN_", env_ignore_empty=True)

    database_url: str | None = None
    output_url: str | None = None
    alert_urls: str = ""

    def alert_addresses(self) -> list[str]:
        # A comma inside one URL, as between e-mail recipients, does not end it.
        return [url for url in re.split(r"[\s,]+(?=\w+://)|\s+", self.alert_urls.strip()) if url]


@contextmanager
def open_workspace(
    folder: Path,
    environment: Environment | None = None,
    today: Callable[[], date] | None = None,
) -> Iterator[Context]:
    folder, environment = folder.resolve(), environment or Environment()
    settings = read_settings(folder)
    source = Database(_source_url(settings, environment), folder)
    output = (
        Database(environment.output_url, folder, create=True) if environment.output_url else source
    )
    try:
        root = storage_root(settings.output.storage, folder)
        require_storage(root, folder)
        own = stores(folder, root, output, settings)
        forgotten = Forgotten(own["store"], root)
        suites = SuiteFiles(
            folder / SUITES_FOLDER, None if root is folder else root / SUITES_FOLDER
        )

        def read_source(as_of: date, into: Path) -> Snapshot:
            table, rows = SourceTable(source, settings.source.table, settings.source.query), None
            if (shards := settings.airflow.shards) > 1:  # so that each has a part, if it can
                rows = max(suites.main()["meta"].get("rows", 0) // shards + 1, FEWEST_PART_ROWS)
            return take_snapshot(table, settings, as_of, into, forgotten.among, rows)

        yield Context(
            settings=settings,
            today=today or (lambda: datetime.now(settings.schedule.timezone).date()),
            source_database=source,
            take_snapshot=read_source,
            suites=suites,
            alert_urls=environment.alert_addresses(),
            real_outreach=own["outreach"],
            forgotten=forgotten,
            **own,
        )
    finally:
        source.engine.dispose()
        output.engine.dispose()


def stores(folder: Path, root: Place, output: Database, settings: Settings) -> dict[str, Any]:
    """The parts of a context that a run writes to."""
    store = Store(output, settings)
    return {
        "folder": folder,
        "snapshots": root / "snapshots",
        "models": ModelStore(root / "models", folder),
        "store": store,
        "runs": Runs(store),
        "registry": Registry(store),
        "requests": TrainingRequests(store),
        "alerts": AlertLog(store),
        "publisher": Publisher(store),
        "outcomes": Outcomes(store),
        "outreach": Outreach(store),
        "exports": folder / "exports",
        "reports": root / REPORTS_FOLDER,
    }


def _source_url(settings: Settings, environment: Environment) -> str:
    written = settings.source.url
    if written and parse_url(without_password(parse_url(written))) != parse_url(written):
        raise UsageError(
            "source.url in churn.toml holds a password. Take it out, and put the whole URL in "
            "the environment variable CHURN_DATABASE_URL."
        )
    if url := environment.database_url or written:
        return url
    raise UsageError("No database is named. Set source.url in churn.toml, or CHURN_DATABASE_URL.")
