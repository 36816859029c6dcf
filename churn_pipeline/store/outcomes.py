"""Who has left, and how past lists turned out."""

from dataclasses import asdict
from datetime import date

import pyarrow as pa
import sqlalchemy as sa

from churn_pipeline.connections.arrow_writer import append_rows
from churn_pipeline.domain.performance import EVERYONE, Performance
from churn_pipeline.store.database import Store


class Outcomes:
    def __init__(self, store: Store) -> None:
        self._store = store

    def record_departures(self, day: date, ids: pa.ChunkedArray) -> None:
        """In place of those that an earlier run found on that day, or dated ahead of it."""
        table = self._store.table("departures")
        with self._store.database.writing() as connection:
            connection.execute(table.delete().where(table.c.left_on >= day))
            rows = pa.table({"customer_id": ids, "left_on": pa.repeat(day, len(ids))})
            append_rows(connection, table, rows)

    def retract_departures(self, ids: pa.ChunkedArray, after: date) -> None:
        table = self._store.table("departures")
        for start in range(0, len(ids), 10_000):
            some = table.c.customer_id.in_(ids[start : start + 10_000].to_pylist())
            self._store.change(table.delete().where(table.c.left_on > after, some))

    def discard_departures(self, before: date) -> None:
        table = self._store.table("departures")
        self._store.change(table.delete().where(table.c.left_on < before))

    def departures(self, after: date, until: date) -> pa.Table:
        condition = f"left_on > '{after}' AND left_on <= '{until}'"
        return self._store.customer_rows("departures", condition, left_on=pa.date32())

    def count_departures(self, after: date) -> int:
        table = self._store.table("departures")
        with self._store.database.reading() as connection:
            return connection.scalar(sa.select(sa.func.count()).where(table.c.left_on > after)) or 0

    def record_performance(self, rows: list[Performance]) -> None:
        table = self._store.table("performance")
        with self._store.changing_state() as (connection, _):
            connection.execute(table.delete().filter_by(as_of=rows[0].as_of))
            connection.execute(table.insert(), [asdict(row) for row in rows])

    def overall(self) -> list[Performance]:
        """Of each measured list, oldest first."""
        statement = self._store.table("performance").select().filter_by(segment_by=EVERYONE)
        return self._store.select(Performance, statement.order_by("as_of"))

    def by_segment(self, since: date) -> list[Performance]:
        table = self._store.table("performance")
        return self._store.select(Performance, table.select().where(table.c.as_of >= since))
