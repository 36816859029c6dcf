"""Decisions, which are only ever appended, and what follows from them today."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum


class DecisionKind(StrEnum):
    # Of a model version. The detail is the champion that it replaced.
    PROMOTED = "promoted"
    PREFERRED = "preferred"  # by a person, though it was trained under other settings
    REINSTATED = "reinstated"
    ROLLED_BACK = "rolled_back"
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

    @property
    def history_days(self) -> int | None:
        return next((int(d.detail) for d in reversed(self.of(DecisionKind.HISTORY_DAYS))), None)
