"""Check a run's snapshot. Broken data stops here."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from statistics import median
from typing import TypedDict

from churn_pipeline.checks.findings import (
    check_leaver_count,
    check_row_count,
    columns_of,
    missing_column,
    unchecked_column,
)
from churn_pipeline.checks.past import check_past
from churn_pipeline.checks.suite import Expectation, digest, id_expectations
from churn_pipeline.checks.swaps import find_swaps, find_traded_values
from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.errors import BlockedError
from churn_pipeline.domain.finding import BEYOND_ACCEPTING, Finding
from churn_pipeline.domain.schema import Kind
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.history import extend_history, timeline_of
from churn_pipeline.store.runs import Run, RunStatus

log = logging.getLogger(__name__)

RECENT_RUNS = 7
_MOST_NAMED = 12
_ACCEPT = " If the change is real, `churn accept` takes it."


class Screening(TypedDict):
    suite: str
    parts: list[int]
    held: list[int]  # places in the suite


def screen_shard(context: Context, run_id: str, shard: int, shards: int) -> Screening:
    """Check one shard's rows, for `validate` to add up."""
    from churn_pipeline.checks.expectations import screen

    run = context.runs.get(run_id)
    snapshot = context.snapshot(run.snapshot_id)
    expectations, numbers = _applicable(context, snapshot), snapshot.shard(shard, shards)
    if run.is_replay or snapshot.manifest.missing:
        numbers = range(0)
    held = screen(expectations, map(snapshot.part, numbers))
    log.info("Checked: %d part(s), in shard %d of %d", len(numbers), shard + 1, shards)
    return {"suite": digest(expectations), "parts": [*numbers], "held": held}


def validate(context: Context, run_id: str, screenings: Sequence[Screening] = ()) -> None:
    if context.is_published(run_id):
        return
    with context.stage(run_id, "validate") as run:
        log.debug("Validating")
        context.suites.warn_if_overtaken()
        # A replayed snapshot was judged on its own day, against that day's suite and row counts.
        snapshot = context.snapshot(run.snapshot_id)
        findings = [] if run.is_replay else inspect(context, snapshot, screenings)
        critical = [finding for finding in findings if finding.critical]
        if not critical and snapshot.manifest.history:
            findings += check_past(context, snapshot, _applicable(context, snapshot))
        elif run.is_real and not critical and _is_newest(context, run):
            extend_history(context, snapshot)
        context.runs.update(run_id, validated=not critical, findings=[asdict(f) for f in findings])
    if critical:
        raise _block(context, run, critical)
    log.info("Validated: %s", f"{len(findings)} warning(s)" if findings else "every check passed")
    for finding in findings:
        log.warning(str(finding))
    if run.is_real:
        alerts = [Alert(AlertKind.DATA_WARNING, str(f), f"{f.subject}: {f.rule}") for f in findings]
        for alert in alerts:
            context.alerts.add(alert, run_id)
        context.alerts.resolve(AlertKind.DATA_WARNING, except_subjects=[a.subject for a in alerts])


def inspect(
    context: Context, snapshot: Snapshot, screenings: Sequence[Screening] = ()
) -> list[Finding]:
    manifest = snapshot.manifest
    if manifest.missing:
        return [missing_column(name) for name in manifest.missing]
    if not manifest.rows and manifest.findings:
        return manifest.findings
    usual_rows, usual_leavers = _usual_counts(context, snapshot)
    findings = check_row_count(manifest.rows, usual_rows)
    if not manifest.rows:
        return findings
    if not any(finding.critical for finding in findings):
        # A dated snapshot's rows are its current customers alone.
        rows, usual = (
            (manifest.rows + manifest.known_leavers, usual_rows + usual_leavers)
            if manifest.history
            else (manifest.rows, usual_rows)
        )
        findings += check_leaver_count(manifest.known_leavers, rows, usual_leavers, usual)
    findings += manifest.findings
    known = context.suites.main()["meta"].get("shapes", {})
    findings += find_swaps(snapshot.sample, context.settings.columns.read, known)
    findings += _traded_values(context, snapshot)

    from churn_pipeline.checks.expectations import judge, screen

    expectations = _applicable(context, snapshot)
    checked = {name for written in expectations for name in columns_of(written)}
    findings += [
        unchecked_column(name) for name in context.settings.checked_columns if name not in checked
    ]
    # A shard that was checked against another suite, or not at all, is checked here.
    suite = digest(expectations)
    usable = [found for found in screenings if found["suite"] == suite]
    rest = sorted({*snapshot.shard()}.difference(*(found["parts"] for found in usable)))
    held = [*(found["held"] for found in usable), screen(expectations, map(snapshot.part, rest))]
    return findings + judge(expectations, held, snapshot.read)


def _traded_values(context: Context, snapshot: Snapshot) -> list[Finding]:
    """A flag that is inverted keeps its shape, so the same customers are compared with before."""
    before, kinds = context.latest_validated(), context.settings.columns.read
    if before is None or not snapshot.manifest.serves(context.settings):
        return []
    coded = [name for name, kind in kinds.items() if kind in {Kind.BOOLEAN, Kind.CATEGORY}]
    columns = [snapshot.manifest.id, *coded]
    return find_traded_values(before.part(0, columns), snapshot.sample.select(columns))


def _applicable(context: Context, snapshot: Snapshot) -> list[Expectation]:
    """The suites' expectations, less those on ignored columns, with the id's always among them."""
    required = id_expectations(snapshot.manifest.id)
    ignored = set(context.settings.columns.ignore) - set(snapshot.manifest.columns)
    # Extraction has compared the ids of all the parts, so a whole column need not be loaded again.
    return required[: 1 if snapshot.manifest.has_distinct_ids else None] + [
        written
        for written in context.suites.expectations()
        if written not in required and not ignored & set(columns_of(written))
    ]


def _is_newest(context: Context, run: Run) -> bool:
    """Clearing an old task must not rewrite the history that later runs have added."""
    return all(r.run_number <= run.run_number for r in context.runs.extracts(1, validated=True))


def _usual_counts(context: Context, snapshot: Snapshot) -> tuple[float, float]:
    """Of rows and of leavers."""
    meta, today = context.suites.main()["meta"], snapshot.manifest
    if today.history and str(today.data_date) != meta.get("counted_on"):
        # The source's own previous dates are the fairest measure, whenever the last run was.
        timeline = timeline_of(context, snapshot)
        earlier = timeline.horizon.lookback(timeline.today, timeline.dates)[:1]
        last = [run for run in context.runs.extracts(1, validated=True) if run.as_of <= today.as_of]
        is_counted = bool(last) and last[0].started_at.timestamp() > meta.get("counted_at", 0)
        return (
            len(timeline.customers(earlier[0])) if earlier else today.rows,
            (last[0].leavers or 0) if is_counted else today.known_leavers,
        )
    counts = [
        (run.source_rows or 0, run.leavers or 0)
        for run in context.runs.extracts(RECENT_RUNS, validated=True)
        # Writing or accepting the suite starts the count afresh.
        if run.started_at.timestamp() > meta.get("counted_at", 0) and not today.history
    ] or [(meta.get("rows", today.rows), meta.get("leavers", today.known_leavers))]
    rows, leavers = zip(*counts, strict=True)
    return median(rows), median(leavers)


def _lost_all_leavers(context: Context, run: Run) -> bool:
    return context.settings.source.shows_leavers and not run.leavers


def _block(context: Context, run: Run, critical: list[Finding]) -> BlockedError:
    lines = [f"- {finding}" for finding in critical[:_MOST_NAMED]]
    if more := critical[_MOST_NAMED:]:
        lines.append(f"- and more in {', '.join(dict.fromkeys(f.subject for f in more))}")
    can_be_real = (
        (run.source_rows or 0) > 0
        and not _lost_all_leavers(context, run)
        and not any(f.rule in BEYOND_ACCEPTING for f in critical)
    )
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
