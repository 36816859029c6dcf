"""The ways back: from a bad night, a lost disk or database, and a move."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from churn_pipeline.cli.console import Yes, confirm, options, reported
from churn_pipeline.cli.operate import open_here, workspace

commands = typer.Typer()


@commands.command()
def retract(
    first: Annotated[
        datetime | None, typer.Option("--from", formats=["%Y-%m-%d"], help="The first bad night.")
    ] = None,
    last: Annotated[
        datetime | None, typer.Option("--to", formats=["%Y-%m-%d"], help="The last; else today.")
    ] = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="Put them back; without dates, the latest retraction.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Take bad nights out of the history, with their lists and their models."""
    with workspace() as opened:
        from churn_pipeline.workflows import retract as retraction

        days = [moment.date() if moment else None for moment in (first, last)]
        plan = retraction.plan_retraction(opened, days[0], days[1], undo=undo)
    confirm(plan.effects, "Put them back?" if undo else "Retract them?", yes=yes)
    with workspace() as opened:
        retraction.retract(opened, plan)


@commands.command()
def backup(file: Annotated[Path, typer.Argument(help="The archive to write, a ZIP file.")]) -> None:
    """Write the folder, the tables and the storage into one consistent archive."""
    with workspace() as opened:
        from churn_pipeline.workflows import backup as backing_up

        backing_up.backup(opened, file)


@commands.command()
def restore(
    file: Annotated[Path, typer.Argument(help="An archive of `churn backup`.")],
    db: Annotated[
        str | None, typer.Option(help="Another database, in place of source.url.")
    ] = None,
    prefix: Annotated[str | None, typer.Option(help="Another prefix for the tables.")] = None,
    storage: Annotated[
        str | None, typer.Option(help="Another s3://bucket/path, or 'local' for this folder.")
    ] = None,
    yes: Yes = False,
) -> None:
    """Bring a workspace back from an archive, into this empty folder."""
    with reported():
        from churn_pipeline.workflows import restore as restoring

        plan = restoring.plan_restoration(file, Path(), url=db, prefix=prefix, storage=storage)
    confirm(plan.effects, "Restore it?", yes=yes)
    with reported():
        restoring.restore(plan, options.today)


@commands.command()
def claim(yes: Yes = False) -> None:
    """Let this folder train and publish, as after a move."""
    with reported():
        from churn_pipeline.workflows import claim as claiming

        effects = claiming.effects_of_claim(open_here)
    confirm(effects, "Claim the tables?", yes=yes)
    with reported():
        claiming.claim(open_here)
