"""What an alert says."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class AlertKind(StrEnum):
    BLOCKED = "blocked"
    FAILED = "failed"
    DATA_WARNING = "data_warning"
    SOURCE_STALE = "source_stale"
    CRM_ROWS = "crm_rows"
    RETRACTION_ADVISED = "retraction_advised"
    NO_LIST = "no_list"
    HISTORY = "history"
    DRIFT = "drift"
    DECAY = "decay"
    MISCALIBRATED = "miscalibrated"
    WEAK_MODEL = "weak_model"
    PERFORMANCE_FAILED = "performance_failed"
    TRAINING_FAILED = "training_failed"
    TRAINING_WAITING = "training_waiting"
    NO_GPU = "no_gpu"
    NOT_DELETED = "not_deleted"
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

    @classmethod
    def of_training_failure(cls, failure: str) -> "Alert":
        cause = re.sub(r"[\d,.]+", "", failure)  # a new cause alerts again, a new count does not
        return cls(AlertKind.TRAINING_FAILED, f"Training failed. {failure}", cause)

    @classmethod
    def of_performance_failure(cls, failure: str) -> "Alert":
        message = f"Past lists could not be measured, so decay would go unseen. {failure}"
        return cls(AlertKind.PERFORMANCE_FAILED, message)

    @property
    def severity(self) -> Literal["critical", "warning"]:
        return "critical" if self.kind in {AlertKind.BLOCKED, AlertKind.FAILED} else "warning"
