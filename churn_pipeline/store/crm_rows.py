"""Reading the dates that a CRM has spelt in its own way, and counting what cannot be read."""

import logging
from datetime import date, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from dateutil.parser import parse

from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.store.crm import CONTACTS, DATE_COLUMNS, NO_REAL_DATE, READINGS, SUPPRESSIONS
from churn_pipeline.store.database import VIEWS, Tables
from churn_pipeline.store.views import write_views

log = logging.getLogger(__name__)

_EFFECTS = {
    SUPPRESSIONS: "so those customers are suppressed for ever",
    CONTACTS: "so those customers count as contacted today, and stay off the list",
}


def clear_date(written: str) -> date | None:
    """Return the day that every reader would take this for: 15/01/2020, but not 01/02/2020."""
    try:
        readings = {
            parse(written, default=default, dayfirst=is_day_first, ignoretz=True).date()
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))  # which show a missing part
            for is_day_first in {False, not written.strip()[:4].isdigit()}
        }
    except (ValueError, OverflowError):
        return None
    day = readings.pop()
    return day if not readings and str(day) > NO_REAL_DATE and str(day.year) in written else None


def read_dates(tables: Tables) -> None:
    """Note the meaning of each clear spelling for the view. Only SQLite lets a CRM write those."""
    if not tables.database.is_sqlite:
        return
    with tables.database.reading() as connection:
        unread = {
            written
            for table, column in DATE_COLUMNS.items()
            for written in connection.exec_driver_sql(
                f"SELECT DISTINCT CAST(w.{column} AS TEXT) FROM {tables.prefix}{table} w"
                f" WHERE w.{column} IS NOT NULL AND {tables.crm.day(table)} IS NULL"
            ).scalars()
        }
    if read := [(written, str(day)) for written in unread if (day := clear_date(written))]:
        with tables.database.writing() as connection:
            insert = f"INSERT OR IGNORE INTO {tables.prefix}{READINGS} VALUES (?, ?)"
            connection.exec_driver_sql(insert, read)


def require_crm_tables(tables: Tables) -> None:
    """Make again a view that was dropped. A table cannot be, as its rows kept customers out."""
    prefix = tables.prefix
    with tables.database.reading() as connection:
        exists = sa.inspect(connection).has_table
        lost = [name for name in DATE_COLUMNS if not exists(prefix + name)]
        has_views = not lost and all(exists(prefix + name) for name in VIEWS)
    if lost:
        raise ChurnError(
            f"{prefix}{lost[0]} is gone, so customers who must not be called would be listed. "
            "Have the CRM create and fill it again, with the columns customer_id and "
            f"{DATE_COLUMNS[lost[0]]}{', and reason' * (lost[0] == SUPPRESSIONS)}."
        )
    if not has_views:
        log.warning("A view was missing, and is made again. Grant the CRM access to it.")
        with tables.database.writing() as connection:
            write_views(connection, tables.crm)


def unlike_ids(tables: Tables, customers: pa.ChunkedArray) -> dict[str, str]:
    """Return a message for each table with text ids of a form that none of these customers' has."""

    def forms(ids: pa.ChunkedArray) -> pa.ChunkedArray:
        marks = pc.replace_substring_regex(ids, r"[\pL\d\s]", "")
        has_letters = pc.match_substring_regex(ids, r"\pL").cast(pa.string())
        return pc.binary_join_element_wise(marks, has_letters, "")

    messages = {}
    for table in DATE_COLUMNS if tables.id_type == "text" else ():
        name, written = tables.prefix + table, tables.customer_rows(table, tables.crm.has_id)[0]
        if count := pc.sum(pc.invert(pc.is_in(forms(written.unique()), forms(customers)))).as_py():
            messages[f"{name}.form"] = (
                f"In {name}, {count:,} of the ids have a form that no customer's has, such as a "
                "missing prefix or stray quotes, so they keep nobody off the list."
            )
    return messages


def unreadable_rows(tables: Tables, today: date) -> dict[str, str]:
    """Return a message, by its subject, for each kind of row that a person has to mend."""
    crm, messages = tables.crm, {}
    for table, column in DATE_COLUMNS.items():
        name, day = tables.prefix + table, crm.day(table)
        is_blank = "trim(w.until) = ''" if tables.database.is_sqlite else "1 = 0"
        has_no_date = f"{day} IS NULL AND w.until IS NOT NULL AND NOT {is_blank}"
        if table == CONTACTS:
            has_no_date = f"coalesce({day} > '{today + timedelta(366)}', true)"
        faults = {
            "customer_id": (f"NOT ({crm.has_id})", "so they keep nobody off the list"),
            column: (f"{crm.has_id} AND {has_no_date}", f"{_EFFECTS[table]}. Write YYYY-MM-DD"),
        }
        for faulty, (condition, effect) in faults.items():
            with tables.database.reading() as connection:
                count = connection.scalar(
                    sa.text(f"SELECT count(*) FROM {name} w WHERE {condition}")
                )
            if count:
                messages[f"{name}.{faulty}"] = (
                    f"In {name}, {faulty} is unreadable or impossible in {count:,} of the rows, "
                    f"{effect}."
                )
    return messages
