"""A file into a table."""

import logging
from pathlib import Path
from secrets import token_hex

import pyarrow as pa
import sqlalchemy as sa

from churn_pipeline.connections.arrow_writer import append_rows, sql_type
from churn_pipeline.connections.databases import Database, split_table_name
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.sources.files import FileOptions, read_file
from churn_pipeline.store.database import is_pipeline_table

log = logging.getLogger(__name__)

_LONGEST_NAME = 63


class TableExistsError(UsageError):
    pass


def load_file(file: Path, url: str, table: str, *, replace: bool, options: FileOptions) -> None:
    log.debug("Reading %s", file.name)
    load_rows(read_file(file, options), url, table, replace=replace)


def load_rows(rows: pa.Table, url: str, table: str, *, replace: bool = False) -> None:
    database = Database(url, Path.cwd(), create=True)
    database.require_writable("Give the URL of one of those.")
    too_long = [name for name in rows.column_names if len(name.encode()) > _LONGEST_NAME]
    if too_long and not database.is_sqlite:
        raise UsageError(f'The name "{too_long[0]}" is over the limit of 63 bytes. Shorten it.')
    schema, name = split_table_name(table)
    columns = [sa.Column(field.name, sql_type(field.type), quote=True) for field in rows.schema]
    target = sa.Table(name, sa.MetaData(), *columns, schema=schema, mysql_charset="utf8mb4")

    log.debug("Writing %s rows", f"{len(rows):,}")
    with database.writing() as connection:
        exists = sa.inspect(connection).has_table(name, schema)
        if exists and not replace:
            raise TableExistsError(
                f'The table "{table}" already exists. Add --replace to overwrite it.'
            )
        if exists and _has_shape(connection, target):
            connection.execute(target.delete())  # which keeps its grants, indexes and views
            append_rows(connection, target, rows)
        elif exists and is_pipeline_table(connection, name):
            raise UsageError(
                f'"{table}" is one of the pipeline\'s own tables. Choose another name.'
            )
        elif database.is_mysql:
            _swap_in(connection, target, rows, exists=exists)
        else:
            target.drop(connection, checkfirst=True)
            target.create(connection)
            append_rows(connection, target, rows)
    database.engine.dispose()
    log.info("Loaded: %s rows and %d columns into %s", f"{len(rows):,}", rows.num_columns, table)


def _swap_in(connection: sa.Connection, target: sa.Table, rows: pa.Table, *, exists: bool) -> None:
    """MySQL cannot roll back a dropped table, so the new one is filled beside it."""
    new, old = (
        target.to_metadata(sa.MetaData(), name=f"churn_load_{token_hex(8)}") for _ in range(2)
    )
    named = connection.dialect.identifier_preparer.format_table
    new.create(connection)
    try:
        append_rows(connection, new, rows)
        away = f"{named(target)} TO {named(old)}, " if exists else ""
        connection.exec_driver_sql(f"RENAME TABLE {away}{named(new)} TO {named(target)}")
    finally:
        connection.exec_driver_sql(f"DROP TABLE IF EXISTS {named(new)}, {named(old)}")


def _has_shape(connection: sa.Connection, wanted: sa.Table) -> bool:
    def shape(table: sa.Table) -> dict[str, str]:
        return {column.name: column.type.compile(connection.dialect) for column in table.columns}

    existing = sa.Table(wanted.name, sa.MetaData(), schema=wanted.schema, autoload_with=connection)
    untyped = any(isinstance(column.type, sa.types.NullType) for column in existing.columns)
    return not untyped and shape(existing) == shape(wanted)
