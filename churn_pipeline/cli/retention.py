"""Commands for the retention team."""

from math import exp
from pathlib import Path
from typing import Annotated

import typer

from churn_pipeline.cli.console import Yes, confirm, out, say
from churn_pipeline.cli.display import show_table
from churn_pipeline.cli.operate import workspace
from churn_pipeline.domain.intervals import Estimate

commands = typer.Typer()

Customer = Annotated[str, typer.Argument(metavar="ID", help="As the source has it.")]


@commands.command()
def explain(customer: Customer) -> None:
    """Show a customer's scores, what drives them, and why they are on the list or not."""
    with workspace() as opened:
        from churn_pipeline.workflows import explain as explanation

        found = explanation.explain(opened, customer)
    out.print(found.standing + ".", style="bold")
    for reason in found.reasons:
        say("Reason", reason)
    rows = ((day, f"{risk:.1%}", model, place) for day, risk, model, place in found.scores)
    show_table(["Date", "Risk", "Model", "On the list"], rows)
    if found.contributions:
        show_table(
            ["Against the average customer", "Log-odds", "Odds"],
            ((text, f"{size:+.2f}", f"×{exp(size):.2f}") for text, size in found.contributions),
        )


@commands.command()
def export(
    file: Annotated[Path, typer.Argument(help="Ending in .csv or .xlsx.")],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite another file.")] = False,
) -> None:
    """Write the list as CSV or Excel."""
    with workspace() as opened:
        from churn_pipeline.workflows import export as exporting

        exporting.export(opened.store, opened.folder, file, replace=replace)


@commands.command()
def report() -> None:
    """Write the report: one page for people who never open a terminal."""
    with workspace() as opened:
        from churn_pipeline.pipeline import running
        from churn_pipeline.workflows import outlook

        if opened.archive.latest():
            outlook.impact(opened)
        say(
            "Wrote",
            str(running.report(opened)),
        )


@commands.command()
def impact(as_json: Annotated[bool, typer.Option("--json", help="For scripts.")] = False) -> None:
    """Compare churn among listed customers with that in the control group."""
    with workspace() as opened:
        from churn_pipeline.campaign.impact import IMPACT
        from churn_pipeline.workflows import outlook

        found = outlook.impact(opened)
    if as_json:
        typer.echo(IMPACT.dump_json(found, indent=2))
        return
    out.print(found.verdict)
    if found.overall:
        effects = {"All": found.overall} | {
            f"{column}: {name}": effect
            for column, of_column in (found.by_segment or {}).items()
            for name, effect in of_column.items()
        }
        show_table(
            ["", "Listed who left", "Controls who left", "Customers saved", "Value saved"],
            (
                (
                    name,
                    f"{e.listed_rate.value:.1%} of {e.listed:,}",
                    f"{e.control_rate.value:.1%} of {e.controls:,}",
                    _whole(e.customers_saved),
                    _whole(e.value_saved),
                )
                for name, e in effects.items()
            ),
        )
    if found.waiting:
        say("Waiting", f"{found.waiting:,} customers have not reached their horizon yet")


def _whole(found: Estimate | None) -> str:
    return f"{found.value:,.0f} ({found.low:,.0f} to {found.high:,.0f})" if found else ""


@commands.command()
def profit(
    contact_cost: Annotated[float | None, typer.Option(min=0, help="In the value's unit.")] = None,
    save_rate: Annotated[
        float | None,
        typer.Option(min=0.001, max=1, help="The share of leavers that a contact saves."),
    ] = None,
) -> None:
    """Show expected profit against the list's size, and the best size."""
    with workspace() as opened:
        from churn_pipeline.workflows import outlook

        found, live = (
            outlook.profit(opened.archive, contact_cost, save_rate),
            opened.store.runs.live(),
        )
    points = [*zip(found.sizes, found.profits, strict=True)]
    show_table(["Size", "Expected profit"], ((f"{n:,}", f"{p:,.0f}") for n, p in points[10::10]))
    say("Today", f"{found.size_today:,} customers, for {found.profit_today:,.0f}")
    say("Best", f"{found.best_size:,} customers, for {found.best_profit:,.0f}")
    if live and not live.horizon:
        say("Note", "these amounts are relative, as the scores are for no stated period")


@commands.command()
def forget(
    customers: Annotated[
        list[str] | None, typer.Argument(metavar="ID...", help="As the source has it.")
    ] = None,
    unknown: Annotated[
        bool, typer.Option("--unknown", help="Even an id that was never seen.")
    ] = False,
    no_more: Annotated[
        bool,
        typer.Option("--no-more", help="After a lost key: the other ids cannot be given again."),
    ] = False,
    yes: Yes = False,
) -> None:
    """Remove customers from all that the pipeline keeps, and from later runs."""
    with workspace() as opened:
        from churn_pipeline.workflows import forget as erasure

        plan = erasure.plan_erasure(opened, customers or (), unknown=unknown, no_more=no_more)
    confirm(plan.effects, "Forget for good?", yes=yes)
    with workspace() as opened:
        erasure.forget(opened, plan)
