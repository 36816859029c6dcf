"""Reading one table of events into a file for each month, with a row for each customer and day."""

import hashlib
import logging
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from math import isclose
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from churn_pipeline.connections.folders import Place, write_bytes
from churn_pipeline.connections.ids import id_numbers
from churn_pipeline.connections.parquet import write_parquet
from churn_pipeline.connections.queries import Queries
from churn_pipeline.domain.event_features import QUARTER
from churn_pipeline.domain.finding import UNREADABLE, Finding
from churn_pipeline.domain.log_settings import EventTable
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.conforming import MOST_UNREADABLE_SHARE, IsForgotten
from churn_pipeline.history.leaving import real_dates
from churn_pipeline.history.log.feeds import Day, Feed, log_file
from churn_pipeline.history.log.rollup import daily_counts, raw_rows, rolled_up, sample_of
from churn_pipeline.sources.event_times import TimeForm, days_of, form_of
from churn_pipeline.sources.table import Bound, SourceTable
from churn_pipeline.sources.text import as_text
from churn_pipeline.sources.values import conform, conform_ids, is_numeric

log = logging.getLogger(__name__)

UNSETTLED = timedelta(days=14)  # within which every row is read again each night
READ_WHOLE_EVERY = timedelta(days=28)  # for the corrections that change no sum
_ZONES = timedelta(days=2)  # the source may compare times in another zone
_MOST_UNREADABLE_TIMES = 0.01
_FEWEST_SAMPLED, _FEWEST_FIRST_SAMPLED = 200, 5000


@dataclass(frozen=True)
class EarlierReading:
    folder: Place
    feed: Feed
    end: date


@dataclass
class FeedReader:
    source: SourceTable
    events: EventTable
    settings: Settings
    queries: Queries
    is_forgotten: IsForgotten | None
    _unreadable: Counter[str] = field(default_factory=Counter)
    _count: int = 0

    def read(self, as_of: date, today: date, folder: Path, earlier: EarlierReading | None) -> Feed:
        """Write the days before `as_of`. Months that have not changed come from `earlier`."""
        name = self.events.table
        settled = (as_of - UNSETTLED - timedelta(self.settings.source.lag_days)).replace(day=1)
        feed = self._reuse(earlier, settled, today, folder) if earlier else None
        if feed is None:
            feed = Feed(key=self._key, read_whole_on=today)
            self._look_at_types(feed)
        start, since = feed.settled_before, None
        if start > date.min:
            since = Bound(self.events.time, feed.form.start_of(start - _ZONES))
        # Before the rows, so that whatever arrives meanwhile shows tomorrow.
        if feed.form != TimeForm.OTHER and start != settled:
            feed.sums = self._sums(feed, settled)
        feed.settled_before = settled

        raw = self._write_raw(self._parts(feed, since, start, as_of), folder)
        for month, file in sorted(raw.items()):
            log.debug("Adding up %s for %s", name, f"{month:%B %Y}")
            rows = rolled_up(self.queries, self.events, [file])
            write_parquet(stored := folder / log_file(name, month), rows)
            feed.checksums[month] = zlib.crc32(stored.read_bytes())
            feed.days |= daily_counts(self.queries, self.events, [file])
        nothing = self._conformed(pa.table({n: pa.nulls(0) for n in self.events.columns}))
        write_parquet(
            folder / log_file(name, "none"), rolled_up(self.queries, self.events, nothing)
        )
        sampled = _sampled_from(feed.days, earlier.end if earlier else None, as_of)
        recent = [file for month, file in raw.items() if month >= sampled.replace(day=1)]
        sample = sample_of(self.queries, self.events, recent or nothing, sampled)
        write_parquet(folder / log_file(name, "recent"), sample)
        for file in raw.values():
            file.unlink()
        return feed

    def findings(self) -> list[Finding]:
        kinds = {self.events.time: "time"} | self.events.kinds
        return [
            Finding(
                subject=self.events.qualified(name),
                rule=UNREADABLE,
                detail=f"{count:,} of {self._count:,} values cannot be read as a {kinds[name]}"
                + ", so their rows are left out" * is_time,
                critical=count > self._count * limit,
            )
            for name, count in (+self._unreadable).items()
            for is_time in [name == self.events.time]
            for limit in [_MOST_UNREADABLE_TIMES if is_time else MOST_UNREADABLE_SHARE]
        ]

    @property
    def _key(self) -> str:
        events, settings = self.events, self.settings
        spellings = [settings.spellings.get(events.qualified(name)) for name in events.columns]
        read_with = events.model_dump(exclude={"noun", "is_signal"}), settings.schedule.timezone.key
        return hashlib.sha256(repr((*read_with, spellings)).encode()).hexdigest()[:16]

    def _look_at_types(self, feed: Feed) -> None:
        events = self.events
        if not len(head := self.source.head(events.columns, 1000)):
            return
        feed.form = form_of(head[events.time])
        feed.summed = [
            name
            for name in filter(None, (events.id, events.amount, *events.numbers))
            if is_numeric(head[name]) or self.source.columns[name] == "numeric"
        ]

    def _sums(self, feed: Feed, before: date) -> list[float]:
        bound = Bound(self.events.time, feed.form.start_of(before + _ZONES))
        sums, id_name = self.source.sums_before(bound, feed.summed), self.events.id
        if id_name in feed.summed:
            return sums
        # Ids of text cannot be added up, so those that may be current are fetched.
        reach = timedelta(self.settings.source.inactive_days or QUARTER) + _ZONES
        first = Bound(self.events.time, feed.form.start_of(before - reach))
        hashes = (id_numbers(as_text(ids)) for ids in self.source.distinct(id_name, first, bound))
        return [*sums, sum(int(part.sum()) for part in hashes) % 2**32]

    def _reuse(
        self, earlier: EarlierReading, settled: date, today: date, folder: Path
    ) -> Feed | None:
        """Copy the months that are settled, unless anything shows that they have changed."""
        then = earlier.feed
        is_due = not then.read_whole_on <= today < then.read_whole_on + READ_WHOLE_EVERY
        if is_due or then.key != self._key or then.form == TimeForm.OTHER:
            return None
        if form_of(self.source.head([self.events.time], 1000)[0]) != then.form:
            return None
        sums = zip(self._sums(then, then.settled_before), then.sums, strict=True)
        if not all(isclose(now, was, rel_tol=1e-11) for now, was in sums):
            return None
        start = min(then.settled_before, settled)
        kept = {month: checksum for month, checksum in then.checksums.items() if month < start}
        for month, checksum in kept.items():
            name, content = log_file(self.events.table, month), b""
            with suppress(FileNotFoundError):
                content = (earlier.folder / name).read_bytes()
            if zlib.crc32(content) != checksum:  # it is damaged, or `forget` has rewritten it
                for copied in kept:
                    (folder / log_file(self.events.table, copied)).unlink(missing_ok=True)
                return None
            write_bytes(folder / name, content)
        feed = then.model_copy(update={"checksums": kept})
        feed.days = {day: counts for day, counts in then.days.items() if day < start}
        if start < then.settled_before:  # a run for an earlier date
            feed.settled_before, feed.sums = start, self._sums(then, start)
        return feed

    def _parts(self, feed: Feed, since: Bound | None, start: date, end: date) -> Iterator[pa.Table]:
        events = self.events
        for part in self.source.parts(events.columns, since=since):
            self._count += len(part)
            log.debug("Extracting: %s rows of %s", f"{self._count:,}", events.table)
            times = part[events.time]
            if times.null_count < len(times) and form_of(times) != feed.form:
                feed.form = TimeForm.OTHER
            rows = self._conformed(part)
            rows = rows.filter((pc.field("day") >= start) & (pc.field("day") < end))
            rows = rows.filter(rows[0].is_valid())
            if self.is_forgotten and (forgotten := self.is_forgotten(rows[0])).any():
                rows = rows.filter(~forgotten)
            yield rows

    def _conformed(self, part: pa.Table) -> pa.Table:
        events, settings = self.events, self.settings
        spellings = {n: settings.spellings.get(events.qualified(n)) for n in events.columns}
        ids = conform_ids(part[events.id], settings.source.id_type, events.qualified(events.id))
        times = part[events.time]
        days = days_of(times, settings.schedule.timezone.key, spellings[events.time])
        self._unreadable[events.time] += days.null_count - times.null_count
        values = {}
        for name, kind in events.kinds.items():
            values[name], unreadable = conform(part[name], kind, spelling=spellings[name])
            self._unreadable[name] += unreadable
        order = conform(part[events.order], Kind.CATEGORY)[0] if events.order else None
        return raw_rows(events, ids, real_dates(days), times, order, values)

    def _write_raw(self, parts: Iterator[pa.Table], folder: Path) -> dict[date, Path]:
        """Sort the rows into months on disk, so that only a month is ever added up at once."""
        files: dict[date, Path] = {}
        writers: dict[date, pq.ParquetWriter] = {}
        with ExitStack() as stack:
            for rows in parts:
                months = pc.floor_temporal(rows["day"], unit="month")
                for month in months.unique().to_pylist():
                    if month not in writers:
                        files[month] = folder / f"raw-{month}.parquet"
                        writer = pq.ParquetWriter(files[month], rows.schema, use_dictionary=False)
                        writers[month] = stack.enter_context(writer)
                    writers[month].write_table(rows.filter(pc.equal(months, month)))
        return files


def _sampled_from(days: dict[date, Day], checked_until: date | None, end: date) -> date:
    """Return the first day to be checked: all that are new, and enough to judge by."""
    wanted = _FEWEST_SAMPLED if checked_until else _FEWEST_FIRST_SAMPLED
    first = checked_until or end
    for day in sorted(days, reverse=True):
        if wanted <= 0:
            break
        first, wanted = min(first, day), wanted - days[day].rows
    return first
