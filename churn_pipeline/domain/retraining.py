"""The rules that decide when to train a challenger."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

from churn_pipeline.domain.settings import Training

REAL_CHANGE = 0.01
RELABELLED = 0.05


class Trigger(StrEnum):
    NO_CHAMPION = "no_champion"
    MANUAL = "manual"
    SETTINGS = "settings"
    ACCEPTED = "accepted"
    HISTORY = "history"
    DECAY = "decay"
    RECALIBRATION = "recalibration"
    DRIFT = "drift"
    SCHEDULE = "schedule"


@dataclass(frozen=True, kw_only=True)
class Change:
    """Shares of the labelled customers that differ from those of the last attempt."""

    rows: float
    labels: float


@dataclass(frozen=True, kw_only=True)
class LastAttempt:
    as_of: date
    same_settings: bool
    predates_history: bool = False  # it learned from leavers as they looked after leaving
    # Called only once a trigger is due, since it reads every labelled row.
    measure_change: Callable[[], Change]


@dataclass(frozen=True, kw_only=True)
class Situation:
    as_of: date
    forced: bool = False
    scheduled: bool = False  # the training DAG's own schedule has come round
    has_champion: bool
    pinned: bool = False
    drifted: tuple[str, ...] = ()  # drift that the last attempt had not seen
    decayed: bool = False  # likewise
    miscalibrated: bool = False
    has_only_a_rule: bool = False  # there is nothing to learn from yet
    last_attempt: LastAttempt | None


@dataclass(frozen=True)
class RetrainingDecision:
    trigger: Trigger | None
    reason: str


def decide(now: Situation, policy: Training) -> RetrainingDecision:
    decision = _whether_to_train(now, policy)
    if decision.trigger or now.pinned or not now.miscalibrated:
        return decision
    return RetrainingDecision(Trigger.RECALIBRATION, "far more or fewer left than the scores said")


def _whether_to_train(now: Situation, policy: Training) -> RetrainingDecision:
    last = now.last_attempt
    if now.forced:
        return RetrainingDecision(Trigger.MANUAL, "it was asked for")
    if now.pinned:
        return RetrainingDecision(None, "a rollback has pinned the champion (`churn release`)")
    no_champion = RetrainingDecision(Trigger.NO_CHAMPION, "there is no usable champion")
    if last is None:
        return no_champion
    if last.predates_history:
        return RetrainingDecision(Trigger.HISTORY, "enough of the stored history has matured")
    if not last.same_settings:
        changed = RetrainingDecision(Trigger.SETTINGS, "the columns, recipe or gate have changed")
        return changed if now.has_champion else no_champion

    if now.has_only_a_rule and now.has_champion:
        return RetrainingDecision(None, "lists are ranked by days idle until history has matured")
    # An attempt that a wrong clock dated ahead must not put off training until that date.
    days = abs((now.as_of - last.as_of).days)
    if not now.has_champion:
        due = no_champion
    elif now.decayed:
        due = RetrainingDecision(Trigger.DECAY, "a past list caught too few leavers")
    elif now.drifted:
        due = RetrainingDecision(Trigger.DRIFT, f"drift in {', '.join(now.drifted)}")
    elif now.scheduled or days >= policy.every_days:
        due = RetrainingDecision(Trigger.SCHEDULE, f"the last training was {days} days ago")
    else:
        return RetrainingDecision(None, f"next due in {policy.every_days - days} days")

    change = last.measure_change()
    labels_repaired = not now.has_champion and change.labels >= RELABELLED
    if days < policy.min_interval_days and not labels_repaired:
        wait = policy.min_interval_days - days
        return RetrainingDecision(None, f"{due.reason}, but the next attempt is {wait} days away")
    if change.rows < REAL_CHANGE:
        return RetrainingDecision(None, f"{due.reason}, but the labelled rows have hardly changed")
    return due
