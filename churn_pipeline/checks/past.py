"""Checking a dated source's past. A column that was broken on a date counts as missing there."""

from collections import defaultdict
from typing import Any

import pyarrow as pa

from churn_pipeline.checks.findings import columns_of
from churn_pipeline.checks.suite import Expectation, digest
from churn_pipeline.connections.folders import read_json, write_json
from churn_pipeline.domain.finding import Finding
from churn_pipeline.history.dated import CHECKS_FILE
from churn_pipeline.history.fingerprints import row_hashes
from churn_pipeline.history.protocol import History
from churn_pipeline.history.snapshots import Snapshot

# The checks that mean wrong values. Gaps and absent categories are ordinary in old rows.
_OF_VALUES = ("values_to_be_between", "values_to_be_in_set", "unique_value_count_to_be_between")


def check_past(
    history: History, suite: list[Expectation], before: Snapshot | None
) -> list[Finding]:
    """Store the verdict on each unchecked date, reusing those of the last sound snapshot."""
    if not (days := history.unchecked_dates()):
        return []
    expectations = [
        e
        for e in suite
        if e["type"].endswith(_OF_VALUES)
        and e.get("severity", "critical") == "critical"
        and e["kwargs"].get("column") in history.kinds
    ]
    file = history.snapshot.folder / CHECKS_FILE
    earlier = before.folder / CHECKS_FILE if before else file
    known = {c["key"]: c for c in read_json(earlier).values()} if earlier.exists() else {}
    write_json(file, {})  # or a task that is tried again would not see the broken columns
    rules = digest(expectations)
    checked: dict[str, Any] = {}
    broken_on = defaultdict(list)
    for day in days:
        rows = history.customers(day)
        key = f"{rules}-{row_hashes(rows).sum()}"  # a date is checked again only if either changes
        checked[str(day)] = known.get(key) or {"key": key, "broken": _broken(expectations, rows)}
        for name in checked[str(day)]["broken"]:
            broken_on[name].append(str(day))
    write_json(file, checked)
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
