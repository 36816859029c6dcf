"""What validation found, and the checks that need no look at the values."""

from churn_pipeline.checks.suite import Expectation
from churn_pipeline.domain.finding import GONE, RENAMED, Finding

ROW_COUNT, LEAVER_COUNT, UNUSUAL = "row count", "leaver count", "unusual"
FEWEST_ROWS_SHARE = 0.7
USUAL_ROWS_SHARES = (0.9, 1.5)
FEWEST_LEAVERS_SHARE, USUAL_LEAVERS_SHARE = 0.5, 0.75
SWAPPED_ODDS_RATIO = 6


def columns_of(expectation: Expectation) -> list[str]:
    arguments = expectation["kwargs"]
    named = [arguments[key] for key in ("column", "column_A", "column_B") if key in arguments]
    if expectation["type"].startswith("expect_table_"):
        return []
    return [*named, *arguments.get("column_list", [])]


def with_names(expectation: Expectation, names: dict[str, str]) -> Expectation:
    """Return an expectation with its columns under the names that `names` gives them."""
    arguments = dict(expectation["kwargs"])
    for key in arguments.keys() & {"column", "column_A", "column_B"}:
        arguments[key] = names.get(arguments[key], arguments[key])
    if "column_list" in arguments:
        arguments["column_list"] = [names.get(name, name) for name in arguments["column_list"]]
    return expectation | {"kwargs": arguments}


def rule_of(expectation: Expectation) -> str:
    return str(expectation.get("description") or expectation["type"])


def missing_column(name: str) -> Finding:
    detail = (
        "is gone from the source. Restore it, or remove it from each setting in churn.toml that "
        f"names it. If it was renamed, run `churn accept --rename '{name}=NEW'`"
    )
    return Finding(subject=name, rule=GONE, detail=detail, critical=True)


def renamed_column(old: str, new: str) -> Finding:
    detail = f"seems to have been renamed to {new}"
    return Finding(subject=old, rule=RENAMED, detail=detail, critical=True)


def check_row_count(rows: int, usual: float) -> list[Finding]:
    share = rows / max(usual, 1)
    if rows and USUAL_ROWS_SHARES[0] <= share <= USUAL_ROWS_SHARES[1]:
        return []
    detail = f"{rows:,} rows are {share:.0%} of the usual {usual:,.0f}"
    critical = share < FEWEST_ROWS_SHARE
    return [Finding(subject=ROW_COUNT, rule=UNUSUAL, detail=detail, critical=critical)]


def check_leaver_count(
    leavers: int, rows: int, usual_leavers: float, usual_rows: float
) -> list[Finding]:
    """Leavers whose mark is lost, or swapped with the stayers', would be put on the list."""
    share = (leavers + 1) / (usual_leavers + 1)
    odds_ratio = share * (usual_rows - usual_leavers + 1) / (rows - leavers + 1)
    looks_swapped = leavers > rows / 2 and odds_ratio > SWAPPED_ODDS_RATIO
    if share >= USUAL_LEAVERS_SHARE and not looks_swapped:
        return []
    detail = (
        f"{leavers:,} customers are marked as having left, against the usual {usual_leavers:,.0f}"
    )
    critical = looks_swapped or share < FEWEST_LEAVERS_SHARE
    return [Finding(subject=LEAVER_COUNT, rule=UNUSUAL, detail=detail, critical=critical)]


def unchecked_column(name: str) -> Finding:
    detail = "has no checks in expectations/ (`churn accept` writes them)"
    return Finding(subject=name, rule="unchecked", detail=detail, critical=False)
