"""Who has been listed, who has been contacted, and who must not be."""

from collections.abc import Collection
from datetime import date, timedelta
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from churn_pipeline.connections.arrow_reader import column_types, join_arrays, read_parts
from churn_pipeline.store.database import Store
from churn_pipeline.store.run_rows import LIST
from churn_pipeline.store.runs import Run, Runs


class Outreach:
    def __init__(self, store: Store) -> None:
        self._store = store

    def listed(self, run: Run | None) -> pa.ChunkedArray:
        """The control group included."""
        return self._store.customer_rows(LIST, f"run_number = {run.run_number if run else 0}")[0]

    def suppressed(self, day: date) -> pa.ChunkedArray:
        # SQLite stores any text as a date. One that it cannot read holds for ever.
        condition = f"date(until) IS NULL OR date(until) >= '{day}'"
        return self._store.customer_rows("suppressions", condition)[0]

    def cooling_down(self, day: date, days: int, *, is_past: bool = False) -> pa.ChunkedArray:
        # With 30 days, whoever was contacted on 1 March may be listed again on 31 March.
        recent = f"date(contacted_on) > '{day - timedelta(days)}'"
        recent += f" AND date(contacted_on) <= '{day}'" if is_past else ""
        condition = f"date(contacted_on) IS NULL OR ({recent})" if days else "1 = 0"
        return self._store.customer_rows("contacts", condition)[0]

    def has_contacts(self, start: date, end: date) -> bool:
        day = sa.func.date(sa.column("contacted_on"))
        statement = sa.select(1).select_from(sa.table(f"{self._store.prefix}contacts"))
        statement = statement.where(day >= sa.text(f"'{start}'"), day < sa.text(f"'{end}'"))
        with self._store.database.reading() as connection:
            return connection.scalar(statement.limit(1)) is not None

    def listed_on(self, runs: Collection[int]) -> pa.Table:
        """Everyone on these consecutive lists, with `is_control`."""
        # Those on the first that is still stored, and whoever arrived later.
        first = f"(SELECT min(run_number) FROM {self._store.prefix}{LIST} WHERE {_among(runs)})"
        condition = f"{_among(runs)} AND (is_new OR run_number = {first})"
        return self._store.customer_rows(LIST, condition, is_control=pa.bool_())

    def lists_between(self, start: date, end: date) -> list[Run]:
        return [run for run in Runs(self._store).lists() if start <= run.as_of < end]

    def arrivals(self, runs: Collection[int]) -> pa.Table:
        return self._store.customer_rows(
            LIST,
            f"is_new AND {_among(runs)}",
            run_number=pa.int64(),
            **dict.fromkeys(("probability", "value_at_risk"), pa.float64()),
            **dict.fromkeys(("is_control", "was_listed_before"), pa.bool_()),
        )

    def top(self, count: int) -> list[dict[str, Any]]:
        """The first of `at_risk`."""
        rank, view = sa.column("rank", sa.Integer), sa.table(f"{self._store.prefix}at_risk")
        near_the_top = rank <= 100 * count  # which spares a long sort
        statement: sa.Select[Any] = sa.select(sa.text("*")).select_from(view).where(near_the_top)
        with self._store.database.reading() as connection:
            rows = connection.execute(statement.order_by(rank).limit(count))
            return [dict(row) for row in rows.mappings()]

    def at_risk(self) -> pa.Table:
        """What the CRM sees now, in rank order."""
        view = sa.table(f"{self._store.prefix}at_risk")
        rows = sa.select(sa.text("*")).select_from(view).subquery()
        columns = dict(column_types(self._store.database, rows))
        parts = [*read_parts(self._store.database, rows, columns)]
        found = {n: join_arrays([pa.nulls(0), *(part[n] for part in parts)]) for n in columns}
        return pa.table(found).sort_by("rank") if parts else pa.table(found)

    def rows_of(self, name: str, customer: int | str) -> list[dict[str, Any]]:
        """One customer's, in any of the pipeline's tables or views."""
        statement = sa.text(f"SELECT * FROM {self._store.prefix}{name} WHERE customer_id = :id")
        with self._store.database.reading() as connection:
            return [dict(row) for row in connection.execute(statement, {"id": customer}).mappings()]


def _among(numbers: Collection[int]) -> str:
    return f"run_number IN ({', '.join(map(str, [0, *numbers]))})"
