"""Which model versions exist, and which one is the champion."""

from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from churn_pipeline.domain.decisions import DecisionKind
from churn_pipeline.domain.errors import TransientError, UsageError
from churn_pipeline.store.database import State, Tables, now
from churn_pipeline.store.decisions import Decisions


class ModelStatus(StrEnum):
    CHAMPION = "champion"
    PENDING = "pending"
    REFUSED = "refused"
    RETIRED = "retired"


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    model_version: str
    status: str
    trigger: str
    recall: float | None
    recall_low: float | None
    recall_high: float | None
    reason: str
    passed: bool | None  # None until it has been evaluated
    judged_against: str | None
    replaced: str | None  # where a rollback from this version goes
    checksum: str
    as_of: date
    trained_at: datetime
    promoted_at: datetime | None


class Registry:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._table = tables["models"]
        self._state = tables["state"]

    def all(self) -> list[ModelRecord]:
        """Newest first."""
        statement = self._table.select().order_by(self._table.c.trained_at.desc())
        return self._tables.select(ModelRecord, statement)

    def get(self, version: str) -> ModelRecord:
        statement = self._table.select().filter_by(model_version=version)
        if found := self._tables.select(ModelRecord, statement):
            return found[0]
        raise UsageError(f'There is no model "{version}". `churn models` lists the versions.')

    def awaiting_approval(self) -> ModelRecord | None:
        return next((m for m in self.all() if m.status == ModelStatus.PENDING and m.passed), None)

    def add(self, version: str, *, trigger: str, as_of: date, checksum: str) -> None:
        self._tables.change(
            self._table.insert().values(
                model_version=version,
                status=ModelStatus.PENDING,
                trigger=trigger,
                reason="not evaluated yet",
                checksum=checksum,
                as_of=as_of,
                trained_at=now(),
            )
        )

    def update(self, version: str, **values: Any) -> None:
        self._tables.change(self._updating(version).values(**values))

    def retire_older_pending(self, version: str) -> None:
        self._tables.change(
            self._table.update()
            .filter_by(status=ModelStatus.PENDING)
            .where(self._table.c.trained_at < self.get(version).trained_at)
            .values(status=ModelStatus.RETIRED)
        )

    def crown(self, version: str, *, seen: State, how: DecisionKind, by: str | None = None) -> None:
        """Make a version the champion, unless the champion has changed since `seen` was read."""
        rollback = how == DecisionKind.ROLLED_BACK
        with self._tables.changing_state() as (connection, state):
            if (state.champion, state.pinned) != (seen.champion, seen.pinned):
                raise TransientError(
                    f"The champion changed to {state.champion} meanwhile. "
                    "Look at `churn models` and try again."
                )
            values: dict[str, Any] = {"status": ModelStatus.CHAMPION, "promoted_at": now()}
            if state.champion != version:
                connection.execute(
                    self._updating(state.champion).values(status=ModelStatus.RETIRED)
                )
                # Going back leaves the way further back as it was.
                if how in {DecisionKind.PROMOTED, DecisionKind.PREFERRED}:
                    values["replaced"] = state.champion
            connection.execute(self._updating(version).values(**values))
            connection.execute(self._state.update().values(champion=version, pinned=rollback))
            connection.execute(
                Decisions(self._tables).new(how, version, state.champion or "", by=by)
            )

    def release(self) -> None:
        self._tables.change(self._state.update().values(pinned=False))

    def _updating(self, version: str | None) -> sa.Update:
        return self._table.update().filter_by(model_version=version)
