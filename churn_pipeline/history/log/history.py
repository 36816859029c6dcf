"""The history of a log: who was current on any date, and what they had done by then."""

from abc import abstractmethod
from collections.abc import Iterator
from datetime import date
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.connections.folders import Place
from churn_pipeline.connections.parquet import read_parquet
from churn_pipeline.connections.queries import Queries
from churn_pipeline.domain.decisions import Ledger
from churn_pipeline.domain.event_features import ANY_ACTIVITY, YEAR
from churn_pipeline.domain.finding import Finding
from churn_pipeline.domain.horizon import Horizon
from churn_pipeline.domain.log_settings import EventTable
from churn_pipeline.domain.rhythm import Move
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.impossible import blanked
from churn_pipeline.history.leaving import leaving_of
from churn_pipeline.history.log.faults import FeedCheck, running_feeds
from churn_pipeline.history.log.feeds import TABLE_FILE, Feed, log_file, read_feeds
from churn_pipeline.history.log.rollup import stored_name
from churn_pipeline.history.moves import Ids, Moves, without
from churn_pipeline.history.protocol import ID, SEEN_ON, History, Outcomes
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.history.timeline import Timeline, by_whole_customers

_PURGED_SHARE = 0.05
_ROWS_AT_ONCE = 500_000
_TIMELINE = """
    SELECT place, $on - day AS age, t.* EXCLUDE (customer_id, day) {replaced}
    FROM days t JOIN wanted USING (customer_id) WHERE day < $on ORDER BY place, age"""
_ANY_ACTIVITY = """
    SELECT place, $on - day AS age, sum(events)::int AS events
    FROM days JOIN wanted USING (customer_id) WHERE day < $on GROUP BY ALL ORDER BY place, age"""


class LogHistory(History):
    """What events and subscriptions share. `earlier` are the sound snapshots, newest first."""

    def __init__(
        self,
        snapshot: Snapshot,
        settings: Settings,
        queries: Queries,
        ledger: Ledger,
        earlier: list[Snapshot],
    ) -> None:
        self.snapshot, self._signals = snapshot, settings.source.signals
        self.kinds = {
            n: k for n, k in settings.snapshot_columns.items() if n != settings.spend_column
        }
        self.leaving, self.horizon = leaving_of(settings.source), settings.source.churn_horizon
        self._queries, self._ledger = queries, ledger
        self._said_fixed = {*settings.columns.fixed} & self._stored_in(snapshot)
        self._events = {events.table: events for events in settings.source.events}
        self.current = lru_cache(8)(self._current)
        # A table shows how customers are when it is read, whatever date the run is for.
        self._tables = {
            then.manifest.as_of: then
            for then in reversed(earlier)
            if _shows_its_date(then) and then.manifest.as_of < self.today
            if self._stored_in(then) - self._said_fixed or self.has_purged_table
        }

    @abstractmethod
    def _current(self, on: date) -> Ids:
        """Return the ids of those who were current on a date, in order."""

    @abstractmethod
    def _rows_of(self, snapshot: Snapshot, ids: Ids, on: date, columns: list[str]) -> pa.Table:
        """Return these customers' columns in a snapshot's table, with gaps for those it lacks."""

    @abstractmethod
    def _known(self, ids: Ids) -> Ids:
        """Return those of these customers whom the log has at all."""

    @cached_property
    def feeds(self) -> dict[str, Feed]:
        return read_feeds(self.snapshot.folder)

    @cached_property
    def has_purged_table(self) -> bool:
        """Whether the table lacks past customers, so that a gap there would tell who has left."""
        if not self._said_fixed:
            return False
        known, span = self._table(self.snapshot, [])[0], self.today - self._first_day
        first = max(self._first_day + span / 8, self.horizon.history_from(self.today))
        now, *past = (
            pc.mean(pc.is_in(self.current(day), known)).as_py()
            for day in (self.today, first, first + (self.today - first) / 2)
        )
        return any(then is not None and then < (now or 0) - _PURGED_SHARE for then in past)

    @property
    def _fixed(self) -> set[str]:
        return set() if self.has_purged_table else self._said_fixed

    @property
    def checks_its_feeds(self) -> bool:
        return True

    def dates(self) -> list[date]:
        return self._dates

    def looked_on(self) -> list[date]:
        return self._dates

    def horizon_end(self, day: date, horizon: Horizon) -> date | None:
        end = horizon.after(day)
        return end if self._first_day < day and end + self.settling <= self.today else None

    def columns_on(self, day: date) -> set[str]:
        then = self._table_on(day)
        return self._fixed | (self._stored_in(then) if then else set())

    def customers(self, on: date, columns: list[str] | None = None) -> pa.Table:
        wanted = [*self.kinds] if columns is None else columns
        ids, then = self.current(on), self._table_on(on)
        fixed = [name for name in wanted if name in self._fixed]
        stored = [name for name in wanted if name in self.columns_on(on) - self._fixed]
        rows = {self.id: ids}
        for snapshot, names in ((self.snapshot, fixed), (then, stored)):
            if snapshot and names:
                rows |= zip(names, self._rows_of(snapshot, ids, on, names).columns, strict=True)
        return self.with_gaps(pa.table(rows), [name for name in wanted if name in self.kinds])

    def as_read(self, columns: list[str]) -> pa.Table:
        """Return today's customers with the table's columns, whichever date those describe."""
        ids = self.current(self.today)
        rows = self._rows_of(self.snapshot, ids, self.today, columns) if columns else None
        return pa.table([ids, *(rows.columns if rows is not None else ())], [self.id, *columns])

    def outcomes(self, on: date, horizon: Horizon, ids: Ids) -> Outcomes:
        if self.horizon_end(on, horizon) is None:
            return Outcomes(*np.zeros((2, len(ids)), bool))
        return Outcomes(
            pc.is_in(ids, self.leavers(on, horizon)).to_numpy(), np.ones(len(ids), bool)
        )

    def last_seen(self) -> pa.Table:
        ids = self.current(self.today)
        return pa.table({ID: ids, SEEN_ON: pa.repeat(self.today, len(ids))})

    def moves_since(self, earlier: History | None) -> Moves | None:
        """People lapse and come back by themselves, and the feeds' own checks watch over that."""
        if earlier is None or earlier.today > self.today:
            return None
        was, now = (history.snapshot.read([history.id])[0] for history in (earlier, self))
        missing = without(was, now)
        moves = {
            Move.VANISHED: without(missing, self._known(missing)),
            Move.ARRIVED: without(now, was),
        }
        return Moves(
            current=len(was),
            leavers=0,
            ids={Move.LEFT: now[:0], Move.RETURNED: now[:0]} | moves,
            doubtful=now[:0],
        )

    def feed_findings(self, earlier: Snapshot | None, accepted: dict[str, date]) -> list[Finding]:
        before = read_feeds(earlier.folder) if earlier else {}
        findings = []
        for name, feed in self.feeds.items():
            vouched = [
                day for subject, day in accepted.items() if subject.rpartition(" ")[0] == name
            ]
            check = FeedCheck(
                name=name,
                feed=feed,
                end=self.today,
                earlier=before.get(name),
                earlier_end=earlier.manifest.data_date if earlier and name in before else None,
                accepted_until=max(vouched, default=None),
            )
            if events := self._events.get(name):
                amount = events.amount and events.qualified(events.amount)
                is_alone = not (events.is_signal or self.running() - {name})
                findings += check.of_events(amount, is_signal=events.is_signal, is_alone=is_alone)
            else:
                findings += check.of_subscriptions(self.leaving.wait_days)
        return findings

    def running(self) -> set[str]:
        """Return the feeds that keep customers current, less those that have long been silent."""
        return running_feeds(self.feeds, self._signals)

    def event_samples(self) -> list[pa.Table]:
        files = (self.snapshot.folder / log_file(name, "recent") for name in self._events)
        return [read_parquet(file) for file in files]

    def timelines(self, table: str, ids: Ids, on: date) -> Iterator[Timeline]:
        tables = self._activity if table == ANY_ACTIVITY else [self._events[table]]
        query = _ANY_ACTIVITY
        if table != ANY_ACTIVITY:  # lists are heavy, and those of a year are enough
            lists = [stored_name(tables[0], name) for name in tables[0].varieties]
            recent = ", ".join(f"if($on - day <= {YEAR}, {n}, NULL) AS {n}" for n in lists)
            query = _TIMELINE.format(replaced=f"REPLACE ({recent})" if lists else "")
        wanted = pa.table({ID: ids, "place": np.arange(len(ids), dtype=np.int32)})
        days = self._months(tables, date.min, on)
        parts = self._queries.stream(query, {"on": on}, _ROWS_AT_ONCE, days=days, wanted=wanted)
        return by_whole_customers(parts, len(ids))

    def stored_name(self, table: str, column: str, category: str | None = None) -> str:
        return stored_name(self._events[table], column, category)

    @property
    def _activity(self) -> list[EventTable]:
        return [events for events in self._events.values() if not events.is_signal]

    def _months(self, tables: list[EventTable], first: date, end: date) -> list[Place]:
        names = [log_file(events.table, "none") for events in tables] + [
            log_file(events.table, month)
            for events in tables
            for month in self.feeds[events.table].checksums
            if first.replace(day=1) <= month < end
        ]
        return [self.snapshot.folder / name for name in names]

    @cached_property
    def _first_day(self) -> date:
        feeds = [feed for name, feed in self.feeds.items() if name not in self._signals]
        return min((min(feed.days, default=self.today) for feed in feeds), default=self.today)

    @cached_property
    def _dates(self) -> list[date]:
        """Return each period's first day, or the first on which the table was stored, and today."""
        horizon, days = self.horizon, [self.today]
        day = horizon.next_period(max(self._first_day, horizon.history_from(self.today)))
        while day < self.today:
            end = horizon.next_period(day)
            days.append(min((then for then in self._tables if day <= then < end), default=day))
            day = end
        return sorted(days)

    def _table_on(self, day: date) -> Snapshot | None:
        if day == self.today:
            return self.snapshot if _shows_its_date(self.snapshot) else None
        lagging = (then for then in self._tables.values() if then.manifest.data_date == day)
        return self._tables.get(day) or (None if day in self._dates else next(lagging, None))

    def _stored_in(self, then: Snapshot) -> set[str]:
        return then.sound_columns(self.kinds, self._ledger)

    @staticmethod
    def _table(snapshot: Snapshot, columns: list[str]) -> pa.Table:
        names = [snapshot.manifest.id, *columns]
        stored = [*map(snapshot.stored_name, names)]
        rows = read_parquet(snapshot.folder / TABLE_FILE, [*dict.fromkeys(stored)])
        rows = rows.select(stored).rename_columns(names)
        possible = snapshot.manifest.possible
        return blanked(rows, {name: possible[name] for name in snapshot.manifest.blanked})


def _shows_its_date(snapshot: Snapshot) -> bool:
    return bool(snapshot.manifest.log and snapshot.manifest.log.read_on == snapshot.manifest.as_of)
