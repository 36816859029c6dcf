"""A run's list in totals. It names no customer."""

from dataclasses import dataclass

from churn_pipeline.domain.campaign import ProfitCurve
from churn_pipeline.domain.comparison import Line

REPORT_FILE = "report.html"


@dataclass(frozen=True, kw_only=True)
class SegmentTotals:
    name: str
    listed: int
    expected_leavers: float
    value_at_risk: float | None


@dataclass(frozen=True, kw_only=True)
class ListSummary:
    tiers: dict[str, int]  # of all scored customers
    first_reasons: dict[str, int]  # listed customers by code
    segments: dict[str, list[SegmentTotals]]
    arrivals: int
    dropped: int
    controls: int
    expected_gains: Line
    profit: ProfitCurve | None
