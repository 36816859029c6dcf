"""Arrow tables into a database, inside the caller's transaction."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa

_BATCH_ROWS = 50_000
_SQLITE_PARAMETERS = 999


def append_rows(
    connection: sa.Connection, table: sa.TableClause, rows: pa.Table, *, exact_numbers: bool = False
) -> None:
    """Append rows. With `exact_numbers` they have the columns' own types, and go as binary."""
    preparer = connection.dialect.identifier_preparer
    names = ", ".join(preparer.quote_identifier(name) for name in rows.column_names)
    target = f"{preparer.format_table(table)} ({names})"
    if connection.dialect.name == "postgresql":
        form, chunks = ("binary", _binary(rows)) if exact_numbers else ("csv", _csv(rows))
        # The preparer doubles % for statements with parameters, and COPY has none.
        _copy(connection, f"COPY {target} FROM STDIN (FORMAT {form})".replace("%%", "%"), chunks)
        return
    is_sqlite = connection.dialect.name == "sqlite"
    marks = f"({', '.join(['?' if is_sqlite else '%s'] * rows.num_columns)})"
    # Several rows to a statement save SQLite a third of its time. PyMySQL joins them by itself.
    together = max(_SQLITE_PARAMETERS // rows.num_columns, 1) if is_sqlite else 1
    for batch in rows.to_batches(_BATCH_ROWS):
        cells: list[Any] = [None] * (len(batch) * rows.num_columns)
        for place, column in enumerate(
            map(_for_sqlite if is_sqlite else _for_mysql, batch.columns)
        ):
            cells[place :: rows.num_columns] = column.to_pylist()
        remaining = iter(cells)
        for size, count in ((together, len(batch) // together), (1, len(batch) % together)):
            if values := [tuple(islice(remaining, size * rows.num_columns)) for _ in range(count)]:
                statement = f"INSERT INTO {target} VALUES {', '.join([marks] * size)}"
                connection.exec_driver_sql(statement, values)


def _copy(connection: sa.Connection, statement: str, chunks: Iterator[Any]) -> None:
    import psycopg

    driver: Any = connection.connection.driver_connection
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for chunk in chunks:
                copy.write(memoryview(chunk).cast("B"))
    except psycopg.Error as error:
        raise sa.exc.DBAPIError(statement, None, error) from None


def _csv(rows: pa.Table) -> Iterator[pa.Buffer]:
    """Yield the rows as text, from which the server parses any type, UUID and NUMERIC included."""
    options = pyarrow.csv.WriteOptions(include_header=False, batch_size=8192)
    for batch in rows.to_batches(_BATCH_ROWS):
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(batch, sink, options)
        yield sink.getvalue()


def _binary(rows: pa.Table) -> Iterator[bytes]:
    from pgpq import ArrowToPostgresBinaryEncoder

    encoder = ArrowToPostgresBinaryEncoder(rows.schema)
    yield encoder.write_header()
    yield from map(encoder.write_batch, rows.to_batches(_BATCH_ROWS))
    yield encoder.finish()


def _for_mysql(column: pa.Array) -> pa.Array:
    """Turn NaN and infinity, which MySQL cannot store, into gaps."""
    if not pa.types.is_floating(column.type):
        return column
    return pa.array(numbers := column.to_numpy(zero_copy_only=False), mask=~np.isfinite(numbers))


def _for_sqlite(column: pa.Array) -> pa.Array:
    as_text = pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type)
    return column.cast(pa.string()) if as_text else column


def sql_type(arrow_type: pa.DataType) -> sa.types.TypeEngine[Any]:
    if pa.types.is_boolean(arrow_type):
        return sa.Boolean()
    if pa.types.is_integer(arrow_type):
        return sa.BigInteger()
    if pa.types.is_floating(arrow_type):
        return sa.Double()
    if pa.types.is_decimal(arrow_type):
        return sa.Numeric().with_variant(sa.Numeric(65, max(arrow_type.scale, 0)), "mysql")
    if pa.types.is_date(arrow_type):
        return sa.Date()
    if pa.types.is_timestamp(arrow_type):
        return sa.DateTime(timezone=arrow_type.tz is not None)
    return sa.Text()
