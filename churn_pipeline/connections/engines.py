"""An engine for each kind of database, set up so that the server's own settings do not matter."""

import inspect
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from churn_pipeline.domain.errors import UsageError, suggest

POSTGRES, MYSQL = {"postgresql", "postgres"}, {"mysql", "mariadb"}
SQLITE_BUSY_SECONDS = 60
_TLS_FILES = ("ca", "capath", "cert", "key", "cipher")
_TLS_SWITCHES = {"true": "REQUIRED", "1": "REQUIRED", "false": "DISABLED", "0": "DISABLED"}
_TLS_MODES = ["DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"]


def create_engine(url: sa.URL, folder: Path) -> sa.Engine:
    """A relative path of a database file starts at `folder`."""
    backend = url.get_backend_name()
    try:
        if backend in POSTGRES:
            return _postgres(url)
        if backend in MYSQL:
            return _mysql(url)
        if backend == "sqlite":
            if url.database in {None, "", ":memory:"}:
                raise UsageError("A SQLite URL needs a file, as in sqlite:///bank.db.")
            # Transactions are begun in `writing`: the driver's own leave DDL outside them.
            arguments = {"timeout": SQLITE_BUSY_SECONDS, "isolation_level": None}
            return _engine(url.set(database=str(folder / str(url.database))), arguments)
        if backend == "duckdb" and url.database:
            return _engine(url.set(database=str(folder / url.database)), {"read_only": True})
        return _engine(url, {})
    except (sa.exc.NoSuchModuleError, ImportError):
        raise UsageError(
            f'No driver is installed for "{url.drivername}". '
            + (
                "Install this package's `mysql` extra."
                if backend in MYSQL
                else "Check the URL's spelling, or install its SQLAlchemy driver."
            )
        ) from None


def _engine(url: sa.URL, arguments: dict[str, Any], **options: Any) -> sa.Engine:
    return sa.create_engine(
        url, connect_args=arguments, hide_parameters=True, pool_pre_ping=True, **options
    )


def _postgres(url: sa.URL) -> sa.Engine:
    defaults = {"connect_timeout": "15", "application_name": "churn"}
    query = {**defaults, **url.query, "client_encoding": "utf8"}
    engine = _engine(
        url.set(drivername="postgresql+psycopg", query=query),
        {"prepare_threshold": None},  # behind a pooler, the next session would lack the statement
        isolation_level="READ COMMITTED",
    )
    sa.event.listen(engine, "connect", _write_dates_as_iso, insert=True)
    return engine


def _write_dates_as_iso(connection: Any, _record: Any) -> None:
    # This keeps the order in which a user's query is read, and PgBouncer keeps it for each client.
    if not (connection.info.parameter_status("DateStyle") or "ISO").startswith("ISO"):
        connection.execute("SET DateStyle = ISO")
        connection.commit()


def _mysql(url: sa.URL) -> sa.Engine:
    import pymysql

    written = {name.lower().replace("-", "_"): str(value) for name, value in url.query.items()}
    query = {"connect_timeout": "15", "charset": "utf8mb4"} | written
    arguments = _mysql_tls(query)
    known = [*inspect.signature(pymysql.Connection).parameters, "ssl_mode"]
    known += [f"ssl_{name}" for name in (*_TLS_FILES, "check_hostname")]
    if unknown := [name for name in query if name not in known]:
        raise UsageError(f'MySQL\'s URL has no option "{unknown[0]}". {suggest(unknown[0], known)}')
    # Without strict mode it would cut a long id short, and say nothing.
    arguments["init_command"] = "SET sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES')"
    url = url.set(drivername="mysql+pymysql", query=query)
    return _engine(url, arguments, isolation_level="READ COMMITTED")


def _mysql_tls(query: dict[str, str]) -> dict[str, Any]:
    """Take `ssl-mode`, as MySQL's own clients write it, out of the options, and give PyMySQL's."""
    switch = query.pop("ssl", "").lower()
    switch = _TLS_SWITCHES.get(switch, switch)
    mode = (query.pop("ssl_mode", "") or query.pop("sslmode", "") or switch).upper()
    if mode in {"", "PREFERRED"}:
        return {}
    if mode not in _TLS_MODES:
        raise UsageError(f'There is no ssl-mode "{mode}". {suggest(mode, _TLS_MODES)}')
    files = {name: query.pop(f"ssl_{name}") for name in _TLS_FILES if f"ssl_{name}" in query}
    if mode == "DISABLED":
        return {"ssl_disabled": True}
    if mode != "REQUIRED" and not files.keys() & {"ca", "capath"}:
        raise UsageError(f"ssl-mode={mode} needs the authority's certificate. Add ssl-ca=FILE.")
    is_asked = query.pop("ssl_check_hostname", "").lower() in {"true", "1"}
    checks = {"check_hostname": is_asked or mode == "VERIFY_IDENTITY"}
    return {"ssl": files | checks}  # PyMySQL checks the certificate whenever it has an authority
