"""Check a run's snapshot. Broken data stops here, and sound data becomes history."""

import logging
from collections.abc import Sequence
from dataclasses import asdict

from churn_pipeline.checks.inspection import Inspection, Screening
from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.errors import BlockedError
from churn_pipeline.domain.finding import BACK_AS_BEFORE, BEYOND_ACCEPTING, RENAMED, Finding
from churn_pipeline.history.protocol import History
from churn_pipeline.pipeline.housekeeping import review_history_days
from churn_pipeline.pipeline.notices import report_on_source
from churn_pipeline.store.runs import Run, RunStatus
from churn_pipeline.store.store import Store

log = logging.getLogger(__name__)

_MOST_NAMED = 12


def screen_shard(inspection: Inspection, run: Run, shard: int, shards: int) -> Screening:
    parts = () if run.reuses_snapshot else inspection.history.snapshot.shard(shard, shards)
    screening = inspection.screen(parts)
    log.info("Checked: %d part(s), in shard %d of %d", len(parts), shard + 1, shards)
    return screening


def validate_run(inspection: Inspection, run: Run, screenings: Sequence[Screening] = ()) -> None:
    log.debug("Validating")
    archive, store = inspection.archive, inspection.archive.store
    inspection.suites.warn_if_overtaken()
    # A replayed snapshot was judged on its own day, against that day's suite and row counts.
    findings = [] if run.reuses_snapshot else inspection.findings(screenings)
    critical = [finding for finding in findings if finding.critical]
    if not critical:
        findings += inspection.past_findings() + review_history_days(archive, run)
        if run.kind.observes:
            archive.record(inspection.history, run)
            inspection.tonight.record()
    # A night without any change says nothing of the rhythm: the next one that has some covers it.
    is_news = (
        inspection.history.snapshot.manifest.changed_on == run.as_of and not run.reuses_snapshot
    )
    movement = inspection.night.movement if is_news or critical else None
    store.runs.update(
        run.run_id,
        validated=not critical,
        findings=[asdict(finding) for finding in findings],
        movement=movement and movement.record(),
    )
    if critical:
        raise _block(store, inspection.history, run, critical)
    log.info("Validated: %s", f"{len(findings)} warning(s)" if findings else "every check passed")
    for finding in findings:
        log.warning(str(finding))
    if run.kind.observes and not store.runs.is_overtaken(run):
        messages = {f"{f.subject}: {f.rule}": str(f) for f in findings if f.rule != BACK_AS_BEFORE}
        store.alerts.hold(AlertKind.DATA_WARNING, messages, run.run_id)
        report_on_source(archive, inspection.tonight, run)


def _block(store: Store, history: History, run: Run, critical: list[Finding]) -> BlockedError:
    lines = [f"- {finding}" for finding in critical[:_MOST_NAMED]]
    if more := critical[_MOST_NAMED:]:
        lines.append(f"- and more in {', '.join(dict.fromkeys(f.subject for f in more))}")
    can_be_real = (
        run.source_rows
        and (run.leavers or not history.shows_leavers)
        and not any(finding.rule in BEYOND_ACCEPTING for finding in critical)
    )
    remedy = "Repair the source and run again."
    if any(finding.rule == RENAMED for finding in critical):
        remedy = (
            "If so, `churn accept` keeps the history under the new name. If it is another column, "
            "add the old one to columns.ignore in churn.toml."
        )
    elif can_be_real:
        remedy += " If the change is real, `churn accept` takes it."
    heading = f"Blocked: the data of {run.as_of} is broken, so the last list stands."
    message = "\n".join([heading, *lines, remedy])
    store.runs.end_unpublished(run.run_id, RunStatus.BLOCKED, message)
    if run.kind.observes and not store.runs.is_overtaken(run):
        store.alerts.add(Alert(AlertKind.BLOCKED, message, run.run_id), run.run_id)
    return BlockedError(message)
