"""The tables as files, and back into empty tables on any supported database."""

import logging
from collections.abc import Iterator
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from pydantic import TypeAdapter

from churn_pipeline.connections.arrow_reader import read_parts
from churn_pipeline.connections.arrow_writer import append_rows
from churn_pipeline.connections.folders import read_json
from churn_pipeline.connections.parquet import read_parquet, write_parquet
from churn_pipeline.connections.row_keys import visible_columns
from churn_pipeline.domain.schema import LIST_COLUMNS, RESERVED_COLUMNS
from churn_pipeline.store.crm import CONTACTS, DATE_COLUMNS
from churn_pipeline.store.crm_rows import read_dates
from churn_pipeline.store.database import RECORDS, Tables
from churn_pipeline.store.departures import COPY, IMPORTED
from churn_pipeline.store.publishing import Publisher
from churn_pipeline.store.run_rows import LIST, SCORES

log = logging.getLogger(__name__)

_RECORDS_FILE = "records.json"
_AS_JSON = [name for name in RECORDS if name not in {COPY, "loads"}]
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), date: pa.date32()}
_ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)


def dump_tables(tables: Tables, folder: Path) -> None:
    """Write the records as JSON, and customers' rows as Parquet files named by table and run."""
    with tables.database.reading() as connection:
        records = {
            name: [dict(row) for row in connection.execute(statement).mappings()]
            for name in _AS_JSON
            for statement in [sa.select(*visible_columns(tables[name]))]
        }
    (folder / _RECORDS_FILE).write_bytes(_ANYTHING.dump_json(records))
    live = records["state"][0]["list_run_number"]
    published = [r["run_number"] for r in records["runs"] if r["status"] == "published"]
    wanted = [(SCORES, live), *((LIST, run) for run in published), (COPY, 0), (IMPORTED, 0)]
    schemas = {name: _schema(tables, name) for name in dict(wanted)}
    for name, run in (entry for entry in wanted if entry[1] is not None):
        log.debug("Reading %s", name)
        others = {c.name: c.type for c in schemas[name] if c.name != "customer_id"}
        rows = tables.customer_rows(name, f"run_number = {run}" if run else "1 = 1", **others)
        if len(rows):
            write_parquet(folder / f"{name}.{run}.parquet", rows)
    for name in DATE_COLUMNS:
        for part, rows in enumerate(_crm_rows(tables, name)):
            write_parquet(folder / f"{name}.{part}.parquet", rows)


def load_tables(tables: Tables, folder: Path, today: date) -> None:
    """Fill empty tables. The records come last and at once, so that a cut-short load shows."""
    publisher, records = Publisher(tables), read_json(folder / _RECORDS_FILE)
    versions = {run["run_number"]: run["model_version"] for run in records["runs"]}
    for rows_of_runs in (publisher.scores, publisher.list):  # what such a load has left
        for run in rows_of_runs.runs():
            rows_of_runs.discard(run)
    for name in (COPY, IMPORTED):
        tables.change(sa.table(tables.prefix + name).delete())
    for file in sorted(folder.glob("*.parquet")):
        name, run, rows = file.name.split(".")[0], int(file.name.split(".")[1]), read_parquet(file)
        log.debug("Writing %s", name)
        if name in DATE_COLUMNS:
            continue
        if own := {SCORES: publisher.scores, LIST: publisher.list}.get(name):
            rows = rows.drop_columns("run_number")
            known = (*LIST_COLUMNS, *RESERVED_COLUMNS)
            own.carry(pa.schema([column for column in rows.schema if column.name not in known]))
            own.prepare(run)
            own.load(run, 0, versions[run], rows)
            own.index(run)
        else:
            with tables.database.writing() as connection:
                append_rows(connection, sa.table(tables.prefix + name), rows)
    with tables.database.writing() as connection:
        for name in DATE_COLUMNS:  # beside any that the CRM has written meanwhile
            for file in folder.glob(f"{name}.*.parquet"):
                rows = _as_stored(tables, name, read_parquet(file), today)
                append_rows(connection, sa.table(tables.prefix + name), rows)
        for name in _AS_JSON:
            table = tables[name]
            connection.execute(table.delete())
            if records[name]:
                connection.execute(table.insert(), [_typed(table, row) for row in records[name]])
            if tables.database.is_postgres and (counter := table.autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(table.name, counter.name)
                connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(counter))))
    read_dates(tables)


def _schema(tables: Tables, name: str) -> pa.Schema:
    with tables.database.reading() as connection:
        table = tables.reflect(connection, name)
    return pa.schema(
        (column.name, _ARROW_TYPES.get(column.type.python_type, pa.string()))
        for column in visible_columns(table)
    )


def _typed(table: sa.Table, row: dict[str, Any]) -> dict[str, Any]:
    typed = dict(row)
    for name, value in row.items():
        kind = table.c[name].type
        if value is not None and isinstance(kind, sa.DateTime):
            moment = datetime.fromisoformat(value)
            typed[name] = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        elif value is not None and isinstance(kind, sa.Date):
            typed[name] = date.fromisoformat(value)
    return typed


def _crm_rows(tables: Tables, name: str) -> Iterator[pa.Table]:
    """Yield the rows as text, with what the pipeline makes of them, since SQLite takes anything."""
    crm, written = tables.crm, ["customer_id", DATE_COLUMNS[name], *["reason"] * (name != CONTACTS)]
    query = (
        f"SELECT {', '.join(written)}, {crm.day(name)} AS day,"
        f" CASE WHEN {crm.has_id} THEN 1 ELSE 0 END AS has_id FROM {tables.prefix}{name} w"
    )
    columns: dict[str, str | None] = dict.fromkeys([*written, "day", "has_id"], "any")
    for part in read_parts(tables.database, sa.text(query).columns().subquery(), columns):
        yield part.cast(pa.schema(dict.fromkeys(columns, pa.string())))


def _as_stored(tables: Tables, name: str, rows: pa.Table, today: date) -> pa.Table:
    written = rows.drop_columns(["day", "has_id"])
    if tables.database.is_sqlite:
        return written
    # A date that nobody could read kept its customer off the list, and its stand-in does too.
    days = rows["day"].fill_null(str(today)) if name == CONTACTS else rows["day"]
    kept = written.set_column(1, DATE_COLUMNS[name], days).filter(pc.equal(rows["has_id"], "1"))
    if dropped := len(rows) - len(kept):
        log.warning(
            "%d rows of %s have no id that this database can hold, and stay in the archive.",
            dropped,
            name,
        )
    return kept
