"""Who has left, as tables: a copy for people to query, and what release 0.1.0 had recorded."""

from datetime import date

import pyarrow as pa

from churn_pipeline.connections.arrow_writer import append_rows
from churn_pipeline.store.database import Tables

COPY, IMPORTED = "departures", "imported_departures"


class Departures:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def imported(self, after: date) -> pa.Table:
        """Return `customer_id`, `left_on` and the `run_number` of the night that saw each."""
        columns = {"left_on": pa.date32(), "run_number": pa.int64()}
        return self._tables.customer_rows(IMPORTED, f"left_on > '{after}'", **columns)

    def has_copy(self) -> bool:
        with self._tables.database.reading() as connection:
            return connection.execute(self._tables[COPY].select().limit(1)).first() is not None

    def write_copy(self, rows: pa.Table, after: date) -> None:
        """Replace the copy's rows that are dated after `after`. The pipeline never reads them."""
        table = self._tables[COPY]
        with self._tables.changing_state() as (connection, _):
            connection.execute(table.delete().where(table.c.left_on > after))
            append_rows(connection, table, rows)

    def discard(self, before: date) -> None:
        with self._tables.database.writing() as connection:
            for name in (COPY, IMPORTED):
                connection.exec_driver_sql(
                    f"DELETE FROM {self._tables.prefix}{name} WHERE left_on < '{before}'"
                )
