"""Expected profit against the list's size."""

from dataclasses import dataclass

import numpy as np

from churn_pipeline.campaign.list_rules import Candidates

_POINTS = 100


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


def profit_curve(
    everyone: Candidates,
    size_today: int,
    at_risk_today: float,
    contact_cost: float,
    save_rate: float,
) -> ProfitCurve:
    """Return the profit of contacting the first n of those who may be contacted, for each n."""
    assert everyone.value_at_risk is not None
    free = ~(everyone.is_excluded | everyone.is_control)
    at_risk = everyone.value_at_risk[free][np.argsort(-everyone.priority[free])]
    gains = at_risk.astype(float) * save_rate - contact_cost
    profits = np.concatenate([[0], gains.cumsum()])
    best = int(profits.argmax())
    sizes = np.unique([*np.linspace(0, len(gains), _POINTS).astype(int), best])
    return ProfitCurve(
        contact_cost=contact_cost,
        save_rate=save_rate,
        sizes=sizes.tolist(),
        profits=profits[sizes].tolist(),
        best_size=best,
        best_profit=float(profits[best]),
        size_today=size_today,
        profit_today=at_risk_today * save_rate - size_today * contact_cost,
    )
