"""Running expectations. The only module that imports Great Expectations."""

import logging
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

os.environ["GX_ANALYTICS_ENABLED"] = "false"

import great_expectations as gx
import pyarrow as pa

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.finding import Finding
from churn_pipeline.quality.findings import columns_of, rule_of
from churn_pipeline.quality.suite import Expectation

# A crashing check is logged with its traceback, which may quote values.
logging.getLogger("great_expectations").handlers = [logging.NullHandler()]
logging.getLogger("great_expectations").propagate = False

# What holds in every part holds in the whole table, so these need never load a whole column.
_PROVABLE_BY_PARTS = {
    f"expect_column_{check}"
    for check in (
        "values_to_not_be_null",
        "values_to_be_between",
        "values_to_be_in_set",
        "values_to_match_regex",
        "quantile_values_to_be_between",
        "distinct_values_to_contain_set",
    )
}


def run_expectations(
    expectations: list[Expectation],
    parts: Iterable[pa.Table],
    read: Callable[[list[str] | None], pa.Table],
) -> list[Finding]:
    """Screen part by part, then judge what is left on whole columns: the verdict is exact."""
    validator = _Validator(expectations)
    screened = {place for place, e in enumerate(expectations) if _provable_by_parts(e)}
    for part in parts:
        results = validator.run(screened, part, "BOOLEAN_ONLY")
        screened = {place for place, result in results.items() if result.success}

    by_columns = defaultdict(set)
    for place, expectation in enumerate(expectations):
        if place not in screened:
            conditional = "row_condition" in expectation["kwargs"]
            by_columns[() if conditional else tuple(columns_of(expectation))].add(place)
    findings = []
    for columns, places in by_columns.items():
        results = validator.run(places, read(list(columns) or None), "BASIC")
        findings += [
            _finding(expectations[place], result)
            for place, result in sorted(results.items())
            if not result.success
        ]
    return findings


def _provable_by_parts(expectation: Expectation) -> bool:
    if expectation["type"] == "expect_column_unique_value_count_to_be_between":
        return expectation["kwargs"].get("max_value") is None
    return expectation["type"] in _PROVABLE_BY_PARTS


class _Validator:
    def __init__(self, expectations: list[Expectation]) -> None:
        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = {"globally": False}
        asset = context.data_sources.add_pandas("snapshot").add_dataframe_asset("customers")
        self._batches = asset.add_batch_definition_whole_dataframe("rows")
        self._checks = [_build(place, written) for place, written in enumerate(expectations)]

    def run(self, places: set[int], rows: pa.Table, detail: str) -> dict[int, Any]:
        if not places:
            return {}
        suite = gx.ExpectationSuite("customers")
        suite.expectations = [self._checks[place] for place in sorted(places)]
        frame = rows.to_pandas(date_as_object=False, split_blocks=True)
        with warnings.catch_warnings(action="ignore"):
            outcome: Any = self._batches.get_batch({"dataframe": frame}).validate(
                suite, result_format={"result_format": detail, "partial_unexpected_count": 0}
            )
        return {result.expectation_config.meta["place"]: result for result in outcome.results}


def _build(place: int, written: Expectation) -> Any:
    try:
        configuration = gx.expectations.expectation_configuration.ExpectationConfiguration(
            **{**written, "meta": {"place": place}}
        )
        return configuration.to_domain_obj()
    except Exception as error:
        raise UsageError(
            f"Great Expectations rejects {written['type']} on {', '.join(columns_of(written))}: "
            f"{' '.join(str(error.__cause__ or error).split())}. Correct it in expectations/."
        ) from None


def _fault(expectation: Expectation) -> str:
    sides = {"min_value": "below", "max_value": "above"}
    limits = [
        f"{side} {expectation['kwargs'][key]}"
        for key, side in sides.items()
        if key in expectation["kwargs"]
    ]
    is_range = expectation["type"] == "expect_column_values_to_be_between"
    return f"are {' or '.join(limits)}" if is_range else "fail"


def _finding(expectation: Expectation, result: Any) -> Finding:
    # Only counts are reported: observed values are customer data.
    info = result.exception_info or {}
    crashed = info.get("raised_exception", bool(info))
    unexpected = result.result.get("unexpected_count")
    rule = rule_of(expectation)
    if crashed:
        detail = f"{rule} (the check itself could not run; correct it in expectations/)"
    elif unexpected is None:
        detail = rule
    else:
        rows = result.result["element_count"]
        detail = f"{rule} ({unexpected:,} of {rows:,} rows {_fault(expectation)})"
    return Finding(
        subject=", ".join(columns_of(expectation)) or "table",
        rule=rule,
        detail=detail,
        critical=crashed or expectation.get("severity", "critical") == "critical",
        share=1 if unexpected is None else unexpected / max(result.result["element_count"], 1),
    )
