"""Check a run's snapshot. Broken data stops here."""

import logging
from dataclasses import asdict
from statistics import median

from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.errors import BlockedError
from churn_pipeline.ingest.snapshots import Manifest, Snapshot
from churn_pipeline.quality.findings import (
    Finding,
    check_leaver_count,
    check_row_count,
    columns_of,
    missing_column,
    unchecked_column,
    wrong_type,
)
from churn_pipeline.quality.suite import Expectation, id_expectations
from churn_pipeline.stages.context import Context
from churn_pipeline.storage.runs import Run, RunStatus

log = logging.getLogger(__name__)

RECENT_RUNS = 7
_MOST_NAMED = 12
_ACCEPT = " If the change is real, `churn accept` takes it."


def validate(context: Context, run_id: str) -> None:
    if context.is_published(run_id):
        return
    with context.stage(run_id, "validate") as run:
        log.debug("Validating")
        # A replayed snapshot was judged on its own day, against that day's suite and row counts.
        findings = [] if run.is_replay else inspect(context, context.snapshot(run.snapshot_id))
        critical = [finding for finding in findings if finding.critical]
        context.runs.update(run_id, validated=not critical, findings=[asdict(f) for f in findings])
    if critical:
        raise _block(context, run, critical)
    log.info("Validated: %s", f"{len(findings)} warning(s)" if findings else "every check passed")
    for finding in findings:
        log.warning(str(finding))
    if not (run.dry_run or run.is_replay):
        alerts = [Alert(AlertKind.DATA_WARNING, str(f), f"{f.subject}: {f.rule}") for f in findings]
        for alert in alerts:
            context.alerts.add(alert, run_id)
        context.alerts.resolve(AlertKind.DATA_WARNING, except_subjects=[a.subject for a in alerts])


def inspect(context: Context, snapshot: Snapshot) -> list[Finding]:
    manifest = snapshot.manifest
    if manifest.missing:
        return [missing_column(name) for name in manifest.missing]
    usual_rows, usual_leavers = _usual_counts(context, manifest)
    findings = check_row_count(manifest.rows, usual_rows)
    if not manifest.rows:
        return findings
    if not any(finding.critical for finding in findings):
        findings += check_leaver_count(manifest.leavers, manifest.rows, usual_leavers, usual_rows)
    for name, count in manifest.unreadable.items():
        readable = manifest.rows - snapshot.read([name])[name].null_count
        findings.append(wrong_type(name, manifest.kinds[name], count, count + readable))

    from churn_pipeline.quality.expectations import run_expectations

    expectations = _applicable(context, snapshot)
    checked = {name for written in expectations for name in columns_of(written)}
    findings += [unchecked_column(name) for name in manifest.kinds if name not in checked]
    return findings + run_expectations(expectations, snapshot.parts(), snapshot.read)


def _applicable(context: Context, snapshot: Snapshot) -> list[Expectation]:
    """The suites' expectations, less those on ignored columns, with the id's always among them."""
    required = id_expectations(snapshot.manifest.id)
    ignored = set(context.settings.columns.ignore) - set(snapshot.manifest.columns)
    return required + [
        written
        for written in context.suites.expectations()
        if written not in required and not ignored & set(columns_of(written))
    ]


def _usual_counts(context: Context, today: Manifest) -> tuple[float, float]:
    """Of rows and of leavers."""
    meta = context.suites.main()["meta"]
    counts = [
        (run.source_rows or 0, run.leavers or 0)
        for run in context.runs.extracts(RECENT_RUNS, validated=True)
        # Writing or accepting the suite starts the count afresh.
        if run.started_at.timestamp() > meta.get("counted_at", 0)
    ] or [(meta.get("rows", today.rows), meta.get("leavers", today.leavers))]
    rows, leavers = zip(*counts, strict=True)
    return median(rows), median(leavers)


def _block(context: Context, run: Run, critical: list[Finding]) -> BlockedError:
    lines = [f"- {finding}" for finding in critical[:_MOST_NAMED]]
    if more := critical[_MOST_NAMED:]:
        lines.append(f"- and more in {', '.join(dict.fromkeys(f.subject for f in more))}")
    can_be_real = not any(f.rule in {"missing", "type"} for f in critical)
    message = "\n".join(
        [
            f"Blocked: the data of {run.as_of} is broken, so the last list stands.",
            *lines,
            "Repair the source and run again." + (_ACCEPT if can_be_real else ""),
        ]
    )
    context.runs.end_unpublished(run.run_id, RunStatus.BLOCKED, message)
    if not run.dry_run:
        context.alerts.add(Alert(AlertKind.BLOCKED, message, run.run_id), run.run_id)
    return BlockedError(message)
