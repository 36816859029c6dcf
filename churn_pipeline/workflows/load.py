"""A file into a table."""

import logging
from pathlib import Path

import pyarrow as pa
import sqlalchemy as sa

from churn_pipeline.connections.arrow_writer import append_rows, sql_type
from churn_pipeline.connections.databases import Database, split_table_name
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.ingest.files import FileOptions, read_file
from churn_pipeline.storage.database import is_pipeline_table

log = logging.getLogger(__name__)

_LONGEST_POSTGRES_NAME = 63


class TableExistsError(UsageError):
    pass


def load_file(
    file: Path, url: str, table: str, *, replace: bool = False, options: FileOptions | None = None
) -> None:
    log.debug("Reading %s", file.name)
    load_rows(read_file(file, options or FileOptions()), url, table, replace=replace)


def load_rows(rows: pa.Table, url: str, table: str, *, replace: bool = False) -> None:
    database = Database(url, Path.cwd(), create=True)
    if not (database.is_postgres or database.is_sqlite):
        raise UsageError("`churn load` writes to PostgreSQL or SQLite. Give a URL of one of those.")
    too_long = [name for name in rows.column_names if len(name.encode()) > _LONGEST_POSTGRES_NAME]
    if too_long and database.is_postgres:
        raise UsageError(f'PostgreSQL would cut "{too_long[0]}" at 63 bytes. Shorten the name.')
    schema, name = split_table_name(table)
    columns = [sa.Column(field.name, sql_type(field.type), quote=True) for field in rows.schema]
    target = sa.Table(name, sa.MetaData(), *columns, schema=schema)

    log.debug("Writing %s rows", f"{len(rows):,}")
    with database.writing() as connection:
        exists = sa.inspect(connection).has_table(name, schema)
        if exists and not replace:
            raise TableExistsError(
                f'The table "{table}" already exists. Add --replace to overwrite it.'
            )
        if exists and _has_shape(connection, target):
            connection.execute(target.delete())  # which keeps its grants, indexes and views
        elif exists and is_pipeline_table(connection, name):
            raise UsageError(
                f'"{table}" is one of the pipeline\'s own tables. Choose another name.'
            )
        else:
            target.drop(connection, checkfirst=True)
            target.create(connection)
        append_rows(connection, target, rows)
    database.engine.dispose()
    log.info("Loaded: %s rows and %d columns into %s", f"{len(rows):,}", rows.num_columns, table)


def _has_shape(connection: sa.Connection, wanted: sa.Table) -> bool:
    def shape(table: sa.Table) -> dict[str, str]:
        return {column.name: column.type.compile(connection.dialect) for column in table.columns}

    existing = sa.Table(wanted.name, sa.MetaData(), schema=wanted.schema, autoload_with=connection)
    untyped = any(isinstance(column.type, sa.types.NullType) for column in existing.columns)
    return not untyped and shape(existing) == shape(wanted)
