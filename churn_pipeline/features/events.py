"""Features from a log. Each is one expression over a customer's days, as of any date."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.domain.event_features import CAN_LEAVE, QUARTER, SUBSCRIPTIONS, YEAR
from churn_pipeline.domain.feature_spec import FeatureSpec, Operation
from churn_pipeline.history.protocol import History
from churn_pipeline.history.timeline import Numbers, Timeline

_MONTH = 30.42
_SHORTEST_SPAN = 14  # days, so that a newcomer's first order is no rate of one a day


class Events:
    def __init__(self, history: History, specs: Iterable[FeatureSpec]) -> None:
        self._history = history
        self._by_table: dict[str, list[FeatureSpec]] = defaultdict(list)
        for spec in specs:
            if spec.table:
                self._by_table[spec.table].append(spec)

    def add(self, rows: pa.Table, day: date) -> pa.Table:
        history, ids = self._history, rows[self._history.id]
        if self._by_table and day == history.today:
            # A table that was read later than the run's date would tell of its future.
            for name in (history.kinds.keys() - history.columns_on(day)) & {*rows.column_names}:
                gaps = pa.nulls(len(rows), rows[name].type)
                rows = rows.set_column(rows.column_names.index(name), name, gaps)
        for table, specs in self._by_table.items():
            kind = _Terms if table == SUBSCRIPTIONS else _Days
            pieces = [kind(history, line).of(specs) for line in history.timelines(table, ids, day)]
            for spec, values in zip(specs, np.concatenate(pieces, axis=1), strict=True):
                rows = rows.append_column(spec.name, pa.array(values, mask=~np.isfinite(values)))
        if self._by_table and (can_leave := history.can_leave(day, ids)) is not None:
            rows = rows.append_column(CAN_LEAVE, pa.array(can_leave))
        return rows


def can_leave(rows: pa.Table) -> NDArray[np.bool_]:
    """Return who has time to lapse within the horizon, among rows that have their features."""
    is_told = CAN_LEAVE in rows.column_names
    return np.asarray(rows[CAN_LEAVE]) if is_told else np.ones(len(rows), bool)


@dataclass(frozen=True)
class _Days:
    history: History
    everything: Timeline  # with the days that have only refunds

    def of(self, specs: list[FeatureSpec]) -> Numbers:
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.array([self._formulas(spec)[spec.operation]() for spec in specs], np.float64)

    @cached_property
    def line(self) -> Timeline:
        return self.everything.where(self.everything["events"] > 0)

    @cached_property
    def recency(self) -> Numbers:
        return self.line.latest(self.line.ages)

    @cached_property
    def tenure(self) -> Numbers:
        return self.line.earliest(self.line.ages)

    @cached_property
    def usual_gap(self) -> Numbers:
        return (self.tenure - self.recency) / (self.line.counts - 1)

    def _formulas(self, spec: FeatureSpec) -> dict[Operation, Callable[[], Numbers]]:
        line, everything, window = self.line, self.everything, spec.window
        horizon = self.history.horizon.days

        def name() -> str:
            return self.history.stored_name(str(spec.table), str(spec.column), spec.category)

        def rate() -> Numbers:
            return np.asarray(line.counts / self.tenure.clip(min=_SHORTEST_SPAN))

        def mean() -> Numbers:
            return line.total(line[name()]) / line.total(line["events"] * ~np.isnan(line[name()]))

        def spread() -> Numbers:
            squares = line.total((line.gaps - self.usual_gap[line.places]) ** 2)
            return np.asarray(np.sqrt(squares / (line.counts - 2).clip(min=0)) / self.usual_gap)

        def season() -> Numbers:
            # From a little before the horizon's days, a year earlier, to a little after them.
            days = line.total(np.ones(len(line.ages)), YEAR + 7, max(YEAR - horizon - 7, 0))
            return np.where(self.tenure > YEAR - horizon, days, np.nan)

        def active_months() -> Numbers:
            months = (line.ages - 1) // _MONTH
            is_first = np.isnan(line.gaps) | (np.roll(months, -1) != months)
            return line.total(is_first, window)

        def variety() -> Numbers:
            lists = line.rows[name()].combine_chunks()
            owners = line.places[pc.list_parent_indices(lists).to_numpy()]
            pairs = pa.array(owners << 32 | pc.list_flatten(lists).to_numpy()).unique().to_numpy()
            return np.bincount(pairs >> 32, minlength=line.customers).astype(np.float64)

        return {
            Operation.RECENCY: lambda: self.recency,
            Operation.TENURE: lambda: self.tenure,
            Operation.USUAL_GAP: lambda: self.usual_gap,
            Operation.OVERDUE: lambda: self.recency / self.usual_gap,
            Operation.LAST_GAP: lambda: line.latest(line.gaps),
            Operation.GAP_BEFORE_LAST: lambda: line.latest(line.gaps, 1),
            Operation.LONGEST_GAP: lambda: line.largest(line.gaps),
            Operation.GAP_SPREAD: spread,
            Operation.LAPSES: lambda: line.total(line.gaps > self.history.leaving.wait_days),
            Operation.ACTIVE_DAYS: lambda: line.counts.astype(np.float64),
            Operation.ACTIVE_MONTHS: active_months,
            Operation.FADING_DAYS: lambda: line.fading(1, window),
            Operation.RATE: rate,
            Operation.PACE: lambda: line.fading(1, QUARTER // 3) / (rate() * QUARTER / 2),
            Operation.SEASON: season,
            Operation.COUNT: lambda: line.total(line["events"], window),
            Operation.COUNT_BEFORE: lambda: line.total(line["events"], 2 * window, window),
            Operation.LINES: lambda: line.total(line["lines"]) / line.total(line["events"]),
            Operation.TOTAL: lambda: line.total(line[name()], window),
            Operation.TOTAL_BEFORE: lambda: line.total(line[name()], 2 * window, window),
            Operation.FADING_TOTAL: lambda: line.fading(line[name()], window),
            Operation.MEAN: mean,
            Operation.LAST_TO_MEAN: lambda: line.latest(line[name()] / line["events"]) / mean(),
            Operation.REFUNDS: lambda: everything.total(everything["refunds"], window),
            Operation.REFUNDED_SHARE: lambda: (
                everything.total(everything["refunded"], window) / line.total(line[name()], window)
            ),
            Operation.SHARE: lambda: (
                line.fading(line[name()], YEAR) / line.fading(line["lines"], YEAR)
            ),
            Operation.VARIETY: variety,
        }


class _Terms(_Days):
    """A row for each subscription. Its end is known only once it has come."""

    def _formulas(self, spec: FeatureSpec) -> dict[Operation, Callable[[], Numbers]]:
        line, grace = self.everything, self.history.leaving.wait_days
        since_end, breaks = line["since_end"], line["break"]
        ended = line.where(~np.isnan(since_end))

        def last_term() -> Numbers:
            return ended.latest(ended.ages - ended["since_end"] + 1)

        return {
            Operation.SINCE_END: lambda: -line.largest(-np.nan_to_num(since_end)) + 0,
            Operation.TENURE: lambda: line.earliest(line.ages),
            Operation.ACTIVE_DAYS: lambda: line.counts.astype(np.float64),
            Operation.RECENCY: lambda: line.latest(line.ages),
            Operation.LAST_TERM: last_term,
            Operation.TERM_LEFT: lambda: last_term() - line.latest(line.ages),
            Operation.TO_ANNIVERSARY: lambda: YEAR - line.latest(line.ages) % YEAR,
            Operation.LAPSES: lambda: line.total(breaks > grace),
            Operation.LATE_RENEWALS: lambda: line.total((breaks > 0) & (breaks <= grace)),
        }
