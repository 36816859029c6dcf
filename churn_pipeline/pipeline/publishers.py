"""Who may publish. Any other copy of a workspace can look, and changes nothing until it claims."""

import re
from dataclasses import dataclass
from pathlib import Path

from churn_pipeline.connections.folders import CARD_FILE, Place, children
from churn_pipeline.domain.decisions import DecisionKind
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.store.database import State
from churn_pipeline.store.forgotten import RECORD_FILE
from churn_pipeline.store.store import Store

FOLDER, NAMED, DEPLOYMENT = "the folder ", "the publisher ", "the Airflow deployment "


class UnclaimedError(UsageError):
    """The tables are another publisher's, or lack this workspace's past."""


@dataclass(frozen=True)
class Applicant:
    """A copy of the workspace, by the names under which it may be known, and its storage."""

    folder: str
    wider: str | None  # CHURN_PUBLISHER, or the Airflow deployment
    root: Place

    @property
    def names(self) -> list[str]:
        # A path that changes from day to day may be another's tomorrow.
        if self.wider and self.wider.startswith(NAMED):
            return [self.wider]
        return [*filter(None, (self.wider, self.folder))]

    def is_among(self, publishers: set[str], champion: str | None) -> bool:
        if self.wider in publishers or self.folder not in publishers:
            return self.wider in publishers
        # Staging and production may well use one path. They are one only if they have one disk.
        has_rival = self.wider and any(not name.startswith(FOLDER) for name in publishers)
        return not has_rival or (isinstance(self.root, Path) and self.holds(champion))

    def holds(self, champion: str | None) -> bool:
        return champion is None or (self.root / "models" / champion / CARD_FILE).exists()

    def require_right_to_change(self, state: State | None) -> None:
        """Raise unless it may upgrade the tables in this state, or create them if there is none."""
        if state is None:
            self.require_no_past()
        elif not self.holds(state.champion):
            raise UnclaimedError(
                f"The tables are an earlier release's, and this folder lacks their champion "
                f"{state.champion}. The folder that has it upgrades them with its next command; "
                "or `churn claim` lets this one take over."
            )

    @property
    def has_past(self) -> bool:
        has_models = any(re.fullmatch(r"v\d+", f.name) for f in children(self.root / "models"))
        return (
            has_models
            or bool(children(self.root / "snapshots"))
            or (self.root / RECORD_FILE).exists()
        )

    def require_no_past(self) -> None:
        if self.has_past:
            raise UnclaimedError(
                "This workspace has a past, and the database has none of it under this prefix: no "
                "suppressions, contacts, lists or champion. If source.url or output.prefix is "
                "wrong, correct it. To move, run `churn backup` with the old settings, and then "
                "`churn restore` with --db or --prefix; that also brings back a lost database. To "
                "start afresh without them, run `churn claim`."
            )


@dataclass(frozen=True)
class Publishers:
    store: Store
    applicant: Applicant

    def names(self) -> set[str]:
        return self.store.decisions.ledger().publishers()

    def admit_us(self) -> bool:
        names, champion = self.names(), self.store.tables.state().champion
        if not names:
            return self.applicant.holds(champion)
        return self.applicant.is_among(names, champion) and not self._is_a_bare_clone(champion)

    def _is_a_bare_clone(self, champion: str | None) -> bool:
        """Whether it has the publisher's name and none of its files, as on another machine."""
        if self.applicant.holds(champion) or self.applicant.has_past:
            return False
        claimed = self.store.decisions.ledger().of(DecisionKind.CLAIMED, DecisionKind.JOINED)[-1]
        return any(
            r.run_number > claimed.after_run for r in self.store.runs.find(1, went_live=True)
        )

    def require_us(self) -> None:
        if self.admit_us():
            return
        whose, ours = " and ".join(sorted(self.names())), self.applicant.names[0]
        if not whose or self.applicant.is_among(self.names(), self.store.tables.state().champion):
            whose, ours = "a folder that has their models", "one that lacks them"
            if not isinstance(self.applicant.root, Path):
                ours += f" in {self.applicant.root} (is output.storage right?)"
        raise UnclaimedError(
            f"These tables are published to by {whose}, and this is {ours}, so it can only look: "
            "`churn status`, `churn explain` and `churn run --dry-run`. If the workspace has moved "
            "here, `churn claim` lets it publish; after a lost disk, use `churn restore`."
        )

    def require_storage(self) -> None:
        """Tell a copy that can only look what it lacks for that."""
        champion = self.store.tables.state().champion
        if not (self.applicant.holds(champion) or self.admit_us()):
            raise UsageError(
                f"This copy of the workspace lacks the champion {champion}. Copy models/, "
                "snapshots/, history/ and forget.key from the publisher, or share its storage."
            )

    def enter(self) -> None:
        """Begin real work. The first to do so claims."""
        self.require_us()
        if not (known := self.names()):
            self.claim()
        elif (wider := self.applicant.wider) and wider not in known:
            self.store.decisions.add(self.store.decisions.new(DecisionKind.JOINED, wider))

    def claim(self, *, beside_others: bool = False) -> None:
        decisions, (first, *others) = self.store.decisions, self.applicant.names
        decisions.add(
            decisions.new(DecisionKind.JOINED if beside_others else DecisionKind.CLAIMED, first),
            *(decisions.new(DecisionKind.JOINED, name) for name in others),
        )
