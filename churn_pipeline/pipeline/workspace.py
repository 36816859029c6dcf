"""An open workspace. `steps` and the workflows take it apart, and hand on only what is needed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import TypeVar

from churn_pipeline.campaign.contacts import Contacts
from churn_pipeline.checks.suite_files import SuiteFiles
from churn_pipeline.connections.databases import Database
from churn_pipeline.connections.folders import Place, scratch_folder
from churn_pipeline.domain.errors import DamagedFileError, UsageError
from churn_pipeline.domain.settings import REPORTS_FOLDER, Settings
from churn_pipeline.features.labels import Labels
from churn_pipeline.history.archive import Archive
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.modeling.model_store import ModelStore
from churn_pipeline.modeling.versions import Models
from churn_pipeline.pipeline.publishers import Publishers
from churn_pipeline.store.outreach import Outreach
from churn_pipeline.store.store import Store

log = logging.getLogger(__name__)

Result = TypeVar("Result")
ReadSource = Callable[[date, Path, Snapshot | None], Snapshot]


@dataclass(frozen=True, kw_only=True)
class Workspace:
    folder: Path  # on this machine
    today: Callable[[], date]
    source: Database
    read_source: ReadSource
    archive: Archive
    suites: SuiteFiles
    real_outreach: Outreach  # the store's own, except in a backtest
    publishers: Publishers
    alert_urls: list[str]
    _models: dict[str, Models] = field(default_factory=dict, init=False)

    @property
    def settings(self) -> Settings:
        return self.archive.settings

    @property
    def store(self) -> Store:
        return self.archive.store

    @property
    def reports(self) -> Place:
        return self.archive.root / REPORTS_FOLDER

    @property
    def model_files(self) -> ModelStore:
        return ModelStore(self.archive.root / "models", self.folder)

    def models(self, snapshot: Snapshot | None = None) -> Models:
        """Return the versions as they stand on a snapshot's date, by default on the latest."""
        snapshot = snapshot or self.archive.latest()
        if snapshot is None:
            return Models(self.model_files, self.store, self.settings, None)
        # Steps that run in one process share what they have opened and worked out.
        if (models := self._models.get(key := str(snapshot.folder))) is None:
            contacts, horizon = self.contacts(snapshot), self.settings.source.churn_horizon
            history = self.archive.history(snapshot)
            labels = Labels(
                self.settings, history, lambda day, ids: contacts.weights(day, horizon, ids)[0]
            )
            self._models.clear()
            models = self._models[key] = Models(self.model_files, self.store, self.settings, labels)
        return models

    def despite_damage(self, work: Callable[[], Result]) -> Result:
        """Do the work, and do it again without any file of the history that proves damaged."""
        while True:
            try:
                return work()
            except DamagedFileError as error:
                if not self.archive.set_aside(error.file):
                    raise
                log.warning("History does without a file: %s", error)
                self.forget_conclusions()

    def forget_conclusions(self) -> None:
        """Drop what this process has worked out, once the history has changed under it."""
        self._models.clear()
        self.archive.close_snapshots()

    def labels(self, snapshot: Snapshot) -> Labels:
        labels = self.models(snapshot).labels
        assert labels
        return labels

    def contacts(self, snapshot: Snapshot) -> Contacts:
        return Contacts(self.real_outreach, snapshot.manifest.as_of)

    @contextmanager
    def some_snapshot(self, *, fresh: bool = False) -> Iterator[Snapshot]:
        """Yield the latest sound snapshot or, if there is none, a passing look at the source."""
        with scratch_folder(self.folder) as scratch:
            stored = None if fresh else self.archive.for_today()
            snapshot = stored or self.read_source(self.today(), scratch, None)
            if snapshot.manifest.missing or snapshot.manifest.is_empty:
                raise UsageError("The source is empty or lacks a column. `churn check` says which.")
            yield snapshot
