"""Great Expectations on a log's latest rows."""

from churn_pipeline.checks.findings import columns_of
from churn_pipeline.checks.suite import Expectation, event_expectations
from churn_pipeline.domain.finding import Finding
from churn_pipeline.history.protocol import History

_FEWEST_ROWS = 50


def check_events(history: History, suite: list[Expectation]) -> list[Finding]:
    findings = []
    for rows in history.event_samples():
        own = [e for e in suite if columns_of(e) and {*columns_of(e)} <= {*rows.column_names}]
        if own and len(rows) >= _FEWEST_ROWS:
            from churn_pipeline.checks.expectations import run_expectations

            findings += run_expectations(own, [rows], lambda _, rows=rows: rows)  # type: ignore[misc]
    return findings


def checks_for_events(history: History) -> dict[str, list[Expectation]]:
    """Return the expectations that each column's latest rows call for."""
    return {
        name: event_expectations(name, rows[name])
        for rows in history.event_samples()
        if len(rows)
        for name in rows.column_names
    }
