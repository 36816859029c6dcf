"""What replication asks of a table that has no primary key of its own."""

from typing import Any

import sqlalchemy as sa

HIDDEN_KEY = "my_row_id"  # as MySQL names the one that it can make itself
_HIDDEN_TYPE = "BIGINT UNSIGNED AUTO_INCREMENT INVISIBLE"


class _Hidden(sa.types.UserDefinedType[int]):
    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return _HIDDEN_TYPE


def hidden_key(connection: sa.Connection) -> list[sa.Column[int]]:
    """Return the column that a new table needs on MySQL. `SELECT *` and `INSERT` do not see it."""
    if not _hides_columns(connection):
        return []
    return [sa.Column(HIDDEN_KEY, _Hidden(), primary_key=True, autoincrement=False)]


def identify_rows(connection: sa.Connection, table: sa.TableClause) -> None:
    """Let rows be changed and deleted in a table that may be replicated."""
    if connection.dialect.name != "postgresql" and not _hides_columns(connection):
        return
    if sa.inspect(connection).get_pk_constraint(table.name, table.schema)["constrained_columns"]:
        return
    name = connection.dialect.identifier_preparer.format_table(table)
    if _hides_columns(connection):
        connection.exec_driver_sql(
            f"ALTER TABLE {name} ADD {HIDDEN_KEY} {_HIDDEN_TYPE} PRIMARY KEY"
        )
        return
    lacks_it = sa.text("SELECT relreplident = 'd' FROM pg_class WHERE oid = to_regclass(:name)")
    if connection.scalar(lacks_it, {"name": name.replace("%%", "%")}):
        connection.exec_driver_sql(f"ALTER TABLE {name} REPLICA IDENTITY FULL")


def visible_columns(table: sa.Table) -> list[sa.Column[Any]]:
    return [column for column in table.columns if column.name != HIDDEN_KEY]


def _hides_columns(connection: sa.Connection) -> bool:
    dialect = connection.dialect
    return dialect.name == "mysql" and (dialect.server_version_info or ()) >= (8, 0, 23)
