"""Tables for the terminal."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Table
from rich.text import Text

from churn_pipeline.cli.console import out, say
from churn_pipeline.domain.schema import SLOTS

if TYPE_CHECKING:
    from churn_pipeline.delivery.status import Status
    from churn_pipeline.lab.comparison import Comparison
    from churn_pipeline.store.registry import ModelRecord


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    out.print(table)


def show_list(rows: list[dict[str, Any]]) -> None:
    show_table(
        ["Rank", "Customer", "Risk", "Reasons"],
        (
            (
                row["rank"],
                row["customer_id"],
                f"{row['probability']:.0%}",
                "\n".join(filter(None, (row[f"reason_{slot}"] for slot in SLOTS))),
            )
            for row in rows
        ),
    )


def show_models(models: "list[ModelRecord]", pinned: bool) -> None:
    if not models:
        out.print("No model has been trained yet. Run `churn run`.")
        return
    show_table(
        ["Version", "Status", "Data of", "Trigger", "Verdict"],
        (
            (
                model.model_version,
                model.status + (" (pinned)" if pinned and model.status == "champion" else ""),
                model.as_of,
                model.trigger,
                model.reason,
            )
            for model in models
        ),
    )


def show_status(status: "Status") -> None:
    run, live, champion = status.last_run, status.list_run, status.champion
    say("Last run", f"{run.status}, as of {run.as_of} ({run.run_id})" if run else "none yet")
    if status.retracted:
        say("Retracted", ", ".join(status.retracted))
    if champion and status.champion_is_barred:
        say("Champion", f"none, as {champion.model_version} learned from retracted nights")
    elif champion:
        pin = ", pinned by a rollback" if status.pinned else ""
        say("Champion", f"{champion.model_version}{pin}, {champion.reason}")
    else:
        say("Champion", "none yet")
    if live:
        say(
            "List",
            f"{live.listed:,} of {live.scored:,} customers, as of {live.as_of}, by "
            f"{live.model_version}; {status.list_age_hours:.1f} hours old"
            + (" (stale)" if status.list_is_stale else ""),
        )
    else:
        say("List", "none yet")
    if live and live.expected_recall is not None:
        recall, precision = f"{live.expected_recall:.0%}", f"{live.expected_precision:.0%}"
        say("Expected", f"the list should hold {recall} of the leavers, with precision {precision}")
    elif live:
        say("Expected", "no precision is promised: the list is ranked by days idle")
    if status.realised:
        say("Realised", str(status.realised))
    if status.history_expected_on:
        when = "no sooner than" if status.history_date_is_earliest else "at about"
        say(
            "History",
            f"is being stored, and models will learn from it {when} {status.history_expected_on}",
        )
    elif status.learns_from_history:
        say("History", "models learn from how leavers looked before they left")
    if status.training_requested:
        say("Training", "requested")
    say("Alerts", f"{len(status.open_alerts) or 'none'} open")
    for alert in status.open_alerts:
        say(alert.severity, alert.message, "red" if alert.severity == "critical" else "yellow")


def show_comparison(comparison: "Comparison") -> None:
    by = comparison.rank_by
    others = [name for name in ("accuracy", "recall", "precision") if name != by]
    sides = ["Train", *(["Test"] if comparison.entries[0].test else [])]
    show_table(
        ["Recipe", comparison.headings[by], *sides, *(comparison.headings[n] for n in others), ""],
        (
            (
                entry.recipe,
                f"{found.value:.3f} ±{(found.high - found.low) / 2:.3f}",
                *(f"{side[by]:.3f}" for side in (entry.train, entry.test) if side),
                *(f"{entry.figures[name].value:.3f}" for name in others),
                comparison.standing(entry),
            )
            for entry in comparison.entries
            for found in [entry.figures[by]]
        ),
    )
    say("Method", f"{comparison.rows:,} rows; {comparison.method}")
    say("Best", comparison.verdict)
