"""How long the at-risk list is: a count, a share, or as long as a target recall needs."""

import re
from dataclasses import dataclass
from typing import Literal

DEFAULT_SHARE = 0.2
SMALLEST_GATE_SHARE = 0.1


@dataclass(frozen=True)
class ListSize:
    unit: Literal["count", "share", "recall"]
    amount: float

    @classmethod
    def parse(cls, written: object) -> "ListSize":
        match = re.fullmatch(r"(recall)?\s*(\d*\.?\d+)\s*(%)?", str(written).strip().lower())
        if match:
            is_recall, number, is_percent = match.groups()
            amount = float(number) / (100 if is_percent else 1)
            if (is_recall or is_percent) and 0 < amount <= 1:
                return cls("recall" if is_recall else "share", amount)
            if not (is_recall or is_percent) and number.isdigit() and amount >= 1:
                return cls("count", amount)
        raise ValueError(
            f'got "{written}"; expected a count (500), a share ("10%") or a target ("recall 75%")'
        )

    def gate_share(self, current_customers: int) -> float:
        """The share of the holdout at which the gate compares recall."""
        if self.unit == "recall":
            return DEFAULT_SHARE
        share = self.amount / max(current_customers, 1) if self.unit == "count" else self.amount
        # Listing everyone gives any model full recall, which would say nothing about it.
        return DEFAULT_SHARE if share > 0.8 else max(share, SMALLEST_GATE_SHARE)
