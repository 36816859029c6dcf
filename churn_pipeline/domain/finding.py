"""Something that is wrong with the data."""

from dataclasses import dataclass

# Rules that only repairing the source, or the settings, can meet.
GONE, UNREADABLE, STALE, SHARED_ID = BEYOND_ACCEPTING = "missing", "type", "stale", "id"
RENAMED, OFF_MIDNIGHT = "renamed", "time zone"


@dataclass(frozen=True, kw_only=True)
class Finding:
    subject: str  # a column, or the row count
    rule: str  # the same from night to night
    detail: str  # the rule with tonight's counts
    critical: bool
    share: float = 1  # of the rows that it concerns

    def __str__(self) -> str:
        return f"{self.subject}: {self.detail}"
