"""A feature as a value: what it is made from, and how."""

from dataclasses import dataclass
from enum import StrEnum

from churn_pipeline.domain.schema import Kind


class Operation(StrEnum):
    VALUE = "value"
    CHANGE = "change"
    TREND = "trend"
    AVERAGE = "average"
    # Of a log. Gaps are the days between two days with an event.
    RECENCY = "days since the last"
    TENURE = "days since the first"
    USUAL_GAP = "usual gap"
    LAST_GAP = "last gap"
    GAP_BEFORE_LAST = "gap before the last"
    LONGEST_GAP = "longest gap"
    GAP_SPREAD = "spread of gaps"
    OVERDUE = "silence in usual gaps"
    LAPSES = "earlier lapses"
    ACTIVE_DAYS = "days with any"
    ACTIVE_MONTHS = "months with any"
    FADING_DAYS = "fading count of days"
    RATE = "rate"
    PACE = "recent rate against the usual"
    SEASON = "days with any in this season last year"
    COUNT = "count"
    COUNT_BEFORE = "count before"
    LINES = "lines in each"
    TOTAL = "total"
    TOTAL_BEFORE = "total before"
    FADING_TOTAL = "fading total"
    MEAN = "mean"
    LAST_TO_MEAN = "last against the mean"
    REFUNDS = "refunds"
    REFUNDED_SHARE = "refunded share"
    SHARE = "share"
    VARIETY = "variety"
    SINCE_END = "days since the end"
    LAST_TERM = "length of the last term"
    TERM_LEFT = "days left of a term like the last"
    TO_ANNIVERSARY = "days to the anniversary"
    LATE_RENEWALS = "late renewals"


@dataclass(frozen=True)
class FeatureSpec:
    origin: str  # the source's column or, of a log, the subject of its reason
    kind: Kind
    operation: Operation = Operation.VALUE
    window: int = 0  # how far back it looks
    unit: str | None = None  # of the window: "month", "week" or "day"
    table: str | None = None  # of a log
    column: str | None = None  # in that table
    category: str | None = None  # in that column

    @property
    def name(self) -> str:
        """Its column among a model's rows. Nothing reads a meaning back out of this."""
        if self.table:
            read = ".".join(filter(None, (self.table, self.column)))
            details = (self.operation, self.category, self.window and f"{self.window} days")
            return f"{read} ({', '.join(map(str, filter(None, details)))})"
        is_plain = self.operation == Operation.VALUE
        return self.origin if is_plain else f"{self.origin} ({self.operation})"
