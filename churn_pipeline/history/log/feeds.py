"""What a snapshot holds of a log's tables beside their rows: daily counts, and how to go on."""

import hashlib
from datetime import date
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter

from churn_pipeline.connections.folders import Place, write_bytes
from churn_pipeline.domain.errors import DamagedFileError
from churn_pipeline.sources.event_times import TimeForm

LOG_PREFIX = "log-"  # of the files that only the latest snapshots keep
WHOLE_FILE = f"{LOG_PREFIX}is-whole"  # the first of them to go
FEEDS_FILE = "feeds.json"  # which stays, for later nights to be compared with
TABLE_FILE = "table.parquet"  # the customer table, or the subscriptions


class Day(NamedTuple):
    rows: int = 0
    distinct: int = 0
    once: int = 0  # the rows that no other repeats
    customers: int = 0
    amount: float = 0
    lapses: int = 0  # of subscriptions: the customers whose cover ended the day before


class Feed(BaseModel):
    days: dict[date, Day] = {}
    key: str = ""  # of the settings that it was read with
    form: TimeForm = TimeForm.OTHER
    read_whole_on: date = date.min
    settled_before: date = date.min  # a later night reads from here on, if the sums still hold
    summed: list[str] = []
    sums: list[float] = []
    checksums: dict[date, int] = {}  # of each month's file

    def series(self, name: str, first: date, end: date) -> NDArray[np.float64]:
        """Return one of the counts for each day from `first` until before `end`."""
        found = np.zeros(max((end - first).days, 0))
        for day, counts in self.days.items():
            if first <= day < end:
                found[(day - first).days] = getattr(counts, name)
        return found


_FEEDS = TypeAdapter(dict[str, Feed])


def read_feeds(folder: Place) -> dict[str, Feed]:
    try:
        return _FEEDS.validate_json((file := folder / FEEDS_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        raise DamagedFileError(f"{file} is damaged or gone. Start a new run.", file) from None


def write_feeds(folder: Place, feeds: dict[str, Feed]) -> None:
    write_bytes(folder / FEEDS_FILE, _FEEDS.dump_json(feeds))
    write_bytes(folder / WHOLE_FILE, b"")


def log_file(table: str, part: date | str) -> str:
    """Return the name of a table's file: a month's, "none" with no rows, or the "recent" sample."""
    name = part if isinstance(part, str) else f"{part:%Y-%m}"
    return f"{LOG_PREFIX}{hashlib.sha256(table.encode()).hexdigest()[:8]}-{name}.parquet"
