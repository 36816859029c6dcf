"""Years of ordinary nights: quiet weekends, batches at each month's end, growth and a peak."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pandas as pd

START = date(2022, 1, 10)


@dataclass(frozen=True)
class Business:
    customers: int
    batched: float  # the share of leavers who are only marked on the last day of the month
    seed: int = 0
    monthly_churn: float = 0.02
    peak: float = 2  # times as many leave, and join, in November and December
    yearly_growth: float = 0.25

    def nights(self, days):
        """Yields each day, and the table of ids and labels that it shows."""
        random = np.random.default_rng(self.seed)
        has_left = random.random(self.customers) < 0.15
        is_marked, is_purged = has_left.copy(), np.zeros(self.customers, bool)
        in_batch = np.zeros(self.customers, bool)
        for day in (START + timedelta(n) for n in range(days)):
            season = (self.peak if day.month >= 11 else 1) / 30.4
            draws = random.random(len(has_left))
            leaves = ~has_left & (draws < self.monthly_churn * season)
            has_left |= leaves
            in_batch |= leaves & (random.random(len(leaves)) < self.batched)
            is_month_end = (day + timedelta(1)).day == 1
            if day.weekday() < 5 or is_month_end:
                returns = is_marked & (draws > 1 - 0.002 / 22)
                has_left &= ~returns
                in_batch &= not is_month_end
                is_marked = has_left & ~in_batch
                is_purged |= random.random(len(draws)) < 0.0005 / 22
                rate = (self.monthly_churn * season + self.yearly_growth / 365) * 7 / 5
                new = np.zeros(random.poisson(rate * (~has_left).sum()), bool)
                has_left, is_marked, is_purged, in_batch = (
                    np.concatenate([flags, new])
                    for flags in (has_left, is_marked, is_purged, in_batch)
                )
            ids = np.flatnonzero(~is_purged)
            yield day, pd.DataFrame({"CustomerId": ids, "Exited": is_marked[ids].astype(int)})
