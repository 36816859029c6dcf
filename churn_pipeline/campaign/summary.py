"""A run's list in totals, for its record and for the report."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter

from churn_pipeline.campaign.list_rules import Candidates, Tiers
from churn_pipeline.campaign.profit import ProfitCurve, profit_curve
from churn_pipeline.domain.settings import Settings
from churn_pipeline.features.segments import segments_of
from churn_pipeline.store.runs import Run

SUMMARY_FILE = "summary.json"
_GAINS_ROWS = 100_000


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


SUMMARY = TypeAdapter(ListSummary)


class Tally:
    """Takes the list part by part, and keeps only what the totals need."""

    def __init__(
        self, settings: Settings, everyone: Candidates, tiers: Tiers, before: Run | None
    ) -> None:
        self._settings, self._everyone, self._tiers, self._before = (
            settings,
            everyone,
            tiers,
            before,
        )
        self._figures: list[pa.Table] = []
        self._described: list[pa.Table] = []
        self._codes: Counter[str] = Counter()
        self._controls = 0

    def add(self, rows: pa.Table, described: pa.Table) -> None:
        is_listed = pc.invert(rows["is_control"])
        self._figures.append(
            rows.select(["probability", "value_at_risk", "is_new"]).filter(is_listed)
        )
        self._described.append(described.filter(is_listed))
        for found in rows["reason_code_1"].filter(is_listed).value_counts().to_pylist():
            self._codes[found["values"]] += found["counts"]
        self._controls += len(rows) - len(self._figures[-1])

    def run_figures(self) -> dict[str, Any]:
        listed, rules = pa.concat_tables(self._figures), self._settings.at_risk
        on_list = pc.sum(listed["probability"]).as_py() or 0
        return {
            "expected_precision": on_list / max(len(listed), 1),
            "expected_recall": on_list / float(self._everyone.probability.sum(dtype=float)),
            "scored": len(self._everyone.probability),
            "listed": len(listed),
            "controls": self._controls,
            "value_at_risk": pc.sum(listed["value_at_risk"]).as_py(),
            "follows": self._before.run_number if self._before else None,
            "control_share": rules.control,
            "cool_down_days": rules.cool_down_days,
            "medium_from": self._tiers.medium_from,
            "high_from": self._tiers.high_from,
        }

    def summary(self) -> ListSummary:
        listed, rules = pa.concat_tables(self._figures), self._settings.at_risk
        probability, profit = self._everyone.probability, None
        ordered = -np.sort(-probability[:: len(probability) // _GAINS_ROWS + 1].astype(float))
        caught = np.concatenate([[0], ordered.cumsum() / ordered.sum()])
        shares, arrivals = np.linspace(0, 1, 51), pc.sum(listed["is_new"]).as_py() or 0
        if rules.value and rules.contact_cost is not None and rules.save_rate:
            today = len(listed), pc.sum(listed["value_at_risk"]).as_py() or 0
            profit = profit_curve(self._everyone, *today, rules.contact_cost, rules.save_rate)
        earlier = (self._before.listed or 0) if self._before else 0
        return ListSummary(
            tiers=self._tiers.counts(probability),
            first_reasons=dict(self._codes.most_common()),
            segments=self._segments(listed) if len(listed) else {},
            arrivals=arrivals,
            dropped=max(earlier - (len(listed) - arrivals), 0),
            controls=self._controls,
            expected_gains=(shares.tolist(), caught[(shares * len(ordered)).astype(int)].tolist()),
            profit=profit,
        )

    def _segments(self, listed: pa.Table) -> dict[str, list[SegmentTotals]]:
        has_value, found = bool(self._settings.at_risk.value), {}
        amounts = [
            listed[name].fill_null(0).to_numpy() for name in ("probability", "value_at_risk")
        ]
        described = pa.concat_tables(self._described)
        for column, (names, places) in segments_of(self._settings, described).items():
            totals = (np.bincount(places, weights) for weights in (None, *amounts))
            found[column] = [
                SegmentTotals(
                    name=name,
                    listed=int(count),
                    expected_leavers=leavers,
                    value_at_risk=money if has_value else None,
                )
                for name, count, leavers, money in zip(names, *totals, strict=False)
                if count
            ]
        return found
