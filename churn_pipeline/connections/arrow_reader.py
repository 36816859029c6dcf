"""Rows out of a database, as Arrow tables of bounded size."""

from collections.abc import Generator, Iterator, Sequence
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.base import PGDialect

from churn_pipeline.connections.databases import Database
from churn_pipeline.connections.overlap import one_ahead
from churn_pipeline.domain.errors import TransientError

PART_CELLS = 4_000_000
_FETCH_ROWS = 5000
# ADBC hands any other type over as opaque bytes, so the server turns it into text.
_NATIVE_TYPES = {"bool", "int2", "int4", "int8", "float4", "float8", "text", "varchar"}
_SECONDS_IN_A_DAY = 86_400

Relation = sa.FromClause | sa.TextClause  # the latter is a query that must be sent as it is


def column_types(database: Database, relation: Relation) -> list[tuple[str, str | None]]:
    """Each column's name, and on PostgreSQL the name of its type."""
    probe: sa.Executable
    if isinstance(relation, sa.TextClause):
        probe = relation
    else:
        probe = sa.select(sa.text("*")).select_from(relation).where(sa.false())
    with database.reading() as connection, connection.execute(probe) as result:
        # The driver's own names: SQLAlchemy would put those of Oracle and Snowflake in lower case.
        if not database.is_postgres:
            return [(column[0], None) for column in result.cursor.description]
        described = [(column[0], column[1]) for column in result.cursor.description]
        lookup = sa.text("SELECT oid, typname FROM pg_type WHERE oid = ANY(CAST(:oids AS oid[]))")
        found = connection.execute(lookup, {"oids": [oid for _, oid in described]})
        names = {row.oid: row.typname for row in found}
    return [(name, names[oid]) for name, oid in described]


def read_parts(
    database: Database,
    relation: Relation,
    columns: dict[str, str | None],
    where: sa.ColumnElement[bool] | None = None,
) -> Iterator[pa.Table]:
    """Stream `columns` through one statement, so that every part is of the same moment."""
    rows = max(PART_CELLS // len(columns), 1)
    if isinstance(relation, sa.TextClause):
        yield from _read_with_sqlalchemy(database, relation, rows, [*columns])
        return
    statement = sa.select(*(_selected(*column) for column in columns.items())).select_from(relation)
    statement = statement if where is None else statement.where(where)
    for part in (
        one_ahead(_read_with_adbc(database, statement, rows))
        if database.is_postgres
        else _read_with_sqlalchemy(database, statement, rows)
    ):
        yield part.rename_columns(list(columns))


def _selected(name: str, type_name: str | None) -> sa.ColumnElement[Any]:
    column: sa.ColumnElement[Any] = sa.column(sa.quoted_name(name, quote=True))
    if type_name in {"date", "timestamp", "timestamptz"}:  # Arrow has no infinity for these
        return sa.case((sa.func.isfinite(column), column))
    if type_name == "interval":
        seconds = sa.cast(sa.extract("epoch", column), sa.Double)
        return seconds.op("/")(sa.literal_column(str(_SECONDS_IN_A_DAY)))
    if type_name is None or type_name in _NATIVE_TYPES:
        return column
    return sa.cast(sa.cast(column, sa.Numeric) if type_name == "money" else column, sa.Text)


def _read_with_adbc(
    database: Database, statement: sa.Select[Any], rows: int
) -> Generator[pa.Table, None, None]:
    from adbc_driver_postgresql import dbapi
    from psycopg.conninfo import make_conninfo

    _, arguments = database.engine.dialect.create_connect_args(database.url)
    conninfo = make_conninfo(**{key: arguments[key] for key in arguments if key != "context"})
    # The driver's own dialect would double each % in a name or a query.
    dialect = PGDialect(paramstyle="named")  # type: ignore[no-untyped-call]
    sql = str(statement.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))
    try:
        with dbapi.connect(conninfo) as connection, connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION READ ONLY")
            cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": 2**22})
            cursor.execute(sql)
            held: list[pa.RecordBatch] = []
            for batch in cursor.fetch_record_batch():
                held.append(batch)
                if sum(map(len, held)) >= rows:
                    yield pa.Table.from_batches(held)
                    held = []
            if sum(map(len, held)):
                yield pa.Table.from_batches(held)
    except dbapi.Error as error:
        raise database.safe_error(error) from None
    except (OSError, pa.ArrowException):  # these have no SQLSTATE to tell if they quote a row
        raise TransientError(
            f"Database {database.name}: reading the rows broke off; see the server's log"
        ) from None


def _read_with_sqlalchemy(
    database: Database, statement: sa.Executable, rows: int, picked: list[str] | None = None
) -> Iterator[pa.Table]:
    streaming = {"stream_results": not database.is_sqlite}
    with database.reading() as connection:
        result = connection.execute(statement, execution_options=streaming)
        # SQLite's cursor streams by itself, and its plain tuples cost half as much.
        fetch = result.cursor.fetchmany if database.is_sqlite else result.fetchmany
        names = [column[0] for column in result.cursor.description] if picked else []
        places = [*map(names.index, picked)] if picked else range(len(result.keys()))
        pickers = [itemgetter(place) for place in places]
        while True:
            chunks: list[list[pa.Array]] = []
            while len(chunks) * _FETCH_ROWS < rows and (fetched := fetch(min(_FETCH_ROWS, rows))):
                chunks.append([_to_arrow([*map(pick, fetched)]) for pick in pickers])
            if not chunks:
                return
            columns = [join_arrays(arrays) for arrays in zip(*chunks, strict=True)]
            yield pa.table(columns, names=picked or [*map(str, places)])


def _to_arrow(values: Sequence[Any]) -> pa.Array:
    try:
        array = pa.array(values)
        if pa.types.is_binary(array.type) and {*values} <= {None, b"\0", b"\1"}:
            return pc.equal(array, b"\1")  # MySQL's BIT(1)
        if pa.types.is_duration(array.type):
            return in_days(array)
        if not pa.types.is_binary(array.type) and not isinstance(array.type, pa.BaseExtensionType):
            return array
    except (pa.ArrowException, OverflowError):
        pass  # SQLite lets one column hold numbers and text
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def in_days(durations: pa.Array | pa.ChunkedArray) -> Any:
    return pc.divide(durations, pa.scalar(_SECONDS_IN_A_DAY, pa.duration("s")))


def join_arrays(arrays: Sequence[pa.Array | pa.ChunkedArray]) -> pa.ChunkedArray:
    """Join pieces of one column whose types were inferred apart, such as an all-NULL first one."""
    tables = [pa.table({"values": array}) for array in arrays]
    try:
        return pa.concat_tables(tables, promote_options="permissive")["values"]
    except pa.ArrowException:
        as_text = pa.schema({"values": pa.string()})
        return pa.concat_tables(table.cast(as_text) for table in tables)["values"]
