"""Alerts as rows: raised once, delivered once, resolved when their cause has gone."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.store.database import Tables, now

DELIVER_RESOLVED_WITHIN = timedelta(days=7)


@dataclass(frozen=True, kw_only=True)
class AlertRecord:
    alert_number: int
    run_id: str | None
    kind: str
    subject: str
    severity: str
    message: str
    raised_at: datetime
    reached: list[str]  # hashes of the addresses that have had it
    delivered_at: datetime | None


class AlertLog:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._table = tables["alerts"]
        self._oldest_first = self._table.select().order_by("alert_number")

    def add(self, alert: Alert, run_id: str | None) -> None:
        identity = {"kind": alert.kind, "subject": alert.subject}
        with self._tables.changing_state() as (connection, _):
            twin = self._table.update().filter_by(resolved_at=None, **identity)
            if not connection.execute(twin.values(message=alert.message)).rowcount:
                connection.execute(
                    self._table.insert().values(
                        **identity,
                        run_id=run_id,
                        severity=alert.severity,
                        message=alert.message,
                        raised_at=now(),
                        reached=[],
                    )
                )

    def hold(self, kind: AlertKind, messages: dict[str, str], run_id: str | None) -> None:
        """Keep open an alert for each of these subjects, and no other of this kind."""
        for subject, message in messages.items():
            self.add(Alert(kind, message, subject), run_id)
        self.resolve(kind, except_subjects=[*messages])

    def resolve(self, *kinds: AlertKind, except_subjects: Collection[str] = ()) -> None:
        columns = self._table.c
        self._tables.change(
            self._table.update()
            .filter_by(resolved_at=None)
            .where(columns.kind.in_(kinds), columns.subject.not_in(except_subjects))
            .values(resolved_at=now())
        )

    def open(self) -> list[AlertRecord]:
        return self._tables.select(AlertRecord, self._oldest_first.filter_by(resolved_at=None))

    def undelivered(self) -> list[AlertRecord]:
        columns = self._table.c
        of_interest = columns.resolved_at.is_(None) | (
            columns.raised_at > now() - DELIVER_RESOLVED_WITHIN
        )
        statement = self._oldest_first.filter_by(delivered_at=None).where(of_interest)
        return self._tables.select(AlertRecord, statement)

    def record_delivery(self, number: int, reached: list[str], *, complete: bool) -> None:
        self._tables.change(
            self._table.update()
            .filter_by(alert_number=number)
            .values(reached=reached, delivered_at=now() if complete else None)
        )
