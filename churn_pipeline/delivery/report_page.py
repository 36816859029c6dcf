"""The report for people who never open a terminal."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from churn_pipeline.campaign.summary import ListSummary
from churn_pipeline.delivery.line_charts import line_chart
from churn_pipeline.delivery.pages import render
from churn_pipeline.domain.intervals import wilson
from churn_pipeline.modeling.performance import EVERYONE, RISK_TENTH, Performance


@dataclass
class _Pooled:
    """One segment, over several lists."""

    lists: int = 0
    customers: float = 0
    leavers: float = 0
    effective_leavers: float = 0
    caught: float = 0
    predicted: float = 0

    @property
    def recall(self) -> Any:
        return wilson(self.caught / self.leavers * self.effective_leavers, self.effective_leavers)


def report_page(
    *,
    summary: ListSummary | None,
    lists: list[Any],
    realised: list[Performance],
    by_segment: list[Performance],
    **shown: Any,
) -> str:
    pooled: dict[str, dict[str, _Pooled]] = defaultdict(lambda: defaultdict(_Pooled))
    for found in by_segment:
        segment = pooled[found.segment_by][found.segment]
        segment.lists += 1
        segment.customers += found.customers
        segment.leavers += found.leavers
        segment.effective_leavers += found.effective_leavers
        segment.caught += (found.recall or 0) * found.leavers
        segment.predicted += found.predicted_rate * found.customers
    tenths = [
        segment
        for _, segment in sorted(pooled.pop(RISK_TENTH, {}).items(), key=lambda s: int(s[0]))
    ]
    everyone = pooled.pop(EVERYONE, {}).get(EVERYONE)
    return render(
        "report.html",
        summary=summary,
        realised=realised,
        recalls=pooled,
        pooled_lists=everyone.lists if everyone else 0,
        trend=_trend(lists, realised),
        curves=_curves(summary, tenths),
        profit_chart=summary and summary.profit and _profit(summary),
        **shown,
    )


def _trend(lists: list[Any], realised: list[Performance]) -> dict[str, str]:
    lists = [run for run in lists if run.expected_recall is not None]
    if len(lists) < 2:
        return {}
    days, dots = [run.as_of for run in lists], len(lists) < 40
    judged = [found for found in realised if found.recall is not None]
    recall = {
        "expected": (days, [100 * run.expected_recall for run in lists]),
        "realised": ([f.as_of for f in judged], [100 * (f.recall or 0) for f in judged]),
    }
    leavers = {"": (days, [run.expected_precision * run.listed for run in lists])}
    charts = {
        "Expected leavers on the list": line_chart(
            leavers, "", "Customers", dots=dots, from_zero=True
        ),
        "Share of all leavers that the list holds": line_chart(
            recall, "", "%", dots=True, from_zero=True
        ),
    }
    if valued := [run for run in lists if run.value_at_risk is not None]:
        line = [run.as_of for run in valued], [run.value_at_risk for run in valued]
        charts["Value at risk on the list"] = line_chart(
            {"": line}, "", "", dots=dots, from_zero=True
        )
    return charts


def _curves(summary: ListSummary | None, tenths: list[_Pooled]) -> dict[str, str]:
    gains, charts = {}, {}
    if summary:
        shares, caught = summary.expected_gains
        gains["expected today"] = [100 * s for s in shares], [100 * c for c in caught]
    if leavers := sum(tenth.leavers for tenth in tenths):
        customers = sum(tenth.customers for tenth in tenths)
        gains["measured"] = (
            [0, *accumulate(100 * tenth.customers / customers for tenth in tenths)],
            [0, *accumulate(100 * tenth.leavers / leavers for tenth in tenths)],
        )
        said = [100 * tenth.predicted / tenth.customers for tenth in tenths]
        line = said, [100 * tenth.leavers / tenth.customers for tenth in tenths]
        charts["Calibration: did as many leave as the scores said?"] = line_chart(
            {"": line}, "Predicted, %", "Left, %", diagonal=True, dots=True, width=480
        )
    if gains:
        chart = line_chart(
            gains, "Customers contacted, %", "Leavers reached, %", diagonal=True, width=480
        )
        charts = {"Gains: how many leavers would a longer list reach?": chart} | charts
    return charts


def _profit(summary: ListSummary) -> str:
    assert summary.profit
    line = summary.profit.sizes, summary.profit.profits
    return line_chart({"": line}, "Customers contacted", "Expected profit", width=560)
