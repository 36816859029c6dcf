"""What an alert says."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class AlertKind(StrEnum):
    BLOCKED = "blocked"
    FAILED = "failed"
    DATA_WARNING = "data_warning"
    SOURCE_STALE = "source_stale"
    DRIFT = "drift"
    DECAY = "decay"
    PERFORMANCE_FAILED = "performance_failed"
    TRAINING_FAILED = "training_failed"
    TRAINING_WAITING = "training_waiting"
    CHALLENGER_REFUSED = "challenger_refused"
    APPROVAL_NEEDED = "approval_needed"
    CHAMPION_UNUSABLE = "champion_unusable"


@dataclass(frozen=True)
class Alert:
    kind: AlertKind
    message: str
    subject: str = ""  # while an alert of this kind and subject is open, no other is raised

    @classmethod
    def of_failure(cls, failure: str, subject: str = "") -> "Alert":
        return cls(AlertKind.FAILED, f"A run failed, and the last list stands. {failure}", subject)

    @property
    def severity(self) -> Literal["critical", "warning"]:
        return "critical" if self.kind in {AlertKind.BLOCKED, AlertKind.FAILED} else "warning"
