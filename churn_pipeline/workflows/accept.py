"""Taking changed data as the new normal."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC
from typing import Any

import pyarrow.compute as pc

from churn_pipeline.checks.findings import LEAVER_COUNT, ROW_COUNT, columns_of, rule_of
from churn_pipeline.checks.suite import (
    Expectation,
    Suite,
    column_expectations,
    usual_size,
    widened,
)
from churn_pipeline.checks.swaps import shapes
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.finding import GONE, STALE, UNREADABLE, Finding
from churn_pipeline.domain.retraining import Trigger
from churn_pipeline.domain.schema import COMMON_ROWS, Kind
from churn_pipeline.features.labels import choose_positive
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.validate import inspect
from churn_pipeline.store.database import now

log = logging.getLogger(__name__)

FEW_ROWS = 0.05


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
    log.info(
        "Data: as the last run read it, at %s UTC", f"{latest.started_at.astimezone(UTC):%F %R}"
    )
    findings = [f for f in inspect(context, snapshot) if f.critical or f.rule != STALE]
    if not findings:
        raise UsageError(
            "The last run's data passes every check, so there is nothing to accept. If the source "
            "has changed since, run `churn run` first."
        )
    _require_acceptable(snapshot, findings)

    suite, manifest = context.suites.main(), snapshot.manifest
    limits, redefined = [], dict(suite["meta"].get("redefined", {}))
    for name in [n for n in manifest.columns if any(f.subject == n for f in findings)]:
        found = [finding for finding in findings if finding.subject == name]
        old = [e for e in suite["expectations"] if columns_of(e) == [name]]
        values = snapshot.read([name])[name]
        if _only_outliers(found, old, manifest.kinds.get(name)):
            rules = {finding.rule for finding in found}
            new = [widened(e, values) if rule_of(e) in rules else e for e in old]
        else:
            new = column_expectations(context.settings, name, values)
            written_again = {*map(rule_of, new), *(finding.rule for finding in found)}
            new += [e for e in old if rule_of(e) not in written_again]
            # A new value of the label leaves the meaning of the positive one as it was.
            if any(finding.critical for finding in found) and name != manifest.label:
                redefined[name] = now().isoformat()
        suite["expectations"] = [e for e in suite["expectations"] if e not in old] + new
        before, after = _limits(old), _limits(new)
        limits += [
            (f"{name} {rule}", before.get(rule, "none"), after.get(rule, "none"))
            for rule in before | after
            if before.get(rule) != after.get(rule)
        ]
    suite["meta"] |= usual_size(manifest.rows, manifest.known_leavers, manifest.data_date) | {
        "redefined": redefined,
        "shapes": shapes(snapshot.sample, context.settings.columns.read),
    }
    return Acceptance(findings=findings, limits=limits, suite=suite)


def _only_outliers(found: list[Finding], checks: list[Expectation], kind: Kind | None) -> bool:
    """A few odd values stretch a limit. They do not change what the column means."""
    ranges = {rule_of(e) for e in checks if e["type"] == "expect_column_values_to_be_between"}
    return kind == Kind.NUMBER and all(f.rule in ranges and f.share < FEW_ROWS for f in found)


def accept(context: Context, plan: Acceptance) -> None:
    context.suites.write_main(plan.suite)
    subjects = ", ".join(dict.fromkeys(finding.subject for finding in plan.findings))
    context.requests.add(Trigger.ACCEPTED, f"a change in {subjects} was accepted")
    log.info("Accepted: the change in %s. The next run retrains", subjects)


def _limits(expectations: list[Expectation]) -> dict[str, str]:
    return {rule_of(e): _in_words(e["kwargs"]) for e in expectations}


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
        if finding.rule in {GONE, STALE} or not manifest.rows or finding.subject == manifest.id:
            fix = "Repair the source"
        elif finding.rule == UNREADABLE and finding.critical:
            fix = "Repair the source, or move the column to its new kind in churn.toml"
        elif finding.subject == manifest.label and not manifest.leavers:
            fix = "Repair the labels, or change source.positive in churn.toml"
        elif finding.subject not in {ROW_COUNT, LEAVER_COUNT, *manifest.columns}:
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
