"""All the checks of one snapshot, against the suites and against the nights before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any, TypedDict

from churn_pipeline.checks.acceptance import changes_of_meaning
from churn_pipeline.checks.events import check_events
from churn_pipeline.checks.findings import (
    UNUSUAL,
    check_leaver_count,
    check_row_count,
    columns_of,
    missing_column,
    renamed_column,
    unchecked_column,
    with_names,
)
from churn_pipeline.checks.nights import NightVerdict, judge_night
from churn_pipeline.checks.past import check_past
from churn_pipeline.checks.suite import Expectation, digest, id_expectations
from churn_pipeline.checks.suite_files import SuiteFiles
from churn_pipeline.checks.swaps import find_swaps, find_traded_values
from churn_pipeline.domain.finding import BACK_AS_BEFORE, Finding
from churn_pipeline.domain.schema import Kind
from churn_pipeline.history.archive import Archive, meaning_today
from churn_pipeline.history.protocol import History
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.history.tonight import Tonight
from churn_pipeline.store.runs import Run

RECENT_RUNS = 7


class Screening(TypedDict):
    suite: str
    parts: list[int]
    held: list[int]  # places in the suite


def _ordinary(newest_first: list[Run]) -> list[Run]:
    """Return the latest runs whose counts raised no doubt, or a fault would become usual."""
    found = []
    for run in newest_first:
        if not any(finding["rule"] == UNUSUAL for finding in run.findings or ()):
            found.append(run)
        if any(finding["rule"] == BACK_AS_BEFORE for finding in run.findings or ()):
            break
    return found[:RECENT_RUNS]


@dataclass(frozen=True)
class Inspection:
    archive: Archive
    suites: SuiteFiles
    history: History  # of the snapshot that is checked

    def screen(self, parts: Sequence[int]) -> Screening:
        """Check some of the parts, for `findings` to add up."""
        from churn_pipeline.checks.expectations import screen

        snapshot = self.history.snapshot
        parts = () if snapshot.manifest.missing else parts
        held = screen(self.expectations, map(snapshot.part, parts))
        return {"suite": digest(self.expectations), "parts": [*parts], "held": held}

    def findings(self, screenings: Sequence[Screening] = ()) -> list[Finding]:
        snapshot, settings = self.history.snapshot, self.archive.settings
        manifest = snapshot.manifest
        if manifest.missing or manifest.renames:
            renamed = [renamed_column(*names) for names in manifest.renames.items()]
            return renamed + [
                missing_column(n) for n in manifest.missing if n not in manifest.renames
            ]
        of_feeds = self.tonight.feed_findings()
        if not manifest.rows:
            return manifest.findings + of_feeds or check_row_count(0, self._usual_counts()[0])
        is_counted = not (self.night.is_back_as_before or self.history.checks_its_feeds)
        findings = (self._counts() if is_counted else of_feeds) + manifest.findings
        findings += check_events(self.history, self.suites.expectations())
        findings += find_swaps(snapshot.sample, settings.columns.read, self.shapes)
        checked = {name for written in self.expectations for name in columns_of(written)}
        label = [manifest.label] if self.history.shows_leavers else []
        needed = [*label, *settings.checked_columns]
        findings += [unchecked_column(n) for n in needed if n not in checked]

        from churn_pipeline.checks.expectations import judge

        # A shard that was checked against another suite, or not at all, is checked here.
        usable = [found for found in screenings if found["suite"] == digest(self.expectations)]
        if rest := {*snapshot.shard()}.difference(*(found["parts"] for found in usable)):
            usable.append(self.screen(sorted(rest)))
        findings += judge(self.expectations, [s["held"] for s in usable], snapshot.read)
        blocking = {finding.subject for finding in findings if finding.critical}
        findings += self.night.findings
        return findings + [f for f in self._against_before(checked) if f.subject not in blocking]

    @cached_property
    def tonight(self) -> Tonight:
        return Tonight(self.archive, self.history)

    @cached_property
    def night(self) -> NightVerdict:
        manifest = self.history.snapshot.manifest
        can_compare = manifest.rows and not (manifest.missing or manifest.renames)
        return judge_night(self.tonight) if can_compare else NightVerdict([])

    def past_findings(self) -> list[Finding]:
        return check_past(self.history, self.expectations, self._before)

    @cached_property
    def expectations(self) -> list[Expectation]:
        """Return the id's expectations, and the suites' on the columns that are in use."""
        manifest = self.history.snapshot.manifest
        required = id_expectations(manifest.id)
        unused = {*self.archive.settings.columns.ignore, *self.suites.columns()}
        unused = {self.names.get(name, name) for name in unused} - {*manifest.columns}
        unused |= {*self.archive.settings.source.event_columns}  # which `check_events` takes
        if not self.history.shows_leavers:
            unused.add(manifest.label)
        written = [with_names(e, self.names) for e in self.suites.expectations()]
        # Extraction has compared the ids of all the parts, so the column is not loaded again.
        return required[: 1 if manifest.has_distinct_ids else None] + [
            e for e in written if e not in required and not unused & {*columns_of(e)}
        ]

    @cached_property
    def names(self) -> dict[str, str]:
        """Return today's name for each column that a suite still calls by an earlier one."""
        columns = self.history.snapshot.manifest.columns
        named = {name for e in self.suites.expectations() for name in columns_of(e)} - {*columns}
        ledger = self.archive.store.decisions.ledger()
        return {then: now for name in named for then, now in ledger.names_today([name]).items()}

    @property
    def shapes(self) -> dict[str, Any]:
        known = self.suites.main()["meta"].get("shapes", {})
        return {self.names.get(name, name): shape for name, shape in known.items()}

    @cached_property
    def _before(self) -> Snapshot | None:
        own = self.history.snapshot.folder
        return next((s for s in self.archive.validated() if s.folder != own), None)

    def _against_before(self, checked: set[str]) -> list[Finding]:
        """Compare each column with the last sound snapshot that has it."""
        archive, today, findings = self.archive, self.history.snapshot, []
        ledger, kinds = archive.store.decisions.ledger(), dict(archive.settings.columns.read)
        written_at = self.suites.main()["meta"].get("counted_at", 0)
        for before in archive.validated():
            if (
                before.folder == today.folder
                or before.manifest.data_date > today.manifest.data_date
            ):
                continue
            for name in ledger.redefined_after(before.run_number or 0):
                kinds.pop(name, None)
            shared = {n: kinds.pop(n) for n in [*kinds] if before.manifest.kinds.get(n) == kinds[n]}
            if shared and before.manifest.id == today.manifest.id:
                # An inverted flag keeps its shape, so the same customers are compared.
                coded = [n for n, kind in shared.items() if kind in {Kind.BOOLEAN, Kind.CATEGORY}]
                columns = [today.manifest.id, *coded]
                findings += find_traded_values(
                    before.part(0, columns), today.sample.select(columns)
                )
            # Checks that were written since, or none, would let models score units they never saw.
            is_new = written_at > archive.store.runs.get(before.folder.name).started_at.timestamp()
            if unproven := {n: kind for n, kind in shared.items() if is_new or n not in checked}:
                findings += changes_of_meaning(before, today, unproven, archive.settings)
            if not kinds:
                break
        return findings

    def _counts(self) -> list[Finding]:
        manifest = self.history.snapshot.manifest
        usual_rows, usual_leavers = self._usual_counts()
        findings = check_row_count(manifest.rows, usual_rows)
        if usual_leavers is None or any(finding.critical for finding in findings):
            return findings
        # Leavers who are not among the rows are counted beside them.
        is_apart = manifest.known_leavers != manifest.leavers
        rows = manifest.rows + manifest.known_leavers * is_apart
        usual_rows += usual_leavers * is_apart
        return findings + check_leaver_count(
            manifest.known_leavers, rows, usual_leavers, usual_rows
        )

    def _usual_counts(self) -> tuple[float, float | None]:
        """Return the usual number of rows, and that of leavers if there is one to go by."""
        meta, today = self.suites.main()["meta"], self.history.snapshot.manifest
        store, leaving = self.archive.store, self.history.leaving
        ledger = store.decisions.ledger()
        latest = store.runs.observations(validated=True)
        # Writing or accepting the suite starts the count afresh, unless that night was retracted.
        counted_at, counted_on = meta.get("counted_at", 0), meta.get("counted_on", "")
        for gone in ledger.retractions():
            if (
                str(gone.first) <= counted_on <= str(gone.last)
                and counted_at < gone.made_at.timestamp()
            ):
                counted_at = 0
        recent = _ordinary([run for run in latest if run.started_at.timestamp() > counted_at])
        alike = [run for run in recent if meaning_today(run, ledger) == leaving.meaning]
        counts = [(run.source_rows or 0, run.leavers or 0) for run in alike or recent]
        counted = (meta.get("rows", today.rows), meta.get("leavers", today.known_leavers))
        if (before := self.history.count_before()) is None:
            rows, leavers = map(median, zip(*counts or [counted], strict=True))
        elif str(today.data_date) == meta.get("counted_on"):
            rows, leavers = counted
        else:  # the source's own previous date is the fairest measure, whenever the last run was
            is_comparable = bool(recent) and recent[0].as_of <= today.as_of
            rows, leavers = before, counts[0][1] if is_comparable else today.known_leavers
        # Another number of idle days changes who counts as having left, and breaks nothing.
        last = meaning_today(latest[0], ledger) if latest else leaving.meaning
        is_edited = last != leaving.meaning and leaving.reads_marks_of(last)
        return rows, None if is_edited else leavers
