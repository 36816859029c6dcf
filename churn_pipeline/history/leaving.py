"""The rules of leaving, one class for each.

Every rule turns a row into a *mark*: a date, or NULL. A customer has left once their mark is
`wait_days` old. Marks are stored and the verdict is not, so `inactive_days` can be changed freely.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import date
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.settings import Source
from churn_pipeline.sources.text import keep_where

LONG_AGO = date(1970, 1, 1)  # the mark of a leaver whose row does not say when they left
# Systems write dates such as 1900-01-01, 1970-01-01 and 9999-12-31 where they mean "never".
_REAL_DATES = date(1971, 1, 1), date(2098, 12, 31)
_MEANING = re.compile(r"(?s)(.*?)( = .*| is \d+ days ago| has come)")


def real_dates(days: pa.ChunkedArray, never: date | None = None) -> pa.ChunkedArray:
    is_real = pc.and_(pc.greater(days, _REAL_DATES[0]), pc.less(days, _REAL_DATES[1]))
    return keep_where(pc.and_(is_real, pc.not_equal(days, never or date.min)), days)


@dataclass(frozen=True)
class Leaving(ABC):
    column: str | None = None  # that holds the marks
    wait_days: int = 0
    never: date | None = None  # this source's own placeholder

    holds_dates: ClassVar[bool] = False  # in that column
    keeps_leavers: ClassVar[bool] = True  # in the source, to be learned from
    is_final: ClassVar[bool] = False  # in a dated source; otherwise a later row is a return
    has_exact_days: ClassVar[bool] = False  # otherwise leaving is known only when it is seen
    runs_on_time: ClassVar[bool] = False  # customers leave by doing nothing, so silence is no news
    glitch_days: ClassVar[int] = 14  # whoever is back this soon was marked or missing by mistake
    # Over `marks(customer_id, seen_on, mark)` and `dates(day)`: each `customer_id` and `left_on`.
    dated_departures: ClassVar[str]

    @property
    @abstractmethod
    def meaning(self) -> str:
        """Return the rule in words, which are stored with runs and models."""

    def marks(self, rows: pa.Table) -> pa.ChunkedArray:
        if self.column is None:
            return pa.chunked_array([pa.nulls(len(rows), pa.date32())])
        return real_dates(rows[self.column], self.never)

    def has_left(self, rows: pa.Table, day: date) -> pa.ChunkedArray:
        """Return true for leavers, false for stayers, and NULL where it is not known."""
        return self.is_due(self.marks(rows), day)

    def is_due(self, marks: pa.ChunkedArray, day: date) -> pa.ChunkedArray:
        return pc.greater_equal(pc.days_between(marks, day), self.wait_days)

    def reads_marks_of(self, meaning: str) -> bool:
        """Whether nights that were stored under that meaning can be judged by this rule."""
        return meaning == self.meaning

    def marks_key(self, first_name: str) -> str:
        """Return text that is the same for all rules that read the same marks."""
        return renamed_meaning(self.meaning, {str(self.column): first_name})


@dataclass(frozen=True)
class Flagged(Leaving):
    positive: str = "1"

    dated_departures = "SELECT customer_id, seen_on AS left_on FROM marks WHERE mark IS NOT NULL"

    @property
    def meaning(self) -> str:
        return f"{self.column} = {self.positive}"

    def marks(self, rows: pa.Table) -> pa.ChunkedArray:
        labels = pc.dictionary_encode(rows[self.column]).combine_chunks()
        marks = [
            LONG_AGO if label == self.positive else None for label in labels.dictionary.to_pylist()
        ]
        return pa.chunked_array([pa.array(marks, pa.date32()).take(labels.indices)])


class LeavingDate(Leaving):
    holds_dates = is_final = has_exact_days = True
    dated_departures = "SELECT customer_id, min(mark) AS left_on FROM marks GROUP BY ALL"

    @property
    def meaning(self) -> str:
        return f"{self.column} has come"

    def has_left(self, rows: pa.Table, day: date) -> pa.ChunkedArray:
        return super().has_left(rows, day).fill_null(False)


class Inactive(Leaving):
    holds_dates = runs_on_time = True
    glitch_days = 0  # a spell of inactivity can really end
    dated_departures = """
        SELECT customer_id, seen_on AS left_on FROM marks WHERE mark + $wait_days <= seen_on
        UNION
        SELECT customer_id, day FROM (
            SELECT customer_id, max(mark) + $wait_days AS due FROM marks GROUP BY ALL
        ) ASOF JOIN dates ON due <= day"""

    @property
    def meaning(self) -> str:
        return f"{self.column} is {self.wait_days} days ago"

    def reads_marks_of(self, meaning: str) -> bool:
        return bool(re.fullmatch(rf"{re.escape(str(self.column))} is \d+ days ago", meaning))

    def marks_key(self, first_name: str) -> str:
        return f"{first_name} is the last activity"


class Deleted(Leaving):
    keeps_leavers = False
    is_final = True
    dated_departures = """
        SELECT customer_id, day AS left_on FROM (
            SELECT customer_id, max(seen_on) + $overdue_days AS due FROM marks GROUP BY ALL
        ) ASOF JOIN dates ON due < day"""

    @property
    def meaning(self) -> str:
        return "the customer's rows end"


@dataclass(frozen=True)
class OfALog(Leaving):
    """A log's rows bear no marks: its history tells who is current, from all of them together."""

    tables: str = ""

    keeps_leavers = False

    def reads_marks_of(self, meaning: str) -> bool:
        return meaning.rpartition(" for ")[0] == self.meaning.rpartition(" for ")[0]


class Lapsed(OfALog):
    @property
    def meaning(self) -> str:
        return f"there is no row in {self.tables} for {self.wait_days} days"


class Unsubscribed(OfALog):
    @property
    def meaning(self) -> str:
        return f"no subscription has run for over {self.wait_days} days"


def leaving_of(source: Source) -> Leaving:
    if source.started_on:
        return Unsubscribed(wait_days=source.grace_days)
    if source.events:
        tables = sorted(events.table for events in source.events if not events.is_signal)
        return Lapsed(wait_days=source.inactive_days or 0, tables=" or ".join(tables))
    if source.label:
        return Flagged(source.label, positive=source.positive_text)
    if source.last_active:
        return Inactive(source.last_active, source.inactive_days or 0, source.never)
    return LeavingDate(source.left_on, never=source.never) if source.left_on else Deleted()


def renamed_meaning(meaning: str, names: dict[str, str]) -> str:
    """Return a stored meaning with its column under the name that `names` gives it."""
    found = _MEANING.fullmatch(meaning)
    return names.get(found[1], found[1]) + found[2] if found else meaning


def column_in(meaning: str) -> list[str]:
    found = _MEANING.fullmatch(meaning)
    return [found[1]] if found else []
