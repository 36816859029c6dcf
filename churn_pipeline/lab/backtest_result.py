"""What replaying the pipeline over past dates found."""

from dataclasses import dataclass
from datetime import date
from statistics import mean

CONTENDERS = "pipeline", "never retrained", "logistic regression"
PIPELINE, NEVER_RETRAINED, LOGISTIC = CONTENDERS


@dataclass(frozen=True, kw_only=True)
class ReplayedDay:
    as_of: date
    status: str
    model_version: str | None
    events: list[str]  # trainings and alerts
    leavers: float
    recall: dict[str, float]  # of each contender's list
    roc_auc: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Backtest:
    subject: str
    horizon: str
    days: list[ReplayedDay]

    def means(self, figure: str) -> dict[str, float]:
        """Over the dates on which every contender had a list."""
        judged = [
            found for day in self.days if len(found := getattr(day, figure)) == len(CONTENDERS)
        ]
        return {name: mean(day[name] for day in judged) for name in judged[0]} if judged else {}
