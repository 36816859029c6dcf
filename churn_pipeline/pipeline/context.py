"""What every stage is handed."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

from churn_pipeline.campaign.scores import StoredScores
from churn_pipeline.checks.suite_files import SuiteFiles
from churn_pipeline.connections.databases import Database
from churn_pipeline.connections.folders import MANIFEST, Place
from churn_pipeline.domain.schema import Definition
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.modeling.model_store import ModelStore
from churn_pipeline.sources.table import SourceTable
from churn_pipeline.store.alert_log import AlertLog
from churn_pipeline.store.database import Store
from churn_pipeline.store.forgotten import Forgotten
from churn_pipeline.store.outcomes import Outcomes
from churn_pipeline.store.outreach import Outreach
from churn_pipeline.store.publishing import Publisher
from churn_pipeline.store.registry import Registry
from churn_pipeline.store.requests import TrainingRequests
from churn_pipeline.store.runs import Run, Runs, RunStatus


@dataclass(frozen=True, kw_only=True)
class Context:
    settings: Settings
    today: Callable[[], date]
    source_database: Database
    take_snapshot: Callable[[date, Path], Snapshot]  # into an empty folder
    folder: Path  # the workspace, on this machine
    snapshots: Place
    reports: Place
    exports: Path
    suites: SuiteFiles
    models: ModelStore
    store: Store
    runs: Runs
    registry: Registry
    requests: TrainingRequests
    alerts: AlertLog
    publisher: Publisher
    outcomes: Outcomes
    outreach: Outreach
    real_outreach: Outreach  # the same, except in a backtest
    forgotten: Forgotten
    alert_urls: list[str]

    def source(self) -> SourceTable:
        source = self.settings.source
        return SourceTable(self.source_database, source.table, source.query)

    def snapshot(self, snapshot_id: str) -> Snapshot:
        return Snapshot.open(self.snapshots / snapshot_id)

    def validated_snapshots(self, **equal: Any) -> Iterator[Snapshot]:
        """Newest first, those that are stored and whose columns mean what they mean today."""
        redefined = self.redefined().values()
        for run in self.runs.extracts(validated=True, **equal):
            if any(run.started_at < moment for moment in redefined):
                return
            if (snapshot := self.stored_snapshot(run)) and snapshot.manifest.serves(self.settings):
                yield snapshot

    def latest_validated(self) -> Snapshot | None:
        """The one snapshot that training may use."""
        return next(self.validated_snapshots(), None)

    def stored_snapshot(self, run: Run) -> Snapshot | None:
        is_stored = (self.snapshots / run.snapshot_id / MANIFEST).exists()
        return self.snapshot(run.snapshot_id) if is_stored else None

    def scores(self, run: Run, version: str | None = None) -> StoredScores:
        return StoredScores(self.snapshots / run.scores_folder, version or str(run.model_version))

    def redefined(self) -> dict[str, datetime]:
        """Accepting changed data redefines a column, which rules out the models built before."""
        written = self.suites.main()["meta"].get("redefined", {})
        return {name: datetime.fromisoformat(moment) for name, moment in written.items()}

    def definition(self) -> Definition:
        source, redefined = self.settings.source, self.redefined()

        def dated(name: str, meaning: str) -> str:
            return f"{meaning} since {redefined[name]}" if name in redefined else meaning

        label = source.meaning
        point_in_time = not source.shows_leavers or self.store.state().history_label == label
        columns = self.settings.learned_columns(point_in_time=point_in_time)
        return Definition(
            label=label,
            features={name: dated(name, kind.value) for name, kind in columns.items()},
            horizon=source.churn_horizon.text if point_in_time else None,
        )

    @contextmanager
    def stage(self, run_id: str, name: str) -> Iterator[Run]:
        """Time one stage of a run. Repeating a stage reopens a run that it had ended."""
        self.runs.reopen(run_id)
        started = time.perf_counter()
        yield self.runs.get(run_id)
        timings = self.runs.get(run_id).timings or {}
        self.runs.update(run_id, timings=timings | {name: round(time.perf_counter() - started, 3)})

    def is_published(self, run_id: str) -> bool:
        return self.runs.get(run_id).status == RunStatus.PUBLISHED
