"""A file into a table."""

import hashlib
import logging
from pathlib import Path
from secrets import token_hex

import pyarrow as pa
import sqlalchemy as sa

from churn_pipeline.connections.arrow_writer import append_rows, sql_type
from churn_pipeline.connections.databases import Database, split_table_name
from churn_pipeline.connections.row_keys import hidden_key, identify_rows, visible_columns
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.sources.files import FileOptions, FileRows, open_file
from churn_pipeline.store.database import is_pipeline_table

log = logging.getLogger(__name__)

_LONGEST_NAME = 63


class TableExistsError(UsageError):
    pass


def load_file(file: Path, url: str, table: str, *, replace: bool, options: FileOptions) -> None:
    log.debug("Reading %s", file.name)
    _load(open_file(file, options), url, table, replace=replace)


def load_rows(rows: pa.Table, url: str, table: str, *, replace: bool = False) -> None:
    _load(FileRows(rows.schema, len(rows), [rows]), url, table, replace=replace)


def _load(rows: FileRows, url: str, table: str, *, replace: bool) -> None:
    database = Database(url, Path.cwd(), create=True)
    database.require_writable("Give the URL of one of those.")
    schema, name = split_table_name(table)
    columns = [
        sa.Column(c.name if database.is_sqlite else _short(c.name), sql_type(c.type), quote=True)
        for c in rows.schema
    ]
    with database.writing() as connection:
        columns += hidden_key(connection)
        target = sa.Table(name, sa.MetaData(), *columns, schema=schema, mysql_charset="utf8mb4")
        exists = sa.inspect(connection).has_table(name, schema)
        if exists and not replace:
            raise TableExistsError(
                f'The table "{table}" already exists. Add --replace to overwrite it.'
            )
        if exists and _has_shape(connection, target):
            if database.is_postgres:
                identify_rows(connection, target)
            connection.execute(target.delete())  # which keeps its grants, indexes and views
            _fill(connection, target, rows)
        elif exists and is_pipeline_table(connection, name):
            raise UsageError(
                f'"{table}" is one of the pipeline\'s own tables. Choose another name.'
            )
        elif database.is_mysql:
            _swap_in(connection, target, rows, exists=exists)
        else:
            target.drop(connection, checkfirst=True)
            target.create(connection)
            identify_rows(connection, target)
            _fill(connection, target, rows)
    database.engine.dispose()
    log.info("Loaded: %s rows and %d columns into %s", f"{rows.count:,}", len(rows.schema), table)


def _short(name: str) -> str:
    """Return a name that the server takes: the same at each load, and unlike any other."""
    if len(name.encode()) <= _LONGEST_NAME:
        return name
    ending = "_" + hashlib.sha256(name.encode()).hexdigest()[:6]
    short = name.encode()[: _LONGEST_NAME - len(ending)].decode(errors="ignore") + ending
    log.info('Renamed: "%s" to "%s", as a name has at most %d bytes', name, short, _LONGEST_NAME)
    return short


def _fill(connection: sa.Connection, target: sa.Table, rows: FileRows) -> None:
    names, count = [column.name for column in visible_columns(target)], 0
    for part in rows.parts:
        append_rows(connection, target, part.rename_columns(names))
        count += len(part)
        log.debug("Writing: %s of %s rows", f"{count:,}", f"{rows.count:,}")
    if count != rows.count:
        raise UsageError("The file changed while it was being read. Load it once it is whole.")


def _swap_in(connection: sa.Connection, target: sa.Table, rows: FileRows, *, exists: bool) -> None:
    """MySQL cannot roll back a dropped table, so the new one is filled beside it."""
    new, old = (
        target.to_metadata(sa.MetaData(), name=f"churn_load_{token_hex(8)}") for _ in range(2)
    )
    named = connection.dialect.identifier_preparer.format_table
    new.create(connection)
    try:
        _fill(connection, new, rows)
        away = f"{named(target)} TO {named(old)}, " if exists else ""
        connection.exec_driver_sql(f"RENAME TABLE {away}{named(new)} TO {named(target)}")
    finally:
        connection.exec_driver_sql(f"DROP TABLE IF EXISTS {named(new)}, {named(old)}")


def _has_shape(connection: sa.Connection, wanted: sa.Table) -> bool:
    def shape(table: sa.Table) -> dict[str, str]:
        return {c.name: c.type.compile(connection.dialect) for c in visible_columns(table)}

    existing = sa.Table(wanted.name, sa.MetaData(), schema=wanted.schema, autoload_with=connection)
    untyped = any(isinstance(column.type, sa.types.NullType) for column in existing.columns)
    return not untyped and shape(existing) == shape(wanted)
