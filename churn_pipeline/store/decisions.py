"""The table of decisions."""

import getpass
from datetime import date

import sqlalchemy as sa

from churn_pipeline.domain.decisions import Decision, DecisionKind, Ledger
from churn_pipeline.store.database import Tables, now

PIPELINE = "the pipeline"


class Decisions:
    def __init__(self, tables: Tables) -> None:
        self._tables, self._table = tables, tables["decisions"]

    def ledger(self) -> Ledger:
        statement = self._table.select().order_by("decision_number")
        return Ledger(tuple(self._tables.select(Decision, statement)))

    def add(self, *decisions: sa.Insert) -> None:
        """Record all of these, or none."""
        with self._tables.database.writing() as connection:
            for decision in decisions:
                connection.execute(decision)

    def new(
        self,
        kind: DecisionKind,
        subject: str = "",
        detail: object = "",
        *,
        by: str | None = None,
        since: date | None = None,
        after_run: int | None = None,
    ) -> sa.Insert:
        """Return the statement that records a decision, by default that of this process's user."""
        last_run = sa.select(sa.func.coalesce(sa.func.max(self._tables["runs"].c.run_number), 0))
        return self._table.insert().values(
            kind=kind,
            subject=subject,
            detail=str(detail),
            after_run=last_run.scalar_subquery() if after_run is None else after_run,
            since=since,
            made_at=now(),
            made_by=by or _user(),
        )


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
