"""What each customer is expected to spend within the horizon, if they stay."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from churn_pipeline.connections.ids import keyed_hashes
from churn_pipeline.domain.event_features import QUARTER, YEAR
from churn_pipeline.domain.log_settings import EventTable
from churn_pipeline.history.log.history import LogHistory
from churn_pipeline.history.moves import Ids
from churn_pipeline.history.snapshots import SpendCheck
from churn_pipeline.history.timeline import Numbers, Timeline

_DATES, _MOST_CUSTOMERS, _FEWEST_CUSTOMERS = 4, 10_000, 50
_HALF_LIVES = (30, 120, 365)


class Spend:
    """A regression with no negative weight, fitted to the stayers of a date in each season."""

    def __init__(self, history: LogHistory, tables: tuple[EventTable, ...]) -> None:
        self._history = history
        paid = [events for events in tables if events.amount]
        self._tables = [events for events in paid if not events.is_signal] or paid
        self._days = (history.horizon.after(history.today) - history.today).days
        newest = history.today - timedelta(self._days + 3) - history.settling
        days = [newest - timedelta(n * (QUARTER + 1)) for n in range(_DATES + 1)]
        self._lessons = {
            d: self._lesson(d) for d in days if history.horizon_end(d, history.horizon)
        }

    def expected(self, ids: Ids) -> Numbers:
        weights = self._fit([*self._lessons][:_DATES])
        return np.asarray((self._inputs(ids, self._history.today) @ weights).round(2))

    def check(self) -> SpendCheck | None:
        """Judge the method on the newest date that has matured, by what was known before it."""
        if not self._lessons:
            return None
        day, *earlier = self._lessons
        inputs, spent = self._lessons[day]
        known = [
            then
            for then in earlier
            if self._history.horizon.after(then) + self._history.settling <= day
        ]
        expected = inputs @ self._fit(known)
        if len(spent) < _FEWEST_CUSTOMERS or not (spent.std() and expected.std()):
            return None
        top = np.argsort(-expected, kind="stable")[: len(spent) // 5]
        return SpendCheck(
            as_of=day,
            customers=len(spent),
            expected_to_spent=expected.sum() / spent.sum(),
            top_fifth_expected=expected[top].sum() / expected.sum(),
            top_fifth_spent=spent[top].sum() / spent.sum(),
        )

    def _fit(self, days: list[date]) -> Numbers:
        from scipy.optimize import nnls

        lessons = [self._lessons[day] for day in days]
        if sum(len(spent) for _, spent in lessons) < _FEWEST_CUSTOMERS:
            return np.append(1.0, np.zeros(len(_HALF_LIVES) + 3))  # each goes on at their own rate
        inputs, spent = (np.concatenate(side) for side in zip(*lessons, strict=True))
        # Errors grow with a customer's size, so the largest would otherwise decide for all.
        size = np.maximum(inputs[:, 0], 0) + np.median(inputs[:, 0]) + 1e-9
        weights = nnls(inputs / np.sqrt(size)[:, None], spent / np.sqrt(size))[0]
        return np.asarray(weights * spent.sum() / max((inputs @ weights).sum(), 1e-9))

    def _lesson(self, day: date) -> tuple[NDArray[np.float64], Numbers]:
        history = self._history
        ids = history.current(day)
        ids = ids.filter(~history.outcomes(day, history.horizon, ids).left)
        ids = ids.take(pa.array(np.sort(keyed_hashes(ids, "spend").argsort()[:_MOST_CUSTOMERS])))
        end, spent = history.horizon.after(day), np.zeros(len(ids))
        for events in self._tables:
            spent += np.concatenate([
                line.total(self._net(events, line), (end - day).days)
                for line in history.timelines(events.table, ids, end)
            ])  # fmt: skip
        return self._inputs(ids, day), spent.clip(min=0)

    def _inputs(self, ids: Ids, day: date) -> NDArray[np.float64]:
        found = np.zeros((len(ids), len(_HALF_LIVES) + 3))
        for events in self._tables:
            lines = self._history.timelines(events.table, ids, day)
            found += np.concatenate(
                [self._summary(line, self._net(events, line)) for line in lines]
            )
        return np.column_stack([found.clip(min=0), np.ones(len(ids))])

    def _summary(self, line: Timeline, net: Numbers) -> NDArray[np.float64]:
        span = np.nan_to_num(line.earliest(line.ages)).clip(self._days, max(YEAR, self._days))
        return np.column_stack(
            [
                line.total(net, max(YEAR, self._days)) * self._days / span,
                line.total(net) / line.counts.clip(min=1),
                line.total(net, YEAR, max(YEAR - self._days, 0)),
                *(line.fading(net, days) for days in _HALF_LIVES),
            ]
        )

    def _net(self, events: EventTable, line: Timeline) -> Numbers:
        paid = line[self._history.stored_name(events.table, str(events.amount))]
        return np.asarray(np.nan_to_num(paid) - np.nan_to_num(line["refunded"]))
