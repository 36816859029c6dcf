"""Reading a log into a snapshot, and finding today's customers in it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.connections.databases import Database
from churn_pipeline.connections.parquet import write_parquet
from churn_pipeline.connections.queries import Queries
from churn_pipeline.domain.decisions import Ledger
from churn_pipeline.domain.errors import DamagedFileError
from churn_pipeline.domain.finding import GONE, SHARED_ID, UNREADABLE, Finding
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.conforming import ConformedSource, IsForgotten
from churn_pipeline.history.leaving import real_dates
from churn_pipeline.history.log.events import EventHistory
from churn_pipeline.history.log.faults import running_feeds
from churn_pipeline.history.log.feed_reader import EarlierReading, FeedReader
from churn_pipeline.history.log.feeds import TABLE_FILE, Feed, read_feeds, write_feeds
from churn_pipeline.history.log.history import LogHistory
from churn_pipeline.history.log.spend import Spend
from churn_pipeline.history.log.subscriptions import SubscriptionHistory, subscription_feed
from churn_pipeline.history.log.volumes import complete_until
from churn_pipeline.history.snapshots import Log, Manifest, Snapshot
from churn_pipeline.sources.table import SourceTable

_MOST_MUDDLED_SHARE = 0.01


def log_history(
    snapshot: Snapshot,
    settings: Settings,
    queries: Queries,
    ledger: Ledger,
    earlier: list[Snapshot],
) -> LogHistory:
    kind = SubscriptionHistory if settings.source.started_on else EventHistory
    return kind(snapshot, settings, queries, ledger, earlier)


@dataclass(frozen=True)
class LogReader:
    database: Database
    settings: Settings
    queries: Queries
    is_forgotten: IsForgotten | None
    manifest: Manifest  # which this fills in
    folder: Path
    today: date

    def parts(self, table: ConformedSource | None, before: Snapshot | None) -> Iterator[pa.Table]:
        """Write the log's files, and yield today's customers with their columns."""
        source, manifest = self.settings.source, self.manifest
        if gone := self._missing_columns():
            manifest.findings += gone
            return
        feeds = self._read_events(before)
        if table and source.started_on:
            self._write_subscriptions(table)
            feeds[source.table or "subscriptions"] = subscription_feed(
                self.queries, self.folder, manifest.as_of
            )
        elif table:
            self._write_customers(table)
        write_feeds(self.folder, feeds)
        manifest.stands_for = self._cut_off(feeds)
        manifest.log = Log(read_on=self.today, key=Log.key_of(self.settings))

        snapshot = Snapshot(self.folder, manifest)
        history = log_history(snapshot, self.settings, self.queries, Ledger(), [])
        rows = history.as_read([*history.kinds])
        if name := self.settings.spend_column:
            spend = Spend(history, source.events)
            rows = rows.append_column(name, pa.array(spend.expected(rows[0])))
            manifest.log.spend = spend.check()
        yield rows.append_column(manifest.label, pa.nulls(len(rows), pa.string()))

    def _missing_columns(self) -> list[Finding]:
        detail = "is gone from the source. Restore it, or correct [[source.events]] in churn.toml"
        findings = []
        for events in self.settings.source.events:
            (table := SourceTable(self.database, events.table, None)).require_table()
            findings += [
                Finding(subject=events.qualified(name), rule=GONE, detail=detail, critical=True)
                for name in events.columns
                if name not in table.columns
            ]
        return findings

    def _read_events(self, before: Snapshot | None) -> dict[str, Feed]:
        earlier, feeds = {}, {}
        if before and before.manifest.log:
            with suppress(DamagedFileError):
                earlier = {
                    name: EarlierReading(before.folder, feed, before.manifest.data_date)
                    for name, feed in read_feeds(before.folder).items()
                }
        for events in self.settings.source.events:
            table = SourceTable(self.database, events.table, None)
            reader = FeedReader(table, events, self.settings, self.queries, self.is_forgotten)
            feeds[events.table] = reader.read(
                self.manifest.as_of, self.today, self.folder, earlier.get(events.table)
            )
            self.manifest.findings += reader.findings()
        return feeds

    def _cut_off(self, feeds: dict[str, Feed]) -> date:
        """Return the first day that is not seen. Only today's run allows for a lag."""
        as_of, source = self.manifest.as_of, self.settings.source
        if as_of < self.today or not source.lag_days:
            return as_of
        running = running_feeds(feeds, source.signals)
        complete = min((complete_until(feeds[name], as_of) for name in running), default=as_of)
        return max(complete, as_of - timedelta(source.lag_days))

    def _distinct_rows(self, table: ConformedSource, first: list[str]) -> pa.Table:
        rows = pa.concat_tables([table.nothing(), *table.parts()]).drop_columns(self.manifest.label)
        names = [*dict.fromkeys([*first, *rows.column_names])]
        rows = rows.filter(rows[0].is_valid())
        return rows.group_by(names, use_threads=False).aggregate([]).select(names)

    def _write_customers(self, table: ConformedSource) -> None:
        rows = self._distinct_rows(table, [self.manifest.id])
        if shared := len(rows) - pc.count_distinct(rows[0]).as_py():
            detail = f"different rows of the customer table must not share an id ({shared:,} do)"
            self.manifest.findings.append(
                Finding(subject=self.manifest.id, rule=SHARED_ID, detail=detail, critical=True)
            )
        write_parquet(self.folder / TABLE_FILE, rows)

    def _write_subscriptions(self, table: ConformedSource) -> None:
        source = self.settings.source
        start, end = str(source.started_on), str(source.left_on)
        rows = self._distinct_rows(table, [source.id, start, end])
        rows = rows.set_column(2, end, real_dates(rows[end], source.never))
        is_muddled = pc.or_(rows[start].is_null(), pc.less(rows[end], rows[start]).fill_null(False))
        if count := int(np.sum(is_muddled.to_numpy())):
            detail = (
                f"{count:,} of {len(rows):,} rows have none, or end before it, and are left out"
            )
            critical = count > _MOST_MUDDLED_SHARE * len(rows)
            self.manifest.findings.append(
                Finding(subject=start, rule=UNREADABLE, detail=detail, critical=critical)
            )
        order = [(name, "descending") for name in rows.column_names[1:]]
        write_parquet(self.folder / TABLE_FILE, rows.filter(pc.invert(is_muddled)).sort_by(order))
