"""What a run is for, which decides what it may change."""

from enum import StrEnum


class RunKind(StrEnum):
    LIVE = "live"
    DRY = "dry"  # checks and scores, and keeps nothing
    REPLAY = "replay"  # lists for a date that has been overtaken; trains and alerts on nothing
    BACKTEST = "backtest"  # a live run in a scratch workspace, with no report

    @property
    def observes(self) -> bool:
        """Whether the run tells how the source is now, so that history and training follow it."""
        return self in {RunKind.LIVE, RunKind.BACKTEST}
