"""Requests to retrain. They are rows, so that none is lost while nothing is there to train."""

from dataclasses import dataclass
from datetime import datetime

from churn_pipeline.domain.retraining import Trigger
from churn_pipeline.store.database import Tables, now


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    request_number: int
    trigger: str
    reason: str
    model_version: str | None  # set once trained; the request stays open until the verdict
    requested_at: datetime
    started_at: datetime | None


class TrainingRequests:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._table = tables["training_requests"]

    def open(self) -> list[TrainingRequest]:
        """Oldest first."""
        statement = self._table.select().filter_by(closed_at=None).order_by("request_number")
        return self._tables.select(TrainingRequest, statement)

    def add(self, trigger: Trigger, reason: str) -> None:
        if not any(r.trigger == trigger and r.started_at is None for r in self.open()):
            self._tables.change(
                self._table.insert().values(trigger=trigger, reason=reason, requested_at=now())
            )

    def start(self) -> None:
        self._tables.change(self._table.update().filter_by(closed_at=None).values(started_at=now()))

    def answer(self, last_number: int, version: str) -> None:
        """One training answers every request made before it began."""
        self._tables.change(
            self._table.update()
            .filter_by(closed_at=None)
            .where(self._table.c.request_number <= last_number)
            .values(model_version=version)
        )

    def close(self, version: str | None) -> None:
        """Close those that `version` answered or, given None, withdraw the unanswered ones."""
        self._tables.change(
            self._table.update()
            .filter_by(closed_at=None, model_version=version)
            .values(closed_at=now())
        )
