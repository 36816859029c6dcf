"""The record of each run."""

from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum
from secrets import token_hex
from typing import Any

import sqlalchemy as sa

from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.domain.run_kind import RunKind
from churn_pipeline.store.database import Tables, now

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
    kind: RunKind
    went_live: bool  # the CRM has seen its list
    is_expired: bool  # its list has been deleted for its age
    is_retracted: bool  # a person has since declared its night unsound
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
    movement: dict[str, int] | None  # of customers, since the last sound run
    drift: dict[str, float] | None
    timings: dict[str, float] | None
    started_at: datetime
    finished_at: datetime | None

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", RunKind(self.kind))

    @property
    def reuses_snapshot(self) -> bool:
        return self.snapshot_id != self.run_id

    @property
    def is_resumable(self) -> bool:
        return self.origin != COMMAND_LINE and self.kind != RunKind.DRY

    @property
    def scores_folder(self) -> str:
        return f"{self.run_id}.scores"


def unfinished(runs: list[Run]) -> list[Run]:
    """Return those still running, and the newest if it failed in a DAG, where it may be cleared."""
    newest = max(runs, key=lambda run: run.run_number, default=None)
    return [
        run
        for run in runs
        if run.status == RunStatus.RUNNING
        or (run is newest and run.status == RunStatus.FAILED and run.is_resumable)
    ]


def last_of_each_day(newest_first: list[Run]) -> dict[date, Run]:
    """Return each day's last run, oldest day first."""
    return dict(sorted({run.as_of: run for run in reversed(newest_first)}.items()))


class Runs:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._table = tables["runs"]
        self._newest_first = self._table.select().order_by(self._table.c.run_number.desc())

    def start(
        self, as_of: date, origin: str, kind: RunKind, horizon: str | None, snapshot_id: str | None
    ) -> Run:
        run_id = f"{as_of:%Y%m%d}-{token_hex(4)}"
        self._tables.change(
            self._table.insert().values(
                run_id=run_id,
                as_of=as_of,
                data_date=as_of,
                status=RunStatus.RUNNING,
                origin=origin,
                kind=kind,
                dry_run=kind == RunKind.DRY,  # these two are for people's queries
                is_past=kind == RunKind.REPLAY,
                horizon=horizon,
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
        return self._tables.select(Run, self._newest_first.filter_by(**equal).limit(limit))

    def observations(self, limit: int | None = None, **equal: Any) -> list[Run]:
        """Return the runs that read how the source was on their day, newest first.

        Those of retracted nights are left out, here and so in all that follows from history.
        """
        columns, kinds = self._table.c, [kind for kind in RunKind if kind.observes]
        statement = self._newest_first.filter_by(is_retracted=False, **equal).where(
            columns.kind.in_(kinds), columns.source_rows.is_not(None)
        )
        return self._tables.select(Run, statement.limit(limit))

    def lists(self) -> list[Run]:
        """The runs whose lists the CRM has seen, newest first."""
        return self.find(went_live=True)

    def live(self) -> Run | None:
        """The run whose list the CRM sees."""
        pointer = sa.select(self._tables["state"].c.list_run_number).scalar_subquery()
        return next(iter(self.find(run_number=pointer)), None)

    def is_past(self, run: Run) -> bool:
        """Whether a replay or a dry run is for a date that has been overtaken."""
        if run.kind != RunKind.DRY:
            return run.kind == RunKind.REPLAY
        live = self.live()
        return run.reuses_snapshot or (live is not None and run.as_of < live.as_of)

    def is_overtaken(self, run: Run) -> bool:
        """Whether the live list comes from a later reading, as when an old task is cleared."""
        live = self.live()
        return live is not None and self.get(live.snapshot_id).run_number > run.run_number

    def published_before(self, run: Run) -> Run | None:
        """The run whose list this one follows."""
        columns = self._table.c
        statement = (
            self._table.select()
            .filter_by(went_live=True, is_retracted=False)
            # A second run on one day must not hide that day's arrivals from the team.
            .where(columns.as_of < run.as_of)
            .order_by(columns.as_of.desc(), columns.run_number.desc())
        )
        return next(iter(self._tables.select(Run, statement.limit(1))), None)

    def update(self, run_id: str, **values: Any) -> None:
        self._tables.change(self._table.update().filter_by(run_id=run_id).values(**values))

    def end_unpublished(self, run_id: str, status: RunStatus, message: str) -> None:
        self._tables.change(
            self._table.update()
            .filter_by(run_id=run_id, status=RunStatus.RUNNING)
            .values(status=status, message=message, finished_at=now())
        )

    def reopen(self, run_id: str) -> None:
        self._tables.change(
            self._table.update()
            .filter_by(run_id=run_id)
            .where(self._table.c.status.in_([RunStatus.BLOCKED, RunStatus.FAILED]))
            .values(status=RunStatus.RUNNING, message=None, finished_at=None)
        )

    def delete(self, run_id: str) -> None:
        self._tables.change(self._table.delete().filter_by(run_id=run_id))
