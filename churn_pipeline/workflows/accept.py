"""Taking changed data as the new normal."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.retraining import Trigger
from churn_pipeline.ingest.snapshots import Snapshot
from churn_pipeline.quality.findings import ROW_COUNT, Finding, columns_of
from churn_pipeline.quality.suite import Expectation, Suite, column_expectations, usual_size
from churn_pipeline.stages.context import Context
from churn_pipeline.stages.validate import inspect
from churn_pipeline.storage.database import now

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Acceptance:
    """What accepting would do. The limits quote common categories, so they are never logged."""

    findings: list[Finding]
    limits: list[tuple[str, str, str]]  # the rule, its old limits and its new ones
    suite: Suite


def plan_acceptance(context: Context) -> Acceptance:
    latest = next(iter(context.runs.extracts(1)), None)
    if latest is None:
        raise UsageError("No data has been read yet, so there is nothing to accept.")
    snapshot = context.snapshot(latest.snapshot_id)
    if not snapshot.manifest.serves(context.settings):
        raise UsageError("The columns have changed since the last run. Run `churn run` first.")
    findings = inspect(context, snapshot)
    if not findings:
        raise UsageError("The latest data passes every check, so there is nothing to accept.")
    _require_acceptable(snapshot, findings)

    suite = context.suites.main()
    limits = []
    for name in dict.fromkeys(f.subject for f in findings if f.subject != ROW_COUNT):
        old = [e for e in suite["expectations"] if columns_of(e) == [name]]
        new = column_expectations(context.settings, name, snapshot.read([name])[name])
        suite["expectations"] = [e for e in suite["expectations"] if e not in old] + new
        before, after = _limits(old), _limits(new)
        limits += [
            (f"{name} {rule}", before.get(rule, "none"), after.get(rule, "none"))
            for rule in before | after
            if before.get(rule) != after.get(rule)
        ]
    redefined = {f.subject for f in findings if f.critical} - {ROW_COUNT}
    stamps = suite["meta"].get("redefined", {}) | dict.fromkeys(
        sorted(redefined), now().isoformat()
    )
    suite["meta"] |= usual_size(snapshot.manifest.rows) | {"redefined": stamps}
    return Acceptance(findings=findings, limits=limits, suite=suite)


def accept(context: Context, plan: Acceptance) -> None:
    context.suites.write_main(plan.suite)
    subjects = ", ".join(dict.fromkeys(finding.subject for finding in plan.findings))
    context.requests.add(Trigger.ACCEPTED, f"a change in {subjects} was accepted")
    log.info("Accepted: the change in %s. The next run retrains", subjects)


def _limits(expectations: list[Expectation]) -> dict[str, str]:
    return {e.get("description") or e["type"]: _in_words(e["kwargs"]) for e in expectations}


def _in_words(limits: dict[str, Any]) -> str:
    if ranges := limits.get("quantile_ranges"):
        limits = dict(zip(("min_value", "max_value"), ranges["value_ranges"][0], strict=True))
    phrases: dict[str, Callable[[Any], str]] = {
        "min_value": "from {}".format,
        "max_value": "to {}".format,
        "value_set": lambda values: ", ".join(map(str, values)),
        "mostly": "in {:.0%} of rows".format,
    }
    return " ".join(phrase(limits[key]) for key, phrase in phrases.items() if key in limits)


def _require_acceptable(snapshot: Snapshot, findings: list[Finding]) -> None:
    manifest = snapshot.manifest
    for finding in findings:
        if finding.rule == "missing" or not manifest.rows or finding.subject == manifest.id:
            fix = "Repair the source"
        elif finding.rule == "type" and finding.critical:
            fix = "Repair the source, or move the column to its new kind in churn.toml"
        elif finding.subject == manifest.label and not manifest.leavers:
            fix = "Repair the labels, or change source.positive in churn.toml"
        elif finding.subject not in {ROW_COUNT, *manifest.columns}:
            fix = "Edit that expectation in expectations/"
        else:
            continue
        raise UsageError(f"This cannot be accepted. {finding}. {fix}.")
