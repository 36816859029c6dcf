"""Who has been listed, who has been contacted, and who must not be."""

from collections.abc import Collection
from datetime import date, timedelta
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from churn_pipeline.connections.arrow_reader import column_types, join_arrays, read_parts
from churn_pipeline.store.crm import CONTACTS, SUPPRESSIONS
from churn_pipeline.store.database import Tables
from churn_pipeline.store.run_rows import LIST
from churn_pipeline.store.runs import Run, Runs


class Outreach:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def listed(self, run: Run | None) -> pa.ChunkedArray:
        """Return everyone on a run's list, the control group included."""
        return self._tables.customer_rows(LIST, f"run_number = {run.run_number if run else 0}")[0]

    def kept_off(self, day: date, cool_down_days: int, *, is_past: bool = False) -> pa.ChunkedArray:
        """Return the ids, as the CRM spells them, of all who are suppressed or cooling down."""
        cooling = self.cooling_down(day, cool_down_days, is_past=is_past)
        return pa.chunked_array([*self.suppressed(day).chunks, *cooling.chunks], cooling.type)

    def suppressed(self, day: date) -> pa.ChunkedArray:
        condition = self._tables.crm.is_suppressed(f"'{day}'")
        return self._tables.customer_rows(SUPPRESSIONS, condition)[0]

    def cooling_down(self, day: date, days: int, *, is_past: bool = False) -> pa.ChunkedArray:
        # With 30 days, whoever was contacted on 1 March may be listed again on 31 March.
        period = f"'{day - timedelta(days)}'", f"'{day if is_past else date.max}'"
        condition = self._tables.crm.is_contacted(*period) if days else "1 = 0"
        return self._tables.customer_rows(CONTACTS, condition)[0]

    def contact_days(self) -> list[date]:
        """Return every day on which the CRM has recorded a contact."""
        day = self._tables.crm.day(CONTACTS)
        with self._tables.database.reading() as connection:
            found = connection.exec_driver_sql(
                f"SELECT DISTINCT {day} FROM {self._tables.prefix}{CONTACTS} w"
                f" WHERE {day} > '1900-01-01' AND {day} < '9999-01-01'"
            )
            return sorted(date.fromisoformat(str(day)) for day in found.scalars())

    def listed_on(self, runs: Collection[int]) -> pa.Table:
        """Everyone on these consecutive lists, with `is_control`."""
        # Those on the first that is still stored, and whoever arrived later.
        first = f"(SELECT min(run_number) FROM {self._tables.prefix}{LIST} WHERE {_among(runs)})"
        condition = f"{_among(runs)} AND (is_new OR run_number = {first})"
        return self._tables.customer_rows(LIST, condition, is_control=pa.bool_())

    def lists(self) -> list[Run]:
        return Runs(self._tables).lists()

    def arrivals(self, runs: Collection[int]) -> pa.Table:
        return self._tables.customer_rows(
            LIST,
            f"is_new AND {_among(runs)}",
            run_number=pa.int64(),
            **dict.fromkeys(("probability", "value_at_risk"), pa.float64()),
            **dict.fromkeys(("is_control", "was_listed_before"), pa.bool_()),
        )

    def top(self, count: int) -> list[dict[str, Any]]:
        """Return the first rows of the `at_risk` view."""
        rank, view = sa.column("rank", sa.Integer), sa.table(f"{self._tables.prefix}at_risk")
        near_the_top = rank <= 100 * count  # which spares a long sort
        statement: sa.Select[Any] = sa.select(sa.text("*")).select_from(view).where(near_the_top)
        with self._tables.database.reading() as connection:
            rows = connection.execute(statement.order_by(rank).limit(count))
            return [dict(row) for row in rows.mappings()]

    def at_risk(self) -> pa.Table:
        """What the CRM sees now, in rank order."""
        view = sa.table(f"{self._tables.prefix}at_risk")
        rows = sa.select(sa.text("*")).select_from(view).subquery()
        columns = dict(column_types(self._tables.database, rows))
        parts = [*read_parts(self._tables.database, rows, columns)]
        found = {n: join_arrays([pa.nulls(0), *(part[n] for part in parts)]) for n in columns}
        return pa.table(found).sort_by("rank") if parts else pa.table(found)

    def rows_of(self, name: str, customer: int | str) -> list[dict[str, Any]]:
        """Return one customer's rows in any of the pipeline's tables or views."""
        statement = sa.text(f"SELECT * FROM {self._tables.prefix}{name} WHERE customer_id = :id")
        with self._tables.database.reading() as connection:
            return [dict(row) for row in connection.execute(statement, {"id": customer}).mappings()]


def _among(numbers: Collection[int]) -> str:
    return f"run_number IN ({', '.join(map(str, [0, *numbers]))})"
