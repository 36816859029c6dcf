"""What every kind of history can tell, and the outcomes that follow from it."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.connections.ids import id_numbers
from churn_pipeline.domain.finding import Finding
from churn_pipeline.domain.horizon import Horizon
from churn_pipeline.domain.rhythm import Movement
from churn_pipeline.domain.schema import Kind
from churn_pipeline.history.leaving import Leaving
from churn_pipeline.history.moves import Moves
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.history.timeline import Timeline
from churn_pipeline.sources.values import ARROW_TYPES

ID, LEFT_ON, SEEN_ON, MARK = "customer_id", "left_on", "seen_on", "mark"


class Outcomes(NamedTuple):
    left: NDArray[np.bool_]
    known: NDArray[np.bool_]


class History(Protocol):
    """The past as it was known when `snapshot` was taken, under today's settings.

    A kind of source supplies the abstract methods. The rest follow from those.
    """

    snapshot: Snapshot
    leaving: Leaving
    horizon: Horizon
    kinds: dict[str, Kind]  # of today's columns

    @abstractmethod
    def dates(self) -> list[date]:
        """Return the dates that have rows, oldest first."""

    @abstractmethod
    def looked_on(self) -> list[date]:
        """Return the dates on which it was seen who had left, which may outlast their rows."""

    @abstractmethod
    def columns_on(self, day: date) -> set[str]:
        """Return the columns that were stored and sound on a date, with today's meaning."""

    @abstractmethod
    def customers(self, on: date, columns: list[str] | None = None) -> pa.Table:
        """Return the id and columns of those who were current then, as known then, in id order.

        A column that is not among `columns_on` is all gaps.
        """

    @abstractmethod
    def departures(self, after: date = date.min) -> pa.Table:
        """Return `customer_id` and `left_on` of each departure that is dated after `after`."""

    @abstractmethod
    def last_seen(self) -> pa.Table:
        """Return `customer_id` and `seen_on`, the last date on which each was seen to stay."""

    @abstractmethod
    def moves_since(self, earlier: "History | None") -> Moves | None:
        """Return who has moved since an earlier reading of the same source, if that can be told."""

    def past_movements(self) -> list[Movement]:
        """Return how customers moved between past dates, if the source itself shows that."""
        return []

    @property
    def rests_on_earlier_nights(self) -> bool:
        """Whether its past comes from other snapshots than its own."""
        return False

    @property
    def idle_since(self) -> str | None:
        """Return the column to rank by, if the snapshot's own leavers can teach nothing."""
        return None

    @property
    def shows_leavers(self) -> bool:
        """Whether the snapshot alone has rows of leavers to learn from."""
        return False

    def dated_leaving_dates(self) -> pa.Table | None:
        """Return each row's id, date and leaving date, if the source has all three."""
        return None

    def unchecked_dates(self) -> list[date]:
        """Return the past dates whose rows no run checked when they were new."""
        return []

    def count_before(self) -> int | None:
        """Return the number of customers on the previous date, if the source itself shows it."""
        return None

    def suggested_settings(self) -> dict[str, Any]:
        """Return the settings under `[source]` that the rows themselves call for."""
        return {}

    @property
    def checks_its_feeds(self) -> bool:
        """Whether `feed_findings` take the place of the counts of customers, which vary freely."""
        return False

    def feed_findings(self, earlier: Snapshot | None, accepted: dict[str, date]) -> list[Finding]:
        """Return what is wrong with a log's feeds, against a snapshot that was sound or accepted.

        `accepted` has the date of the last acceptance of each subject.
        """
        return []

    def event_samples(self) -> list[pa.Table]:
        """Return the latest rows of each table of events. Its name is before each column's."""
        return []

    def timelines(self, table: str, ids: pa.ChunkedArray, on: date) -> Iterator[Timeline]:
        """Yield what these customers did before a date, for some of them at a time, in order."""
        return iter(())

    def stored_name(self, table: str, column: str, category: str | None = None) -> str:
        """Return where a timeline has a column's sum, or the count of one of its categories."""
        return column

    @property
    def settling(self) -> timedelta:
        """Return how long after a horizon's end it is known who has left."""
        return timedelta()

    def can_leave(self, on: date, ids: pa.ChunkedArray) -> NDArray[np.bool_] | None:
        """Return who has time to leave within the horizon, or None if everyone has."""
        return None

    def record(self) -> None:
        """Store what must outlive the snapshot, once that has passed its checks."""
        return

    @property
    def id(self) -> str:
        return self.snapshot.manifest.id

    @property
    def today(self) -> date:
        return self.snapshot.manifest.data_date

    def grid(self) -> list[date]:
        """Return the first date of each period."""
        return self.horizon.first_of_periods(self.dates())

    def matured(self) -> list[date]:
        return [day for day in self.grid() if self.horizon_end(day, self.horizon)]

    def horizon_end(self, day: date, horizon: Horizon) -> date | None:
        """Return None until the horizon has passed, or if nothing was seen near enough to it."""
        end, looked_on = horizon.after(day), self.looked_on()
        if end > self.today or day < looked_on[0]:
            return None
        nearest = min(looked_on, key=lambda looked: abs(looked - end))
        return nearest if abs(nearest - end).days <= horizon.days / 4 else None

    def leavers(self, on: date, horizon: Horizon) -> pa.ChunkedArray:
        """Return those who left within the horizon after a date that has matured."""
        return self.departures(on).filter(pc.field(LEFT_ON) <= self.horizon_end(on, horizon))[ID]

    def outcomes(self, on: date, horizon: Horizon, ids: pa.ChunkedArray) -> Outcomes:
        """Return whether each left within the horizon, and whether that is known.

        It is not known of a customer who vanished before the horizon's end without having left.
        """
        if (end := self.horizon_end(on, horizon)) is None:
            return Outcomes(*np.zeros((2, len(ids)), bool))
        stayed = self.last_seen().filter(pc.field(SEEN_ON) >= end)[ID]
        known = pc.or_(pc.is_in(ids, self.departures(on)[ID]), pc.is_in(ids, stayed))
        return Outcomes(pc.is_in(ids, self.leavers(on, horizon)).to_numpy(), known.to_numpy())

    def outcomes_key(self, on: date, horizon: Horizon) -> str:
        """Return text that changes when later news changes who left within that horizon."""
        leavers = np.unique(id_numbers(self.leavers(on, horizon)))
        return f"{self.horizon_end(on, horizon)} {hashlib.sha256(leavers.tobytes()).hexdigest()}"

    def with_gaps(self, rows: pa.Table, columns: list[str]) -> pa.Table:
        """Return the id and these columns in their plain types, with gaps for an absent one."""
        filled = {
            name: (rows[name] if name in rows.column_names else pa.nulls(len(rows))).cast(
                ARROW_TYPES[self.kinds[name]]
            )
            for name in columns
        }
        return pa.table({self.id: rows[self.id]} | filled)
