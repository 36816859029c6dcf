"""Great Expectations on a log's latest rows."""

import pyarrow.compute as pc

from churn_pipeline.checks.findings import columns_of
from churn_pipeline.checks.suite import Expectation, event_expectations
from churn_pipeline.domain.finding import Finding
from churn_pipeline.domain.schema import COMMON_ROWS
from churn_pipeline.history.protocol import ID, History

_FEWEST_ROWS = 50


def check_events(history: History, suite: list[Expectation]) -> list[Finding]:
    findings = []
    for rows in history.event_samples():
        own = [e for e in suite if columns_of(e) and {*columns_of(e)} <= {*rows.column_names[1:]}]
        if own and len(rows) >= _FEWEST_ROWS:
            from churn_pipeline.checks.expectations import run_expectations

            findings += run_expectations(own, [rows], lambda _, rows=rows: rows)  # type: ignore[misc]
    return findings


def checks_for_events(history: History) -> dict[str, list[Expectation]]:
    """Return the expectations that each column's latest rows call for."""
    found = {}
    for rows in filter(len, history.event_samples()):
        for name in rows.column_names[1:]:
            owners = rows.group_by(name).aggregate([(ID, "count_distinct")])
            rare = {
                *owners[name]
                .filter(pc.less(owners[f"{ID}_count_distinct"], COMMON_ROWS))
                .to_pylist()
            }
            found[name] = [  # a value that few customers have could point to one
                written
                for written in event_expectations(name, rows[name])
                if rare.isdisjoint(written["kwargs"].get("value_set", ()))
            ]
    return found
