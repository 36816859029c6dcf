"""Blocks that make features. Training and scoring both go through `Features.of`."""

from collections.abc import Collection, Iterable
from datetime import date
from functools import lru_cache
from typing import Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.domain.feature_spec import FeatureSpec, Operation
from churn_pipeline.domain.horizon import LOOKBACK_PERIODS, Horizon
from churn_pipeline.domain.schema import Kind
from churn_pipeline.features.events import Events
from churn_pipeline.history.protocol import History

Numbers = NDArray[np.float64]


class Block(Protocol):
    def add(self, rows: pa.Table, day: date) -> pa.Table:
        """Return the rows of that day's customers, with this block's features among the columns."""


class Columns(Block):
    """The source's own columns, with each date as its age in days."""

    def __init__(self, history: History) -> None:
        self._dates = [name for name, kind in history.kinds.items() if kind == Kind.DATE]

    @staticmethod
    def specs(kinds: dict[str, Kind]) -> list[FeatureSpec]:
        return [FeatureSpec(name, kind) for name, kind in kinds.items()]

    def add(self, rows: pa.Table, day: date) -> pa.Table:
        for name in filter(rows.column_names.__contains__, self._dates):
            age = pc.days_between(rows[name], pa.scalar(day)).cast(pa.float64())
            rows = rows.set_column(rows.column_names.index(name), name, age)
        return rows


class Changes(Block):
    """How each number has moved over the last few periods."""

    WINDOWS = (
        (Operation.CHANGE, 1),
        (Operation.TREND, LOOKBACK_PERIODS),
        (Operation.AVERAGE, LOOKBACK_PERIODS),
    )

    def __init__(self, history: History, specs: Iterable[FeatureSpec]) -> None:
        self._history = history
        self._specs = [spec for spec in specs if spec.operation in dict(self.WINDOWS)]
        self._numbers = [*dict.fromkeys(spec.origin for spec in self._specs)]
        self._earlier = lru_cache(LOOKBACK_PERIODS + 1)(self._index)

    @classmethod
    def specs(cls, numbers: Iterable[str], horizon: Horizon) -> list[FeatureSpec]:
        return [
            FeatureSpec(name, Kind.NUMBER, operation, window, horizon.period)
            for name in numbers
            for operation, window in cls.WINDOWS
        ]

    def add(self, rows: pa.Table, day: date) -> pa.Table:
        if not self._specs:
            return rows
        history = self._history
        days = history.horizon.lookback(
            day, history.dates() if day == history.today else history.grid()
        )
        ids, found = rows[history.id].to_pandas(), []
        for index, earlier in map(self._earlier, days):
            places = index.get_indexer(ids)
            found.append(earlier.take(pa.array(places, mask=places < 0)))
        periods = np.array([(d - day).days for d in (day, *days)]) / history.horizon.period_days
        for name in self._numbers:
            values = np.column_stack([table[name].to_numpy() for table in (rows, *found)])
            moved = _movement(values, periods)
            for spec in (spec for spec in self._specs if spec.origin == name):
                rows = rows.append_column(
                    spec.name, pa.array(moved[spec.operation], from_pandas=True)
                )
        return rows

    def _index(self, day: date) -> tuple[pd.Index, pa.Table]:
        """Index an earlier date once, since part after part is looked up in it."""
        rows = self._history.customers(day, self._numbers)
        return pd.Index(rows[self._history.id].to_pandas()), rows.select(self._numbers)


class Features:
    def __init__(self, history: History, specs: Collection[FeatureSpec]) -> None:
        self._today = history.today
        distinct = dict.fromkeys(specs)
        self._blocks: list[Block] = [
            Columns(history),
            Changes(history, distinct),
            Events(history, distinct),
        ]

    def of(self, rows: pa.Table, day: date | None = None) -> pa.Table:
        """Return a date's rows, by default today's, as a model with these features takes them."""
        for block in self._blocks:
            rows = block.add(rows, day or self._today)
        return rows


def _movement(values: Numbers, periods: Numbers) -> dict[Operation, Numbers]:
    """`values` has a column for each date, today first. NaN is a gap, in and out."""
    is_known = ~np.isnan(values)
    previous = np.full(len(values), np.nan)
    for earlier in values.T[:0:-1]:
        previous = np.where(np.isnan(earlier), previous, earlier)
    with np.errstate(invalid="ignore", divide="ignore"):
        count = is_known.sum(axis=1)
        average = np.nansum(values, axis=1) / count
        offsets = is_known * (periods - (is_known @ periods / count)[:, None])
        # Measured from one of the values, so that a level line has a slope of exactly zero.
        rises = np.nan_to_num(values - previous[:, None])
        slope = (offsets * rises).sum(axis=1) / (offsets**2).sum(axis=1)
    change = values[:, 0] - previous
    return {Operation.CHANGE: change, Operation.TREND: slope, Operation.AVERAGE: average}
