"""Transactions and locks, with database errors turned into safe ones."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock, Timeout

from churn_pipeline.connections.engines import MYSQL, POSTGRES, create_engine
from churn_pipeline.connections.locks import ServerLock
from churn_pipeline.connections.urls import masked, parse_url, shown_name
from churn_pipeline.domain.errors import ChurnError, TransientError, UsageError

# SQLSTATE classes. The others (bad data, constraints, raised by a function) quote rows.
_TRANSIENT_STATES = ("08", "40", "53", "55P03", "57", "HYT")
_TRANSIENT_MYSQL_CODES = {0, 1021, 1040, 1053, 1114, 1205, 1213, 1927, 2003, 2006, 2013, 4031}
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
_UNTRANSLATABLE = "22P05"


class Database:
    def __init__(self, url: str, folder: Path, *, create: bool = False) -> None:
        """Prepare, but do not open, a database. A relative SQLite path starts at `folder`."""
        written = parse_url(url)
        self.name, backend = shown_name(written), written.get_backend_name()
        self.is_postgres, self.is_mysql = backend in POSTGRES, backend in MYSQL
        self.is_sqlite = backend == "sqlite"
        self.nests_queries = backend != "mssql"  # which refuses WITH and ORDER BY in a subquery
        self.engine = create_engine(written, folder)
        self.url = self.engine.url
        self._create = create
        self._locks: list[ServerLock] = []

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
        connection = None
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            is_cut_off = connection is None or error.connection_invalidated
            raise self.safe_error(error.orig or error, is_cut_off=is_cut_off) from None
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
            held = ServerLock(connection, name)
            with held.taken(wait_seconds) as is_ours:
                if not is_ours:
                    raise TransientError(busy)
                self._locks.append(held)
                try:
                    yield
                finally:
                    self._locks.remove(held)

    def require_locks(self) -> None:
        """Raise if a lock has been lost. Call this before what cannot be taken back."""
        if not all(lock.is_held() for lock in self._locks):
            raise TransientError(
                f"Database {self.name}: the connection that held this run's lock was closed, so "
                "another run may be at work. Run again."
            )

    def safe_error(self, error: BaseException, *, is_cut_off: bool = False) -> ChurnError:
        """`is_cut_off` says that the connection could not be made, or has dropped."""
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
            quotable = quotable or is_cut_off
        else:
            if len(error.args) > 1 and re.fullmatch(r"[0-9A-Z]{5}", str(error.args[0])):
                state, first_line = error.args[0], str(error.args[1])  # as ODBC drivers have it
            # A connection that failed or dropped has no state, since no server answered.
            is_cut_off |= self.is_postgres and not state and bool(_NO_CONNECTION.match(first_line))
            transient = state.startswith(_TRANSIENT_STATES) or (is_cut_off and state[:2] != "28")
            quotable = transient or state.startswith(_QUOTABLE_STATES)
        detail = first_line if quotable else f"{type(error).__name__} {state}; see the server's log"
        detail = masked(detail, self.url)
        if state == _UNTRANSLATABLE:
            return UsageError(
                f"The encoding of {self.name} cannot hold some of the text. Use a database that "
                "was created with ENCODING 'UTF8'; for the results, name it in CHURN_OUTPUT_URL."
            )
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
