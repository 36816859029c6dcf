"""Reading the dates that a CRM has spelt in its own way, and counting what cannot be read."""

from datetime import date, datetime, timedelta

import sqlalchemy as sa
from dateutil.parser import parse

from churn_pipeline.store.crm import CONTACTS, DATE_COLUMNS, READINGS, SUPPRESSIONS
from churn_pipeline.store.database import Tables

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
    return day if not readings and day.year >= 1900 and str(day.year) in written else None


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
                    f"In {name}, {faulty} cannot be read in {count:,} of the rows, {effect}."
                )
    return messages
