"""Churn among listed against control customers, as they were assigned."""

from dataclasses import dataclass, fields
from datetime import date, timedelta
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.campaign.list_rules import Mask, Numbers
from churn_pipeline.domain.horizon import Horizon
from churn_pipeline.domain.intervals import Estimate, Z, difference, wilson

USUAL_SAVE_RATE = 0.2
_FEWEST_LEAVERS_FOR_VALUE = 10  # among controls; with fewer, its interval would be far too narrow
_Z_OF_POWER = 0.8416  # 80%


def first_entries(arrivals: pa.Table) -> pa.Table:
    """Return each customer's first arrival, until which both arms were treated alike."""
    arrivals = arrivals.sort_by("run_number")
    ids = arrivals["customer_id"]
    return arrivals.take(pc.index_in(ids.unique(), ids))


@dataclass(frozen=True, kw_only=True)
class Effect:
    listed: int
    controls: int
    listed_rate: Estimate
    control_rate: Estimate
    difference: Estimate  # the control group's churn rate less the listed customers'
    value_saved: Estimate | None

    @property
    def customers_saved(self) -> Estimate:
        found = self.difference
        return Estimate(*(self.listed * share for share in (found.value, found.low, found.high)))

    @property
    def is_clear(self) -> bool:
        return self.difference.low > 0 or self.difference.high < 0


@dataclass(frozen=True, kw_only=True)
class Entrants:
    left: Mask
    is_control: Mask
    control_share: Numbers  # on the day that each entered
    value: Numbers  # NaN where there is none

    def where(self, keep: Mask) -> "Entrants":
        return Entrants(**{field.name: getattr(self, field.name)[keep] for field in fields(self)})

    def effect(self) -> Effect | None:
        if self.is_control.all() or not self.is_control.any():
            return None
        # If the share has changed, controls are reweighted to the listed customers' mix of days.
        weights = np.where(self.is_control, (1 - self.control_share) / self.control_share, 1)
        arms = [(self.where(arm), weights[arm]) for arm in (~self.is_control, self.is_control)]
        sizes = [w.sum() ** 2 / (w @ w) for _, w in arms]
        listed, control = (
            wilson(np.average(arm.left, weights=w) * size, size)
            for (arm, w), size in zip(arms, sizes, strict=True)
        )
        count, gap, value_saved = int((~self.is_control).sum()), difference(control, listed), None
        has_enough = (self.left & self.is_control).sum() >= _FEWEST_LEAVERS_FOR_VALUE
        if has_enough and not np.isnan(self.value).all():
            lost = [(np.nan_to_num(arm.value) * arm.left, w) for arm, w in arms]
            means = [np.average(values, weights=w) for values, w in lost]
            variances = [np.cov(values, aweights=w, ddof=0) for values, w in lost]
            saved = count * (means[1] - means[0])
            margin = count * Z * np.sqrt(np.sum(np.divide(variances, sizes)))
            value_saved = Estimate(float(saved), float(saved - margin), float(saved + margin))
        return Effect(
            listed=count,
            controls=len(self.left) - count,
            listed_rate=listed,
            control_rate=control,
            difference=gap,
            value_saved=value_saved,
        )


def entrants_needed(churn_rate: float, control_share: float, save_rate: float) -> int:
    """Return how many customers it takes to see a real effect of this size four times in five."""
    treated = churn_rate * (1 - save_rate)
    variance = churn_rate * (1 - churn_rate) / control_share + treated * (1 - treated) / (
        1 - control_share
    )
    return ceil((Z + _Z_OF_POWER) ** 2 * variance / max(churn_rate - treated, 1e-6) ** 2)


def day_of_answer(entered: list[date], needed: int, today: date, horizon: Horizon) -> date | None:
    """`entered` has each entrant's day, in order. None if too few are arriving to say."""
    if needed <= len(entered):
        return horizon.after(entered[needed - 1])
    # The first list brings everyone at once, so it says nothing of the pace.
    later = len(entered) - entered.count(entered[0])
    days = (needed - len(entered)) * (today - entered[0]).days / later if later else 1e9
    return horizon.after(today + timedelta(ceil(days))) if days < 5 * 365 else None
