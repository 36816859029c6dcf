"""Features from history. Training and scoring both go through `Changes.add`."""

from collections.abc import Callable, Collection
from datetime import date
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.domain.horizon import LOOKBACK_PERIODS
from churn_pipeline.domain.schema import AVERAGE, CHANGE, DERIVED, TREND, Kind
from churn_pipeline.history.timeline import Timeline

Numbers = NDArray[np.float64]


class Changes:
    def __init__(self, timeline: Timeline, numbers: Collection[str]) -> None:
        self._timeline, self._numbers = timeline, [*numbers]
        self.names = [name + suffix for name in numbers for suffix in DERIVED]
        self.rows: Callable[[date], pa.Table] = lru_cache(1)(timeline.rows)
        self._earlier = lru_cache(LOOKBACK_PERIODS + 1)(self._index)

    def add(self, rows: pa.Table, day: date) -> pa.Table:
        """The rows of `day`, with dates as ages in days, and with how each number has moved."""
        timeline = self._timeline
        for name, kind in timeline.kinds.items():
            if kind == Kind.DATE:
                age = pc.days_between(rows[name], pa.scalar(day)).cast(pa.float64())
                rows = rows.set_column(rows.column_names.index(name), name, age)
        if not self._numbers:
            return rows
        available = timeline.dates if day == timeline.today else timeline.grid
        days = timeline.horizon.lookback(day, available)
        ids, found = rows[timeline.id].to_pandas(), []
        for index, earlier in map(self._earlier, days):
            places = index.get_indexer(ids)
            found.append(earlier.take(pa.array(places, mask=places < 0)))
        periods = np.array([(d - day).days for d in (day, *days)]) / timeline.horizon.period_days
        for name in self._numbers:
            values = np.column_stack([table[name].to_numpy() for table in (rows, *found)])
            for suffix, derived in _movement(values, periods).items():
                rows = rows.append_column(name + suffix, pa.array(derived, from_pandas=True))
        return rows

    def _index(self, day: date) -> tuple[pd.Index, pa.Table]:
        rows = self.rows(day)
        return pd.Index(rows[self._timeline.id].to_pandas()), rows.select(self._numbers)


def _movement(values: Numbers, periods: Numbers) -> dict[str, Numbers]:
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
    return {CHANGE: values[:, 0] - previous, TREND: slope, AVERAGE: average}
