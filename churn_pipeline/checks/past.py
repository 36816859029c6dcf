"""Checking a dated source's past. A column that was broken on a date counts as missing there."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import pyarrow as pa

from churn_pipeline.checks.findings import columns_of
from churn_pipeline.checks.suite import Expectation, digest
from churn_pipeline.connections.folders import read_json, write_json
from churn_pipeline.domain.finding import Finding
from churn_pipeline.history.fingerprints import row_hashes
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.history.timeline import CHECKS_FILE, dated_timeline
from churn_pipeline.pipeline.context import Context

# The checks that mean wrong values. Gaps and absent categories are ordinary in old rows.
_OF_VALUES = ("values_to_be_between", "values_to_be_in_set", "unique_value_count_to_be_between")


def check_past(context: Context, snapshot: Snapshot, suite: list[Expectation]) -> list[Finding]:
    expectations = [
        e
        for e in suite
        if e["type"].endswith(_OF_VALUES)
        and e.get("severity", "critical") == "critical"
        and e["kwargs"].get("column") in snapshot.manifest.kinds
    ]
    timeline = replace(dated_timeline(snapshot, context.settings.source.churn_horizon), unsound={})
    days = {*timeline.grid, *timeline.horizon.lookback(timeline.today, timeline.dates)}
    earlier = next(context.validated_snapshots(), snapshot).folder / CHECKS_FILE
    known = {c["key"]: c for c in read_json(earlier).values()} if earlier.exists() else {}
    rules = digest(expectations)
    checked: dict[str, Any] = {}
    broken_on = defaultdict(list)
    for day in sorted(days - {timeline.today}):
        rows = timeline.rows(day)
        key = f"{rules}-{row_hashes(rows).sum()}"  # a date is checked again only if either changes
        checked[str(day)] = known.get(key) or {"key": key, "broken": _broken(expectations, rows)}
        for name in checked[str(day)]["broken"]:
            broken_on[name].append(str(day))
    write_json(snapshot.folder / CHECKS_FILE, checked)
    return [
        Finding(
            subject=name,
            rule="past",
            detail=f"fails its checks on {len(on)} past date(s), the last being {on[-1]}, "
            "and counts as missing there",
            critical=False,
        )
        for name, on in broken_on.items()
    ]


def _broken(expectations: list[Expectation], rows: pa.Table) -> list[str]:
    from churn_pipeline.checks.expectations import run_expectations

    filled = [e for e in expectations if rows[columns_of(e)[0]].null_count < len(rows)]
    findings = run_expectations(
        filled, [rows], lambda names: rows.select(names or rows.schema.names)
    )
    return sorted({finding.subject for finding in findings})
