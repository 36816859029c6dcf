"""A run's list in totals. It names no customer."""

from dataclasses import dataclass

from churn_pipeline.domain.campaign import ProfitCurve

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
    expected_gains: tuple[list[float], list[float]]
    profit: ProfitCurve | None
