"""Taking changed data, a renamed column or a shorter `history_days` as the new normal."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date

import pyarrow.compute as pc

from churn_pipeline.checks.acceptance import changed_limits, changed_meaning, rewritten
from churn_pipeline.checks.events import checks_for_events
from churn_pipeline.checks.findings import UNUSUAL, columns_of, renamed_column, with_names
from churn_pipeline.checks.inspection import Inspection
from churn_pipeline.checks.suite import KEEPS_SCALE, Suite
from churn_pipeline.domain.decisions import DecisionKind
from churn_pipeline.domain.errors import UsageError, find_name
from churn_pipeline.domain.finding import (
    BACK_AS_BEFORE,
    FEED,
    GONE,
    OFF_MIDNIGHT,
    REPAIR_ONLY,
    RESTATED,
    STALE,
    UNREADABLE,
    WAVE,
    Finding,
)
from churn_pipeline.domain.retraining import Trigger
from churn_pipeline.domain.rhythm import Move
from churn_pipeline.domain.schema import COMMON_ROWS
from churn_pipeline.history.log.faults import VOUCHED_DAYS
from churn_pipeline.history.snapshots import Manifest, Snapshot
from churn_pipeline.history.tonight import SUBJECTS
from churn_pipeline.pipeline.housekeeping import shortened_history
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.sources.labels import choose_positive
from churn_pipeline.workflows.redefinitions import NOTES
from churn_pipeline.workflows.settings_file import rename_columns

log = logging.getLogger(__name__)

_OF_CUSTOMERS = {WAVE, UNUSUAL, FEED}  # what they did, which changes no column's meaning


@dataclass(frozen=True, kw_only=True)
class Acceptance:
    """What accepting would do. The limits quote common categories, so they are never logged."""

    findings: list[Finding]
    renames: dict[str, str] = field(default_factory=dict)
    suite: Suite | None = None  # if the data has changed
    limits: list[tuple[str, str, str]] = field(default_factory=list)  # the rule, old, and new
    redefined: list[str] = field(default_factory=list)
    after_run: int | None = None  # the last run that read the old meaning
    since: date | None = None
    history_days: int | None = None
    run_id: str = ""  # whose data it is

    @property
    def effects(self) -> list[str]:
        effects = []
        if self.redefined:
            effects.append(
                f"{', '.join(self.redefined)} starts afresh: earlier values, and the models that "
                "rely on them, will not be used again"
            )
        if waves := [finding.subject for finding in self.findings if finding.rule == WAVE]:
            effects.append(f"these {' and '.join(waves)} count as real, and no model is barred")
        if any(finding.rule == FEED for finding in self.findings):
            effects.append(
                f"the log counts as right, and a shortage may go on for {VOUCHED_DAYS} days. If "
                "the feed is in fact broken, customers will seem to be leaving"
            )
        if SUBJECTS[Move.VANISHED] in waves:
            effects.append(
                "if their ids have changed, those who opted out or were forgotten will be listed "
                "under the new ones, and the control group is lost. Keep the old ids, if you can"
            )
        return effects


def plan_acceptance(workspace: Workspace, renamed: Sequence[str] = ()) -> Acceptance:
    """`renamed` has an OLD=NEW for each renaming that the run did not recognise."""
    workspace.publishers.require_us()
    archive, settings = workspace.archive, workspace.settings
    latest = next(iter(workspace.store.runs.observations(1)), None)
    if latest is None:
        raise UsageError("No data has been read yet, so there is nothing to accept.")
    snapshot = archive.snapshot(latest.snapshot_id)
    manifest, ledger = snapshot.manifest, workspace.store.decisions.ledger()
    is_renamed = any(
        made.after_run >= latest.run_number for made in ledger.of(DecisionKind.RENAMED)
    )
    renames = {
        old: new for old, new in manifest.renames.items() if old not in settings.columns.ignore
    }
    renames |= dict(_parse_renaming(written, manifest) for written in renamed)
    log.info(
        "Data: as the last run read it, at %s UTC", f"{latest.started_at.astimezone(UTC):%F %R}"
    )
    if renames and not is_renamed:
        findings = [renamed_column(*names) for names in renames.items()]
        return Acceptance(findings=findings, renames=renames)
    if renames or manifest.renames or not manifest.serves(settings):
        raise UsageError("The columns have changed since the last run. Run `churn run` first.")

    inspection = Inspection(archive, workspace.suites, workspace.labels(snapshot).history)
    findings = [
        f
        for f in inspection.findings()
        if f.critical or f.rule not in {STALE, OFF_MIDNIGHT, BACK_AS_BEFORE}
    ]
    if not findings:
        # On its own, so that a mistyped number is never taken along with a change in the data.
        if shortened := shortened_history(archive, latest.as_of):
            days = settings.output.history_days
            return Acceptance(findings=shortened, history_days=days)
        raise UsageError(
            "The last run's data passes every check, so there is nothing to accept. If the source "
            "has changed since, run `churn run` first."
        )
    _require_acceptable(snapshot, findings, settings.source.event_columns)
    old = _under_names(workspace.suites.main(), inspection.names)
    new = rewritten(old, findings, snapshot, settings)
    fresh = checks_for_events(inspection.history)
    for name in fresh.keys() & {finding.subject for finding in findings}:
        new["expectations"] = [e for e in new["expectations"] if columns_of(e) != [name]] + fresh[
            name
        ]
    restated = [finding.subject for finding in findings if finding.rule == RESTATED]
    return Acceptance(
        findings=findings,
        # What a blocked run read has the new meaning already, should its task be cleared.
        after_run=latest.run_number - (not latest.validated),
        suite=new,
        limits=changed_limits(old, new),
        redefined=changed_meaning(findings, old, settings) + restated,
        since=manifest.data_date,
        run_id=latest.run_id,
    )


def accept(workspace: Workspace, plan: Acceptance) -> None:
    """Carry out a plan, in an order that is safe to be cut short."""
    decisions = workspace.store.decisions
    if plan.renames:
        rename_columns(workspace.folder, plan.renames)
        decisions.add(
            *(decisions.new(DecisionKind.RENAMED, *pair) for pair in plan.renames.items())
        )
        workspace.suites.write_main(_under_names(workspace.suites.main(), plan.renames))
        names = ", ".join(f"{old} is now {new}" for old, new in plan.renames.items())
        log.info(
            "Accepted: %s, in churn.toml too. The history and the champion carry over "
            "if the next run finds the values alike",
            names,
        )
        log.warning(
            "Reason codes, and any column that the list carries, follow the new name. "
            "Check what the CRM reads."
        )
        if workspace.settings.output.storage:
            log.warning("Copy churn.toml to each other machine that has this workspace.")
        return
    subjects = [*dict.fromkeys(finding.subject for finding in plan.findings)]
    decided = [decisions.new(DecisionKind.ACCEPTED, subject, plan.run_id) for subject in subjects]
    if plan.suite is None:
        decisions.add(*decided, decisions.new(DecisionKind.HISTORY_DAYS, detail=plan.history_days))
        log.info("Accepted: the next run removes what is older than %s days", plan.history_days)
        return
    decisions.add(
        *decided,
        *(
            decisions.new(DecisionKind.REDEFINED, n, since=plan.since, after_run=plan.after_run)
            for n in plan.redefined
        ),
    )
    workspace.suites.write_main(plan.suite)
    if all(finding.rule in _OF_CUSTOMERS for finding in plan.findings):
        log.info("Accepted: the change in %s is real. The champion stays", ", ".join(subjects))
        return
    workspace.store.requests.add(
        Trigger.ACCEPTED, f"a change in {', '.join(subjects)} was accepted"
    )
    log.info("Accepted: the change in %s. The next run retrains", ", ".join(subjects))


def _parse_renaming(written: str, manifest: Manifest) -> tuple[str, str]:
    old, _, new = written.partition("=")
    if not new or old in manifest.source_columns:
        raise UsageError(
            f'Got --rename "{written}"; expected OLD=NEW, where OLD is gone from the source.'
        )
    return old, find_name(new, manifest.source_columns, "column")


def _under_names(suite: Suite, names: dict[str, str]) -> Suite:
    """Return the suite with its columns renamed, and without the notes that the database has."""
    meta = {key: value for key, value in suite["meta"].items() if key != NOTES}
    meta["shapes"] = {names.get(n, n): shape for n, shape in meta.get("shapes", {}).items()}
    return suite | {
        "meta": meta,
        "expectations": [with_names(e, names) for e in suite["expectations"]],
    }


def _is_empty(snapshot: Snapshot, name: str) -> bool:
    return all(part[0].null_count == len(part) for part in snapshot.parts([name]))


def _require_acceptable(
    snapshot: Snapshot, findings: list[Finding], of_events: Collection[str]
) -> None:
    manifest = snapshot.manifest
    restated = {finding.subject for finding in findings if finding.rule == RESTATED}
    for finding in findings:
        if (
            finding.rule in {GONE, STALE, REPAIR_ONLY}
            or not manifest.rows
            or finding.subject == manifest.id
        ):
            fix = "Repair the source"
        elif finding.rule == UNREADABLE and finding.critical:
            fix = "Repair the source, or move the column to its new kind in churn.toml"
        elif finding.subject == manifest.label and not manifest.leavers:
            fix = "Repair the labels, or change source.positive in churn.toml"
        elif finding.subject in manifest.kinds and _is_empty(snapshot, finding.subject):
            fix = "An empty column cannot be checked. Repair it, or remove it from churn.toml"
        elif finding.rule == KEEPS_SCALE and finding.subject in {*of_events} - restated:
            fix = (
                "Old and new rows are added up, so give them one unit, in a view if need be. If "
                "they have one, `churn init --force` writes the limits again"
            )
        elif finding.rule not in _OF_CUSTOMERS and finding.subject not in (
            *manifest.columns,
            *of_events,
        ):
            fix = "Edit that expectation in expectations/"
        else:
            continue
        raise UsageError(f"This cannot be accepted. {finding}. {fix}.")
    if any(finding.subject == manifest.label for finding in findings):
        labels = snapshot.read([manifest.label])[manifest.label].cast("string")
        choose_positive(manifest.label, labels, manifest.positive)
        if pc.min(labels.drop_null().value_counts().field("counts")).as_py() < COMMON_ROWS:
            raise UsageError(
                f"This cannot be accepted. A value of {manifest.label} is in fewer than "
                f"{COMMON_ROWS} rows, which looks like a mistake. Repair the source."
            )
        log.warning(
            "Every %s but %s will count as having stayed.", manifest.label, manifest.positive
        )
