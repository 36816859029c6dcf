"""Rewriting the main suite so that changed data passes, and telling what changed its meaning."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from churn_pipeline.checks.findings import columns_of, rule_of
from churn_pipeline.checks.suite import Expectation, Suite, column_expectations, usual_size, widened
from churn_pipeline.checks.swaps import find_swaps, shapes
from churn_pipeline.domain.finding import Finding
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.snapshots import Snapshot

FEW_ROWS = 0.05


def changed_meaning(findings: list[Finding], suite: Suite, settings: Settings) -> list[str]:
    """Return the columns whose findings say that they no longer mean what they did.

    The label is never among them: a new value leaves the meaning of the positive one as it was.
    """
    return [
        name
        for name in settings.snapshot_columns
        for found in [[finding for finding in findings if finding.subject == name]]
        if any(finding.critical for finding in found) and not _only_outliers(found, suite, name)
    ]


def changes_of_meaning(
    before: Snapshot, today: Snapshot, kinds: dict[str, Kind], settings: Settings
) -> list[Finding]:
    """Return what is wrong with today's columns, by checks written from an earlier snapshot."""
    from churn_pipeline.checks.expectations import run_expectations

    if not (len(before.sample) and len(today.sample)):
        return []
    checks = [e for name in kinds for e in column_expectations(settings, name, before.sample[name])]
    findings = run_expectations(checks, [today.sample], lambda _: today.sample)
    findings += find_swaps(today.sample, kinds, shapes(before.sample, kinds))
    changed = changed_meaning(findings, {"expectations": checks}, settings)
    return [
        replace(finding, detail=f"{finding.detail}, against its values of {before.manifest.as_of}")
        for finding in findings
        if finding.critical and finding.subject in changed
    ]


def rewritten(
    suite: Suite, findings: list[Finding], snapshot: Snapshot, settings: Settings
) -> Suite:
    manifest, expectations = snapshot.manifest, suite["expectations"]
    for name in (manifest.label, *settings.snapshot_columns):
        if not (found := [finding for finding in findings if finding.subject == name]):
            continue
        old, rules = _checks_of(suite, name), {finding.rule for finding in found}
        values = snapshot.as_it_came().read([name])[name]
        if _only_outliers(found, suite, name):
            new = [widened(e, values) if rule_of(e) in rules else e for e in old]
        else:
            new = column_expectations(settings, name, values)
            new += [e for e in old if rule_of(e) not in {*map(rule_of, new), *rules}]
        expectations = [e for e in expectations if e not in old] + new
    meta = suite["meta"] | usual_size(manifest.rows, manifest.known_leavers, manifest.data_date)
    meta["shapes"] = meta.get("shapes", {}) | shapes(snapshot.sample, settings.columns.read)
    return suite | {"meta": meta, "expectations": expectations}


def changed_limits(old: Suite, new: Suite) -> list[tuple[str, str, str]]:
    """Return each check that differs, with its old limits and its new ones in words."""
    before, after = (
        {
            f"{', '.join(columns_of(e))} {rule_of(e)}": _in_words(e["kwargs"])
            for e in s["expectations"]
        }
        for s in (old, new)
    )
    return [
        (rule, before.get(rule, "none"), after.get(rule, "none"))
        for rule in before | after
        if before.get(rule) != after.get(rule)
    ]


def _checks_of(suite: Suite, name: str) -> list[Expectation]:
    return [e for e in suite["expectations"] if columns_of(e) == [name]]


def _only_outliers(found: list[Finding], suite: Suite, name: str) -> bool:
    """A few odd values stretch a limit. They do not change what the column means."""
    ranges = {
        rule_of(e)
        for e in _checks_of(suite, name)
        if e["type"] == "expect_column_values_to_be_between"
        and all(
            isinstance(e["kwargs"].get(end, 0), int | float) for end in ("min_value", "max_value")
        )
    }
    return all(finding.rule in ranges and finding.share < FEW_ROWS for finding in found)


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
