"""A feature as a value: what it is made from, and how."""

from dataclasses import dataclass
from enum import StrEnum

from churn_pipeline.domain.schema import Kind


class Operation(StrEnum):
    VALUE = "value"
    CHANGE = "change"
    TREND = "trend"
    AVERAGE = "average"


@dataclass(frozen=True)
class FeatureSpec:
    origin: str  # the source's column
    kind: Kind
    operation: Operation = Operation.VALUE
    window: int = 0  # how far back it looks
    unit: str | None = None  # of the window: "month" or "week"

    @property
    def name(self) -> str:
        """Its column among a model's rows. Nothing reads a meaning back out of this."""
        is_plain = self.operation == Operation.VALUE
        return self.origin if is_plain else f"{self.origin} ({self.operation})"
