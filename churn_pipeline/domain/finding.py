"""Something that is wrong with the data."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Finding:
    subject: str  # a column, or the row count
    rule: str  # the same from night to night
    detail: str  # the rule with tonight's counts
    critical: bool
    share: float = 1  # of the rows that it concerns

    def __str__(self) -> str:
        return f"{self.subject}: {self.detail}"
