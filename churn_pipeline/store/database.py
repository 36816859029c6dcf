"""The pipeline's own tables in the output database."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, timedelta
from secrets import token_hex
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import pyarrow as pa
import sqlalchemy as sa

from churn_pipeline.connections.arrow_reader import read_parts
from churn_pipeline.connections.databases import Database
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.schema import WHOLE_IDS
from churn_pipeline.domain.settings import Settings
from churn_pipeline.store.crm import crm_sql
from churn_pipeline.store.views import write_views

REVISION = "0002"
RECORDS = (
    "state", "runs", "models", "training_requests", "alerts", "loads", "departures", "forgotten",
    "performance", "decisions",
)  # fmt: skip
_TABLES = (
    *RECORDS, "score_rows", "list_rows", "suppressions", "contacts", "date_readings",
    "imported_departures",
)  # fmt: skip
VIEWS = ("scores", "at_risk", "at_risk_history")
_NAMES = (*_TABLES, *VIEWS)

Record = TypeVar("Record")

_WITH_PARTITIONS = (
    "SELECT relid::text FROM pg_partition_tree(to_regclass(:parent)) ORDER BY level DESC"
)


@dataclass(frozen=True, kw_only=True)
class State:
    """The one row that says which list and which model are live."""

    workspace: str
    id_type: str
    list_run_number: int | None
    champion: str | None
    pinned: bool


def now() -> datetime:
    return datetime.now(UTC)


def as_record(kind: type[Record], row: sa.Row[Any]) -> Record:
    values = {field.name: row._mapping[field.name] for field in fields(kind)}  # type: ignore[arg-type]
    for name, value in values.items():
        if isinstance(value, datetime) and value.tzinfo is None:
            values[name] = value.replace(tzinfo=UTC)  # SQLite keeps no zone
    return kind(**values)


def _restore_type(_inspector: Any, _table: Any, column: Any) -> None:
    """MySQL and MariaDB report these types as others."""
    meant = {"TINYINT": sa.Boolean(), "LONGTEXT": sa.JSON(), "DOUBLE": sa.Double()}
    column["type"] = meant.get(type(column["type"]).__name__, column["type"])


def is_pipeline_table(connection: sa.Connection, name: str) -> bool:
    prefixes = [name.lower().removesuffix(own) for own in _NAMES if name.lower().endswith(own)]
    return any(sa.inspect(connection).has_table(f"{p}alembic_version") for p in prefixes if p)


def drop_tables(connection: sa.Connection, prefix: str, *, with_version: bool = False) -> None:
    for name in VIEWS:
        connection.exec_driver_sql(f"DROP VIEW IF EXISTS {prefix}{name}")
    for name in (*_TABLES, *["alembic_version"] * with_version):
        connection.exec_driver_sql(f"DROP TABLE IF EXISTS {prefix}{name}")


class Tables:
    """Opening it creates or upgrades the tables. Their shape is known to the migrations alone."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        today: date,
        may_change: Callable[[State | None], None] = lambda _: None,
    ) -> None:
        """`may_change` raises if it is not for this caller to create or upgrade the tables."""
        database.require_writable("Set CHURN_OUTPUT_URL to one of those.")
        self.database = database
        self.prefix = settings.output.prefix
        self.id_type = settings.source.id_type
        self.arrow_id_type = pa.int64() if self.id_type in WHOLE_IDS else pa.string()
        self.crm = crm_sql(database.engine.dialect.name, self.prefix, self.id_type)
        self._metadata = sa.MetaData()
        sa.event.listen(self._metadata, "column_reflect", _restore_type)
        if not (self._revision() == REVISION and self._open()):
            with self.lock("migration", wait_seconds=120, busy="The tables are being upgraded."):
                self._migrate(settings, today, may_change)
            self._open()
            self.set_timezone(settings.schedule.timezone)
        with database.reading() as connection:
            self._require_own(connection, settings)

    def __getitem__(self, name: str) -> sa.Table:
        return self._metadata.tables[self.prefix + name]

    def reflect(self, connection: sa.Connection, name: str) -> sa.Table:
        return sa.Table(self.prefix + name, self._metadata, autoload_with=connection)

    def require_write_access(self) -> None:
        """Raise as a run would if it may not write, and change nothing."""
        with self.database.writing() as connection:
            for name in (*RECORDS, "score_rows", "list_rows"):
                connection.exec_driver_sql(f"DELETE FROM {self.prefix}{name} WHERE 1 = 0")
            if self.database.is_postgres:  # where each run's rows get a table
                connection.exec_driver_sql(f"CREATE TABLE {self.prefix}probe_{token_hex(4)} ()")
            connection.rollback()

    def lock(self, name: str, *, wait_seconds: float, busy: str) -> AbstractContextManager[None]:
        return self.database.lock(self.prefix + name, wait_seconds=wait_seconds, busy=busy)

    def select(self, kind: type[Record], statement: sa.Select[Any]) -> list[Record]:
        with self.database.reading() as connection:
            return [as_record(kind, row) for row in connection.execute(statement)]

    def customer_rows(self, name: str, condition: str, **others: pa.DataType) -> pa.Table:
        """Return `customer_id`, typed as in a snapshot, and other columns of the table `w`."""
        schema = pa.schema({"customer_id": self.arrow_id_type} | others)
        table = sa.table(self.prefix + name, *map(sa.column, schema.names)).alias("w")
        rows = sa.select(table).where(sa.text(condition)).subquery()
        with self.database.reading() as connection:  # the bulk reader is slow to connect
            if connection.execute(rows.select().limit(1)).first() is None:
                return schema.empty_table()
        as_text = {column.name: "any" if column.type == pa.string() else None for column in schema}
        parts = [part.cast(schema) for part in read_parts(self.database, rows, as_text)]
        return pa.concat_tables([schema.empty_table(), *parts])

    def change(self, statement: sa.Executable) -> None:
        with self.database.writing() as connection:
            connection.execute(statement)

    def set_timezone(self, zone: ZoneInfo) -> None:
        """Tell the views when the workspace's day begins. SQLite knows no zones by name."""
        offset = datetime.now(zone).utcoffset() or timedelta()
        self.change(
            self["state"].update().values(utc_offset_minutes=offset // timedelta(minutes=1))
        )

    def state(self) -> State:
        return self.select(State, self["state"].select())[0]

    @contextmanager
    def changing_state(self) -> Iterator[tuple[sa.Connection, State]]:
        """A transaction that no other change of the pointers can overlap."""
        statement = self["state"].select().with_for_update()
        with self.database.writing() as connection:
            yield connection, as_record(State, connection.execute(statement).one())

    def _open(self) -> bool:
        """Return False if a migration was cut short after it had committed a part."""
        with self.database.reading() as connection:
            self._metadata.reflect(connection, only=[self.prefix + name for name in RECORDS])
            return bool(connection.scalar(sa.select(self["state"].c.revision)) == REVISION)

    def _revision(self) -> str | None:
        name = f"{self.prefix}alembic_version"
        with self.database.reading() as connection:
            if not sa.inspect(connection).has_table(name):
                return None
            return connection.scalar(
                sa.select(sa.column("version_num")).select_from(sa.table(name))
            )

    def _migrate(
        self, settings: Settings, today: date, may_change: Callable[[State | None], None]
    ) -> None:
        from alembic import command
        from alembic.config import Config

        revision = self._revision()
        if revision is not None and revision > REVISION:
            raise UsageError("These tables were written by a newer release. Upgrade the package.")
        if revision != REVISION:
            with self.database.reading() as connection:
                may_change(self._require_own(connection, settings) if revision else None)
        if self.database.is_sqlite:  # or readers and a writer would wait for each other
            with self.database.reading() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        config = Config()
        config.set_main_option("script_location", "churn_pipeline.store:migrations")
        with self.database.writing() as connection:
            if revision is None:
                self._require_free_names(connection)
            config.attributes.update(
                connection=connection,
                today=today,
                history_days=settings.output.history_days,
                prefix=self.prefix,
                id_type=settings.source.id_type,
            )
            command.upgrade(config, "head")
            write_views(connection, self.crm)
            state = sa.Table(f"{self.prefix}state", sa.MetaData(), autoload_with=connection)
            if connection.execute(state.select()).first() is None:
                connection.execute(
                    state.insert().values(
                        workspace=settings.id, id_type=settings.source.id_type, pinned=False
                    )
                )
        if self.database.is_postgres:
            self._drop_former_partitions()
        self.change(state.update().values(revision=REVISION))

    def _drop_former_partitions(self) -> None:
        """Drop the tables out of which revision 0002 has copied the lists."""
        with self.database.reading() as connection:
            parent = f"{self.prefix}list_rows_parted"
            names = connection.scalars(sa.text(_WITH_PARTITIONS), {"parent": parent}).all()
        for name in names:
            self.change(sa.text(f"DROP TABLE {name}"))

    def _require_free_names(self, connection: sa.Connection) -> None:
        inspector = sa.inspect(connection)
        was_cut_short = inspector.has_table(f"{self.prefix}alembic_version") and not (
            inspector.has_table(f"{self.prefix}at_risk")
        )
        if was_cut_short:
            drop_tables(connection, self.prefix)
        elif taken := [self.prefix + n for n in _NAMES if inspector.has_table(self.prefix + n)]:
            raise UsageError(
                f"{self.database.name} already has {', '.join(taken)}, which the pipeline did not "
                "create and will not touch. Choose another output.prefix in churn.toml."
            )

    def _require_own(self, connection: sa.Connection, settings: Settings) -> State | None:
        if (row := connection.exec_driver_sql(f"SELECT * FROM {self.prefix}state").first()) is None:
            return None
        state = as_record(State, row)
        if state.workspace != settings.id:
            raise UsageError(
                f"The tables {self.prefix}* belong to another workspace. Choose another "
                f'output.prefix in churn.toml; or, to take them over, set id = "{state.workspace}".'
            )
        if state.id_type != settings.source.id_type:
            raise UsageError(
                f"The tables {self.prefix}* hold {state.id_type} ids, and source.id_type"
                f" is {settings.source.id_type}. Put it back, or make a new workspace with another "
                "--prefix, and give it the suppressions and the erasures again."
            )
        return state
