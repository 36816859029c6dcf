"""What contacting the list did, and what it could earn."""

from dataclasses import dataclass
from datetime import date

from churn_pipeline.domain.intervals import Estimate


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
class Impact:
    as_of: date
    horizon: str
    verdict: str
    waiting: int = 0  # customers whose horizon has not passed yet
    overall: Effect | None = None
    by_segment: dict[str, dict[str, Effect]] | None = None


@dataclass(frozen=True, kw_only=True)
class ProfitCurve:
    contact_cost: float
    save_rate: float
    sizes: list[int]
    profits: list[float]
    best_size: int
    best_profit: float
    size_today: int
    profit_today: float
