"""Decisions, which are only ever appended, and what follows from them today."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from enum import StrEnum


class DecisionKind(StrEnum):
    # Of a model version. The detail is the champion that it replaced.
    PROMOTED = "promoted"
    PREFERRED = "preferred"  # by a person, though it was trained under other settings
    REINSTATED = "reinstated"
    ROLLED_BACK = "rolled_back"
    FELL_BACK = "fell_back"  # to, as the champion had learned from nights that were retracted
    # Of a model version, with no detail but a reason.
    RELEASED = "released"
    REJECTED = "rejected"
    BARRED = "barred"
    # Of a column.
    ACCEPTED = "accepted"
    REDEFINED = "redefined"
    RENAMED = "renamed"  # the detail is its new name
    # Of the workspace.
    HISTORY_DAYS = "history_days"  # the detail is the number that is in force
    FORGOTTEN = "forgotten"
    RETRACTED = "retracted"  # the subject and the detail are the first night and the last
    UNRETRACTED = "unretracted"  # likewise
    CLAIMED = "claimed"  # the subject is a publisher, which displaces all others
    JOINED = "joined"  # likewise, but beside the others
    OPERATED = "operated"  # the subject is a run of the operations DAG
    UPGRADED = "upgraded"
    IMPORTED = "imported"  # the redefinitions that only 0.1.0's model cards still told of


@dataclass(frozen=True, kw_only=True)
class Decision:
    kind: str
    subject: str
    detail: str
    after_run: int  # the number of the last run that began before it
    since: date | None  # of a redefinition, the date of the first rows with the new meaning
    made_at: datetime
    made_by: str


@dataclass(frozen=True)
class Retraction:
    """Nights that are unsound. A run that began after it was made is judged on its own."""

    first: date
    last: date
    after_run: int
    made_at: datetime

    def covers(self, day: date, run_number: int) -> bool:
        return self.first <= day <= self.last and run_number <= self.after_run

    def without(self, first: date, last: date) -> list["Retraction"]:
        before = replace(self, last=min(self.last, first - timedelta(1)))
        after = replace(self, first=max(self.first, last + timedelta(1)))
        return [part for part in (before, after) if part.first <= part.last]

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"


@dataclass(frozen=True)
class Ledger:
    decisions: tuple[Decision, ...] = ()  # oldest first

    def of(self, *kinds: DecisionKind) -> list[Decision]:
        return [decision for decision in self.decisions if decision.kind in kinds]

    def names_today(self, names: Iterable[str], run_number: int = 0) -> dict[str, str]:
        """Map the names that columns had in a run to those that they have now.

        A column is left out if another has since taken its name.
        """
        today = {name: name for name in names}
        for rename in self.of(DecisionKind.RENAMED):
            if rename.after_run >= run_number:
                today = {
                    then: rename.detail if name == rename.subject else name
                    for then, name in today.items()
                    if name != rename.detail
                }
        return today

    def first_name(self, name: str) -> str:
        """Return the name under which a column was first stored, which no renaming changes."""
        for rename in reversed(self.of(DecisionKind.RENAMED)):
            name = rename.subject if name == rename.detail else name
        return name

    def redefinitions(self) -> dict[str, Decision]:
        """Return each column's latest change of meaning, under the name that it has now."""
        latest: dict[str, Decision] = {}
        for decision in self.of(DecisionKind.REDEFINED, DecisionKind.RENAMED):
            if decision.kind == DecisionKind.RENAMED:
                latest.pop(decision.detail, None)
                if decision.subject in latest:
                    latest[decision.detail] = latest.pop(decision.subject)
            elif decision.after_run >= latest.get(decision.subject, decision).after_run:
                latest[decision.subject] = decision
        return latest

    def redefined_after(self, run_number: int) -> set[str]:
        """Return the columns that meant something else when that run read them."""
        return {name for name, made in self.redefinitions().items() if made.after_run >= run_number}

    def retractions(self) -> list[Retraction]:
        """Return those that stand."""
        standing: list[Retraction] = []
        for made in self.of(DecisionKind.RETRACTED, DecisionKind.UNRETRACTED):
            first, last = map(date.fromisoformat, (made.subject, made.detail))
            if made.kind == DecisionKind.RETRACTED:
                standing.append(Retraction(first, last, made.after_run, made.made_at))
            else:
                standing = [part for whole in standing for part in whole.without(first, last)]
        return standing

    def publishers(self) -> set[str]:
        names: set[str] = set()
        for made in self.of(DecisionKind.CLAIMED, DecisionKind.JOINED):
            names = {made.subject, *(names if made.kind == DecisionKind.JOINED else ())}
        return names

    @property
    def history_days(self) -> int | None:
        return next((int(d.detail) for d in reversed(self.of(DecisionKind.HISTORY_DAYS))), None)
