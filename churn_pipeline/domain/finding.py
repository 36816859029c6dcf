"""Something that is wrong with the data."""

from dataclasses import dataclass

# Rules that only repairing the source, or the settings, can meet.
GONE, UNREADABLE, STALE, SHARED_ID, REPAIR_ONLY = BEYOND_ACCEPTING = (
    "missing", "type", "stale", "id", "broken",
)  # fmt: skip
RENAMED, OFF_MIDNIGHT = "renamed", "time zone"
WAVE, BACK_AS_BEFORE = "wave", "back as before"
FEED, RESTATED = "feed", "restated"
IMPOSSIBLE = "must not hold impossible values"


@dataclass(frozen=True, kw_only=True)
class Finding:
    subject: str  # a column, or the row count
    rule: str  # the same from night to night
    detail: str  # the rule with tonight's counts
    critical: bool
    share: float = 1  # of the rows that it concerns

    def __str__(self) -> str:
        return f"{self.subject}: {self.detail}"
