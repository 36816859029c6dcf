"""Engines, transactions and locks, with database errors turned into safe ones."""

import hashlib
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock, Timeout

from churn_pipeline.domain.errors import ChurnError, TransientError, UsageError

SQLITE_BUSY_SECONDS = 60
# SQLSTATE classes. The others (bad data, constraints, raised by a function) quote rows.
_TRANSIENT_STATES = ("08", "40", "53", "55P03", "57")
_TRANSIENT_MYSQL_CODES = {0, 1021, 1040, 1053, 1114, 1205, 1213, 1927, 2003, 2006, 2013}
_NO_CONNECTION = re.compile(
    r"(\w+: )?(\[libpq\] )?(connection (failed|is bad|timeout)|the connection is|failed to "
    r"(connect|resolve)|consuming input failed|sending \w+ failed|server closed the connection)",
    re.IGNORECASE,
)
_QUOTABLE_IN_SQLITE = (
    "no such", "near ", "database", "disk", "attempt to write", "unable to open", "file is not",
    "ambiguous", "incomplete input", "table ", "too many", "UNIQUE", "NOT NULL", "malformed JSON",
)  # fmt: skip
_QUOTABLE_STATES = (*_TRANSIENT_STATES, "0A", "25", "28", "2B", "3D", "3F", "42", "54")


def parse_url(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError(
            "The database URL cannot be read. Expected one such as sqlite:///bank.db "
            "or postgresql://user@host:5432/name."
        ) from None
    if "@" in (url.host or ""):
        raise UsageError("The database URL has an @ in its password. Write it as %40.")
    return url


def without_password(url: sa.URL) -> str:
    secret = [key for key in url.query if "password" in key.lower() or key.lower() == "pwd"]
    bare = url._replace(password=None).difference_update_query(secret)
    return bare.render_as_string()


class Database:
    def __init__(self, url: str, folder: Path, *, create: bool = False) -> None:
        """Prepare, but do not open, a database. A relative SQLite path starts at `folder`."""
        self.url = parse_url(url)
        self.name = without_password(self.url)
        self.is_postgres = self.url.get_backend_name() in {"postgresql", "postgres"}
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.is_mysql = self.url.get_backend_name() in {"mysql", "mariadb"}
        self._create = create
        options: dict[str, Any] = {}
        arguments: dict[str, Any] = {}
        if self.is_postgres:
            defaults = {"connect_timeout": "15", "application_name": "churn"}
            self.url = self.url.set(
                drivername="postgresql+psycopg", query={**defaults, **self.url.query}
            )
        elif self.is_mysql:
            defaults = {"connect_timeout": "15", "charset": "utf8mb4"}
            self.url = self.url.set(
                drivername="mysql+pymysql", query={**defaults, **self.url.query}
            )
            # Without strict mode it would cut a long id short, and say nothing.
            arguments = {"init_command": "SET sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES')"}
            options = {"isolation_level": "READ COMMITTED"}
        elif self.is_sqlite:
            if self.url.database in {None, "", ":memory:"}:
                raise UsageError("A SQLite URL needs a file, as in sqlite:///bank.db.")
            self.url = self.url.set(database=str(folder / str(self.url.database)))
            # Transactions are begun in `writing`: the driver's own leave DDL outside them.
            arguments = {"timeout": SQLITE_BUSY_SECONDS, "isolation_level": None}
        elif self.url.get_backend_name() == "duckdb" and self.url.database:
            self.url = self.url.set(database=str(folder / self.url.database))
            arguments = {"read_only": True}
        try:
            self.engine = sa.create_engine(
                self.url,
                connect_args=arguments,
                hide_parameters=True,
                pool_pre_ping=True,
                **options,
            )
        except (sa.exc.NoSuchModuleError, ImportError):
            raise UsageError(
                f'No driver is installed for "{self.url.drivername}". '
                + (
                    "Install this package's `mysql` extra."
                    if self.is_mysql
                    else "Check the URL's spelling, or install its SQLAlchemy driver."
                )
            ) from None

    def require_writable(self, remedy: str) -> None:
        if not (self.is_postgres or self.is_mysql or self.is_sqlite):
            raise UsageError(
                f"{self.name} can only be read: the pipeline writes to PostgreSQL, MySQL, MariaDB "
                f"or SQLite. {remedy}"
            )

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        if self.is_sqlite:
            self._require_file()
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            raise self.safe_error(error.orig or error) from None
        except sqlite3.Error as error:  # from its own cursor
            raise self.safe_error(error) from None

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction, committed if the block ends without an error."""
        with self.reading() as connection, connection.begin():
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def lock(self, name: str, *, wait_seconds: float, busy: str) -> Iterator[None]:
        """Hold a named lock that is released when its process dies."""
        if self.is_sqlite:
            file = self._require_file()
            lock = FileLock(file.with_name(f".{file.name}-locks") / name, timeout=wait_seconds)
            try:
                lock.acquire()
            except Timeout:
                raise TransientError(busy) from None
            try:
                yield
            finally:
                lock.release()
            return
        with self.reading() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            try:
                if not self._take_lock(connection, name, wait_seconds):
                    raise TransientError(busy)
                yield
            finally:
                connection.invalidate()  # closing the session frees the lock, whatever its state

    def _take_lock(self, connection: sa.Connection, name: str, wait_seconds: float) -> bool:
        if self.is_mysql:  # whose locks span the server
            key = sa.func.sha2(sa.func.concat(sa.func.database(), ".", name), 224)
            connection.exec_driver_sql("SET wait_timeout = 604800")
            return bool(connection.scalar(sa.select(sa.func.get_lock(key, wait_seconds))))
        number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        connection.exec_driver_sql(f"SET lock_timeout = {int(wait_seconds * 1000) or 1}")
        try:
            connection.exec_driver_sql(f"SELECT pg_advisory_lock({number})")
        except sa.exc.OperationalError:
            return False
        return True

    def safe_error(self, error: BaseException) -> ChurnError:
        state = getattr(error, "sqlstate", None) or ""
        first_line = str(error).strip().partition("\n")[0]
        if isinstance(error, sqlite3.Error):
            transient = "locked" in first_line
            # A trigger or a function in a view can put a row in the message of any other error.
            quotable = transient or first_line.startswith(_QUOTABLE_IN_SQLITE)
            state = getattr(error, "sqlite_errorname", "")
        elif self.is_mysql and error.args and isinstance(code := error.args[0], int):
            transient, first_line = code in _TRANSIENT_MYSQL_CODES, str(error.args[-1])
            quotable, state = transient or state.startswith(_QUOTABLE_STATES), str(code)
        else:
            # A connection that failed or dropped has no state, since no server answered.
            transient = state.startswith(_TRANSIENT_STATES) or (
                self.is_postgres and not state and bool(_NO_CONNECTION.match(first_line))
            )
            quotable = transient or state.startswith(_QUOTABLE_STATES)
        detail = first_line if quotable else f"{type(error).__name__} {state}; see the server's log"
        if self.url.password:
            detail = detail.replace(self.url.password, "***")
        if quotable and "password" in first_line.lower():
            return UsageError(
                f"{self.name} refused the login. Put the URL with its password in "
                "CHURN_DATABASE_URL (or CHURN_OUTPUT_URL)"
                + (", or use PGPASSWORD or ~/.pgpass." if self.is_postgres else ".")
            )
        if quotable and re.search("denied|read-?only", first_line):
            detail += ". Grant that or, if the source may only be read, set CHURN_OUTPUT_URL."
        return (TransientError if transient else ChurnError)(f"Database {self.name}: {detail}")

    def _require_file(self) -> Path:
        file = Path(str(self.url.database))
        if not file.exists():
            if not self._create:
                raise UsageError(f"There is no database at {file}. Check the URL's path.")
            file.touch(mode=0o600)
        return file


def split_table_name(written: str) -> tuple[str | None, str]:
    """`crm.customers` is the table `customers` in the schema `crm`."""
    schema, _, name = written.rpartition(".")
    return schema or None, name
