"""Arrow tables into a database, inside the caller's transaction."""

from typing import Any

import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa

_BATCH_ROWS = 50_000


def append_rows(connection: sa.Connection, table: sa.TableClause, rows: pa.Table) -> None:
    preparer = connection.dialect.identifier_preparer
    names = ", ".join(preparer.quote_identifier(name) for name in rows.column_names)
    target = f"{preparer.format_table(table)} ({names})"
    if connection.dialect.name == "postgresql":
        # The preparer doubles % for statements with parameters, and COPY has none.
        _copy(connection, f"COPY {target} FROM STDIN (FORMAT csv)".replace("%%", "%"), rows)
        return
    insert = f"INSERT INTO {target} VALUES ({', '.join('?' * rows.num_columns)})"
    for batch in rows.to_batches(_BATCH_ROWS):
        if len(batch):
            columns = [_for_sqlite(column).to_pylist() for column in batch.columns]
            connection.exec_driver_sql(insert, list(zip(*columns, strict=True)))


def _copy(connection: sa.Connection, statement: str, rows: pa.Table) -> None:
    # CSV rather than binary: the server then parses any id type, UUID and NUMERIC included.
    import psycopg

    driver: Any = connection.connection.driver_connection
    options = pyarrow.csv.WriteOptions(include_header=False, batch_size=8192)
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for batch in rows.to_batches(_BATCH_ROWS):
                sink = pa.BufferOutputStream()
                pyarrow.csv.write_csv(batch, sink, options)
                copy.write(memoryview(sink.getvalue()).cast("B"))
    except psycopg.Error as error:
        raise sa.exc.DBAPIError(statement, None, error) from None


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
        return sa.Numeric()
    if pa.types.is_date(arrow_type):
        return sa.Date()
    if pa.types.is_timestamp(arrow_type):
        return sa.DateTime(timezone=arrow_type.tz is not None)
    return sa.Text()
