"""The record of each run."""

from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum
from secrets import token_hex
from typing import Any

import sqlalchemy as sa

from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.store.database import Store, now

COMMAND_LINE = "cli"


class RunStatus(StrEnum):
    RUNNING = "running"
    PUBLISHED = "published"
    BLOCKED = "blocked"
    FAILED = "failed"


@dataclass(frozen=True, kw_only=True)
class Run:
    run_number: int
    run_id: str
    as_of: date
    data_date: date  # of a dated source, that of its newest rows
    status: str
    origin: str  # the command line, or the DAG run
    dry_run: bool
    is_past: bool  # it is for a date that has been overtaken, so it trains and alerts on nothing
    is_expired: bool  # its list has been deleted for its age
    validated: bool
    snapshot_id: str  # the run's own id, unless it replays an earlier date
    meaning: str | None  # of leaving
    model_version: str | None
    message: str | None
    content_hash: str | None
    source_rows: int | None
    leavers: int | None
    repeated_rows: int | None
    scored: int | None
    listed: int | None
    controls: int | None
    expected_precision: float | None
    expected_recall: float | None
    value_at_risk: float | None
    medium_from: float | None
    high_from: float | None
    control_share: float | None
    horizon: str | None
    findings: list[dict[str, Any]] | None
    drift: dict[str, float] | None
    timings: dict[str, float] | None
    started_at: datetime
    finished_at: datetime | None

    @property
    def is_replay(self) -> bool:
        return self.snapshot_id != self.run_id

    @property
    def is_real(self) -> bool:
        """Whether it tells how the source is now."""
        return not (self.dry_run or self.is_past)

    @property
    def is_resumable(self) -> bool:
        return self.origin != COMMAND_LINE and not self.dry_run

    @property
    def scores_folder(self) -> str:
        return f"{self.run_id}.scores"


def unfinished(runs: list[Run]) -> list[Run]:
    """With the newest if it failed in a DAG: clearing one shard there must not cost the others."""
    newest = max(runs, key=lambda run: run.run_number, default=None)
    return [
        run
        for run in runs
        if run.status == RunStatus.RUNNING
        or (run is newest and run.status == RunStatus.FAILED and run.is_resumable)
    ]


def last_of_each_day(newest_first: list[Run]) -> dict[date, Run]:
    """Oldest first."""
    return dict(sorted({run.as_of: run for run in reversed(newest_first)}.items()))


class Runs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._table = store.table("runs")
        self._newest_first = self._table.select().order_by(self._table.c.run_number.desc())

    def start(
        self, as_of: date, origin: str, *, dry_run: bool, is_past: bool, snapshot_id: str | None
    ) -> Run:
        run_id = f"{as_of:%Y%m%d}-{token_hex(4)}"
        self._store.change(
            self._table.insert().values(
                run_id=run_id,
                as_of=as_of,
                data_date=as_of,
                status=RunStatus.RUNNING,
                origin=origin,
                dry_run=dry_run,
                is_past=is_past,
                validated=False,
                snapshot_id=snapshot_id or run_id,
                started_at=now(),
            )
        )
        return self.get(run_id)

    def get(self, run_id: str) -> Run:
        if found := self.find(run_id=run_id):
            return found[0]
        raise ChurnError(f"There is no run {run_id}. Start a new run.")

    def find(self, limit: int | None = None, **equal: Any) -> list[Run]:
        """Runs whose columns have these values, newest first."""
        return self._store.select(Run, self._newest_first.filter_by(**equal).limit(limit))

    def extracts(self, limit: int | None = None, **equal: Any) -> list[Run]:
        """Real runs that read the source, newest first."""
        columns = self._table.c
        statement = self._newest_first.filter_by(dry_run=False, is_past=False, **equal).where(
            columns.source_rows.is_not(None)
        )
        return self._store.select(Run, statement.limit(limit))

    def lists(self) -> list[Run]:
        """The runs whose lists the CRM has seen, newest first."""
        return self.find(status=RunStatus.PUBLISHED, is_past=False)

    def live(self) -> Run | None:
        """The run whose list the CRM sees."""
        pointer = sa.select(self._store.table("state").c.list_run_number).scalar_subquery()
        return next(iter(self.find(run_number=pointer)), None)

    def published_before(self, run: Run) -> Run | None:
        """The run whose list this one follows."""
        columns = self._table.c
        statement = (
            self._table.select()
            .filter_by(status=RunStatus.PUBLISHED, is_past=False)
            # A second run on one day must not hide that day's arrivals from the team.
            .where(columns.as_of < run.as_of)
            .order_by(columns.as_of.desc(), columns.run_number.desc())
        )
        return next(iter(self._store.select(Run, statement.limit(1))), None)

    def update(self, run_id: str, **values: Any) -> None:
        self._store.change(self._table.update().filter_by(run_id=run_id).values(**values))

    def end_unpublished(self, run_id: str, status: RunStatus, message: str) -> None:
        self._store.change(
            self._table.update()
            .filter_by(run_id=run_id, status=RunStatus.RUNNING)
            .values(status=status, message=message, finished_at=now())
        )

    def reopen(self, run_id: str) -> None:
        self._store.change(
            self._table.update()
            .filter_by(run_id=run_id)
            .where(self._table.c.status.in_([RunStatus.BLOCKED, RunStatus.FAILED]))
            .values(status=RunStatus.RUNNING, message=None, finished_at=None)
        )

    def delete(self, run_id: str) -> None:
        self._store.change(self._table.delete().filter_by(run_id=run_id))
