"""Named locks on a server, which end with their process and know if they have ended sooner."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

HEARTBEAT_SECONDS = 20
_LOCK_NOT_AVAILABLE = "55P03"


class ServerLock:
    """Holds a named lock, on a connection that does nothing else.

    On PostgreSQL it belongs to a transaction that stays open, since a pooler may hand a session to
    others between two transactions. That one writes nothing, and so holds up no vacuum.
    """

    def __init__(self, connection: sa.Connection, name: str) -> None:
        self._connection, self._name = connection, name
        self._in_use, self._is_lost = threading.Lock(), False

    @contextmanager
    def taken(self, wait_seconds: float) -> Iterator[bool]:
        """Yield whether the lock was free within that time."""
        is_postgres = self._connection.dialect.name == "postgresql"
        done = threading.Event()
        heart = threading.Thread(target=self._keep_alive, args=(done,), daemon=True)
        try:
            is_ours = (self._on_postgres if is_postgres else self._on_mysql)(wait_seconds)
            heart.start()
            yield is_ours
        finally:
            done.set()
            if self.is_held() and is_postgres:
                self._connection.rollback()
            else:
                with self._in_use:
                    self._connection.invalidate()  # closing the session frees the lock

    def is_held(self) -> bool:
        with self._in_use:
            try:
                if not self._is_lost:
                    self._connection.exec_driver_sql("SELECT 1")
            except sa.exc.SQLAlchemyError:
                self._is_lost = True
            return not self._is_lost

    def _keep_alive(self, done: threading.Event) -> None:
        """Poolers and firewalls drop a connection that is silent for long."""
        while not done.wait(HEARTBEAT_SECONDS) and self.is_held():
            pass

    def _on_mysql(self, wait_seconds: float) -> bool:
        # Its locks span the server, so the name includes the database's.
        key = sa.func.sha2(sa.func.concat(sa.func.database(), ".", self._name), 224)
        self._connection.exec_driver_sql("SET wait_timeout = 604800")
        return bool(self._connection.scalar(sa.select(sa.func.get_lock(key, wait_seconds))))

    def _on_postgres(self, wait_seconds: float) -> bool:
        number = int.from_bytes(hashlib.sha256(self._name.encode()).digest()[:8], signed=True)
        self._connection.exec_driver_sql(
            f"SET LOCAL lock_timeout = {int(wait_seconds * 1000) or 1};"
            "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0"
        )
        if (self._connection.dialect.server_version_info or ()) >= (17,):
            self._connection.exec_driver_sql("SET LOCAL transaction_timeout = 0")
        try:
            self._connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({number})")
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
                raise
            return False
        return True
