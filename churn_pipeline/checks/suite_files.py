"""The suites in `expectations/`: one that `init` wrote, and any that the user adds beside it."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

from churn_pipeline.checks.findings import columns_of
from churn_pipeline.checks.suite import Expectation, Suite
from churn_pipeline.connections.folders import Place, read_json, write_json
from churn_pipeline.domain.errors import UsageError

log = logging.getLogger(__name__)

MAIN_FILE = "customers.json"


@dataclass(frozen=True)
class SuiteFiles:
    folder: Path
    shared: "Place | None" = None  # where a change that one worker accepts reaches the others

    def main(self) -> Suite:
        if not (self.folder / MAIN_FILE).exists():
            raise UsageError(
                f"{self.folder / MAIN_FILE} is missing, so the data cannot be checked. "
                "Restore it, or write a new one with `churn init --force`."
            )
        own = _read(self.folder / MAIN_FILE)
        if self.shared is None or not (self.shared / MAIN_FILE).exists():
            return own
        accepted = _read(self.shared / MAIN_FILE)
        return max(own, accepted, key=lambda suite: suite["meta"].get("counted_at", 0))

    def write_main(self, suite: Suite) -> None:
        for folder in filter(None, (self.shared, self.folder)):
            write_json(folder / MAIN_FILE, suite)

    def warn_if_overtaken(self) -> None:
        if self.shared and self.main() != _read(self.folder / MAIN_FILE):
            log.warning(
                "%s was accepted later than this workspace's own, and is used. Copy it here before "
                "editing.",
                self.shared / MAIN_FILE,
            )

    def columns(self) -> set[str]:
        """Return the columns that `init` or `accept` wrote checks for, in use or not."""
        own = [written for written in self.main()["expectations"] if "description" in written]
        return {name for written in own for name in columns_of(written)}

    def expectations(self) -> list[Expectation]:
        others = [_read(f) for f in sorted(self.folder.glob("*.json")) if f.name != MAIN_FILE]
        return [written for suite in (self.main(), *others) for written in suite["expectations"]]


def _read(file: Place) -> Suite:
    try:
        suite: Suite = read_json(file)
        well_formed = all(
            e["type"] and isinstance(e["kwargs"], dict) for e in suite["expectations"]
        )
    except json.JSONDecodeError as error:
        raise UsageError(f"{file} is not valid JSON: {error}. Correct it.") from None
    except (KeyError, TypeError, UnicodeError):
        well_formed = False
    if not well_formed:
        raise UsageError(
            f'{file} is not a suite. Expected UTF-8 JSON with "expectations": a list of objects, '
            'each with "type" and "kwargs".'
        )
    return {"meta": {}} | suite
