"""Running expectations. The only module that imports Great Expectations."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from itertools import compress
from typing import Any

from churn_pipeline.connections.imports import deferring

# It takes a second to import these, for three kinds of expectation that few suites have.
with deferring("altair", "scipy.stats"):
    import great_expectations as gx

import pyarrow as pa

from churn_pipeline.checks.findings import columns_of, rule_of
from churn_pipeline.checks.screening import bundles, can_speak, needs_one_part, settled
from churn_pipeline.checks.suite import Expectation
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.finding import Finding

# A crashing check is logged with its traceback, which may quote values.
logging.getLogger("great_expectations").handlers = [logging.NullHandler()]
logging.getLogger("great_expectations").propagate = False
# It would hash every row, for a fingerprint that nothing here reads.
gx.execution_engine.pandas_execution_engine.HASH_THRESHOLD = 0


def run_expectations(
    expectations: list[Expectation],
    parts: Iterable[pa.Table],
    read: Callable[[list[str] | None], pa.Table],
) -> list[Finding]:
    return judge(expectations, [screen(expectations, parts)], read)


def screen(expectations: list[Expectation], parts: Iterable[pa.Table]) -> list[int]:
    """Return the places of the expectations that these parts have met, as far as parts can."""
    checks = [_build(written) for written in expectations]  # so that a faulty one is named
    standing = [(_build_bundle(strict), places) for strict, places in bundles(expectations)]
    unmet = [place for place, written in enumerate(expectations) if needs_one_part(written)]
    met: list[int] = []
    for part in parts:
        standing = [entry for entry in standing if can_speak(part, expectations[entry[1][0]])]
        asked = [*standing, *((checks[place], [place]) for place in unmet)]
        batch = _batch(part)
        holds = _holds([check for check, _ in asked], batch)
        met += compress(unmet, holds[len(standing) :])
        unmet = [place for place in unmet if place not in met]
        apart = [
            (checks[place], [place])
            for (_, places), held in zip(standing, holds, strict=False)
            if not held and len(places) > 1
            for place in places
        ]
        standing = [
            *compress(standing, holds),
            *compress(apart, _holds([check for check, _ in apart], batch)),
        ]
    _batch(pa.table({}))  # or the last part would stay in memory
    return sorted([*met, *(place for _, places in standing for place in places)])


def judge(
    expectations: list[Expectation],
    screened: list[list[int]],
    read: Callable[[list[str] | None], pa.Table],
) -> list[Finding]:
    """What screening has not settled is run on whole columns, so the verdict is the table's."""
    by_columns, proven = defaultdict(list), settled(expectations, screened)
    for place, expectation in enumerate(expectations):
        if place not in proven:
            conditional = "row_condition" in expectation["kwargs"]
            by_columns[() if conditional else tuple(columns_of(expectation))].append(expectation)
    return [
        _finding(expectation, result)
        for columns, asked in by_columns.items()
        for expectation, result in zip(
            asked,
            _run([*map(_build, asked)], _batch(read([*columns] or None)), "BASIC"),
            strict=True,
        )
        if not result.success
    ]


def _batch(rows: pa.Table) -> Any:
    frame = rows.to_pandas(date_as_object=False, split_blocks=True, use_threads=False)
    return _batches().get_batch({"dataframe": frame})


def _holds(checks: list[Any], batch: Any) -> list[bool]:
    results = iter(_run([*filter(None, checks)], batch, "BOOLEAN_ONLY"))
    return [check is not None and bool(next(results).success) for check in checks]


def _run(checks: list[Any], batch: Any, detail: str) -> list[Any]:
    """A result for each check, in order."""
    if not checks:
        return []
    suite = gx.ExpectationSuite("customers")
    for place, check in enumerate(checks):
        check.meta = {"place": place}
    suite.expectations = checks
    with warnings.catch_warnings(action="ignore"):
        outcome: Any = batch.validate(
            suite, result_format={"result_format": detail, "partial_unexpected_count": 0}
        )
    return sorted(outcome.results, key=lambda result: result.expectation_config.meta["place"])


@cache
def _batches() -> Any:
    base = gx.data_context.types.base
    configuration = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
    )
    context = gx.get_context(configuration, mode="ephemeral")
    asset = context.data_sources.add_pandas("snapshot").add_dataframe_asset("customers")
    return asset.add_batch_definition_whole_dataframe("rows")


def _build_bundle(strict: Expectation) -> Any:
    """None where its members' limits leave no room between them."""
    try:
        return _build(strict)
    except UsageError:
        return None


def _build(written: Expectation) -> Any:
    try:
        configuration = gx.expectations.expectation_configuration.ExpectationConfiguration(
            **written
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
