"""The `churn` command. Commands import what they need as they run, so that --help is instant."""

from typing import Annotated

import typer

from churn_pipeline.cli import console, lab, operate, recovery, retention, setup

app = typer.Typer(
    name="churn",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    epilog="Exit status: 0 done; 1 failed or blocked, and the last list stands; 2 wrong usage.",
)
app.add_typer(setup.commands)
app.add_typer(operate.commands)
app.add_typer(recovery.commands)
app.add_typer(retention.commands)
app.add_typer(lab.commands)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(version("churn-pipeline"))
        raise typer.Exit


@app.callback()
def main(
    invocation: typer.Context,
    debug: Annotated[
        bool, typer.Option("--debug", help="Show tracebacks, which may quote customer data.")
    ] = False,
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """From a customer table to an at-risk list that a CRM can read."""
    console.options.debug = debug
    console.options.today = invocation.obj
