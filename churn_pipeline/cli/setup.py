"""Commands that set a workspace up."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from churn_pipeline.cli import console
from churn_pipeline.cli.console import Yes, confirm, out, reported
from churn_pipeline.cli.display import show_list
from churn_pipeline.cli.file_options import Dates, Decimal, Encoding, Sheet, file_options

commands = typer.Typer()

Url = Annotated[
    str,
    typer.Option(
        "--db",
        envvar="CHURN_DATABASE_URL",
        help="SQLAlchemy URL, such as sqlite:///bank.db or postgresql://user@host/name.",
    ),
]


def _of_logs(help_text: str) -> Any:
    return typer.Option(help=help_text, rich_help_panel="Events and subscriptions")


@commands.command()
def demo(
    folder: Annotated[Path, typer.Option(help="Where the demo's workspace goes.")] = Path(
        "churn-demo"
    ),
    events: Annotated[
        bool, typer.Option("--events", help="A shop's orders, in place of a bank.")
    ] = False,
) -> None:
    """Simulate a bank in SQLite, run everything, and show the top of the list."""
    with reported():
        from churn_pipeline.workflows.demo import run_demo, run_shop_demo

        top = (run_shop_demo if events else run_demo)(folder)
    show_list(top)
    database = "shop.db" if events else "bank.db"
    out.print(f"The whole list is churn_at_risk in {folder / database}.", soft_wrap=True)
    out.print(f"The report is {folder / 'reports/report.html'}.", soft_wrap=True)
    out.print(
        f"Next: cd {folder}, then churn status, churn impact or churn backtest.", soft_wrap=True
    )


@commands.command()
def load(
    file: Annotated[Path, typer.Argument(help="CSV, TSV, xlsx or Parquet.")],
    db: Url,
    table: Annotated[str, typer.Option(help="The table to create.")],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite it if it exists.")] = False,
    encoding: Encoding = "utf-8-sig",
    sheet: Sheet = None,
    decimal: Decimal = None,
    dates: Dates = None,
) -> None:
    """Load a file into a table."""
    with reported():
        from churn_pipeline.workflows.load import load_file

        options = file_options(encoding, sheet, decimal, dates)
        load_file(file, db, table, replace=replace, options=options)


@commands.command()
def init(
    db: Url,
    id_column: Annotated[str, typer.Option("--id", help="The column that identifies a customer.")],
    label: Annotated[str | None, typer.Option(help="The column that marks who has left.")] = None,
    table: Annotated[str | None, typer.Option(help="A table or view, or schema.table.")] = None,
    query: Annotated[str | None, typer.Option(help="A SELECT, in place of --table.")] = None,
    positive: Annotated[str | None, typer.Option(help="The label value for 'has left'.")] = None,
    snapshot_date: Annotated[
        str | None, typer.Option(help="Of dated history: each row's date.")
    ] = None,
    left_on: Annotated[str | None, typer.Option(help="The column of leaving dates.")] = None,
    left_table: Annotated[
        str | None, typer.Option(help="A second table that holds --left-on.")
    ] = None,
    last_active: Annotated[
        str | None, typer.Option(help="The column with the date of the last activity.")
    ] = None,
    inactive_days: Annotated[
        int | None, typer.Option(min=1, help="So many days without activity are churn.")
    ] = None,
    leavers_deleted: Annotated[
        bool, typer.Option("--leavers-deleted", help="Leavers vanish from the table.")
    ] = False,
    events: Annotated[
        list[str] | None, _of_logs("A table whose rows are activity; repeats.")
    ] = None,
    signals: Annotated[
        list[str] | None, _of_logs("One that only informs, as tickets do; repeats.")
    ] = None,
    time: Annotated[list[str] | None, _of_logs("The column of times; repeats.")] = None,
    amount: Annotated[list[str] | None, _of_logs("The column of money; repeats.")] = None,
    event_id: Annotated[
        list[str] | None, _of_logs("The customer's column there, if not --id; repeats.")
    ] = None,
    negatives: Annotated[
        Literal["refunds", "activity"] | None,
        _of_logs("What negative amounts are, if there are many."),
    ] = None,
    fixed: Annotated[
        list[str] | None, _of_logs("A column of --table that never changes; repeats.")
    ] = None,
    started_on: Annotated[str | None, _of_logs("Of subscriptions, which end on --left-on.")] = None,
    grace_days: Annotated[
        int | None, _of_logs("A longer gap between subscriptions is churn; else 30.")
    ] = None,
    horizon: Annotated[
        str | None, typer.Option(help="Churn is leaving within this period: 6m or 90d.")
    ] = None,
    ignore: Annotated[list[str] | None, typer.Option(help="Leave a column out; repeats.")] = None,
    list_size: Annotated[
        str | None, typer.Option(help="500, 10% or 'recall 75%'; else 20%.")
    ] = None,
    value: Annotated[str | None, typer.Option(help="The column with a customer's worth.")] = None,
    control: Annotated[
        str | None, typer.Option(help="A share to leave uncontacted, such as 10%.")
    ] = None,
    prefix: Annotated[
        str | None, typer.Option(help="Of the tables that the pipeline creates; else churn_.")
    ] = None,
    timezone: Annotated[str | None, typer.Option(help="In which a day begins; else UTC.")] = None,
    decimal: Decimal = None,
    dates: Dates = None,
    force: Annotated[
        bool, typer.Option("--force", help="Survey the table again, and keep your settings.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Read a table or a log, and write churn.toml and expectations/ in this folder."""
    with reported():
        from churn_pipeline.domain.settings import Spelling
        from churn_pipeline.workflows.initialise import survey_source, write_workspace
        from churn_pipeline.workflows.log_options import LogOptions
        from churn_pipeline.workflows.survey import InitOptions

        options = InitOptions(
            url=db,
            table=table,
            query=query,
            id=id_column,
            label=label,
            positive=positive,
            snapshot_date=snapshot_date,
            left_on=left_on,
            left_table=left_table,
            last_active=last_active,
            inactive_days=inactive_days,
            leavers_deleted=leavers_deleted,
            horizon=horizon,
            ignore=tuple(ignore or ()),
            list_size=list_size,
            value=value,
            control=control,
            prefix=prefix,
            timezone=timezone,
            spelling=Spelling(decimal=decimal, dates=dates),
            force=force,
            log=LogOptions(
                events=tuple(events or ()),
                signals=tuple(signals or ()),
                times=tuple(time or ()),
                amounts=tuple(amount or ()),
                ids=tuple(event_id or ()),
                negatives=negatives,
                fixed=tuple(fixed or ()),
                started_on=started_on,
                grace_days=grace_days,
            ),
        )
        draft = survey_source(Path(), options, console.options.today)
    if draft.effects:
        confirm(draft.effects, "Write them again?", yes=yes)
    with reported():
        write_workspace(Path(), draft)


@commands.command()
def simulate(
    db: Annotated[str, typer.Option(help="SQLAlchemy URL.")],
    table: Annotated[str, typer.Option(help="Left alone if it exists.")] = "customers",
    customers: Annotated[int, typer.Option(min=100)] = 10_000,
) -> None:
    """Put a simulated bank, with one row for each customer, in a database."""
    with reported():
        from churn_pipeline.workflows.demo import load_simulated_bank

        load_simulated_bank(db, table, customers)
