"""Commands that run a workspace and look after its models."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from churn_pipeline.cli.console import Yes, confirm, options, out, reported, say
from churn_pipeline.cli.display import show_models, show_status, show_table
from churn_pipeline.domain.errors import UsageError

if TYPE_CHECKING:
    from churn_pipeline.pipeline.workspace import Workspace

commands = typer.Typer()


def open_here(*, is_claiming: bool = False) -> "AbstractContextManager[Workspace]":
    from churn_pipeline.workflows.wiring import open_workspace

    return open_workspace(Path(), today=options.today, is_claiming=is_claiming)


@contextmanager
def workspace() -> "Iterator[Workspace]":
    with reported(), open_here() as opened:
        yield opened


@contextmanager
def as_publisher() -> "Iterator[Workspace]":
    with workspace() as opened:
        opened.publishers.require_us()
        yield opened


@commands.command()
def run(
    as_of: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], help="A past date uses only that day's data."),
    ] = None,
    retrain: Annotated[bool, typer.Option("--retrain", help="Train a challenger now.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and score, but train and publish nothing.")
    ] = False,
) -> None:
    """Extract, validate, retrain if that is due, score and publish."""
    with reported():
        from churn_pipeline.workflows.cycle import run_workspace

        run_workspace(
            Path(),
            as_of=as_of.date() if as_of else None,
            retrain=retrain,
            dry_run=dry_run,
            today=options.today,
        )


@commands.command()
def status(
    as_json: Annotated[bool, typer.Option("--json", help="For scripts.")] = False,
) -> None:
    """Show the last run, the champion, the age of the list and open alerts."""
    with workspace() as opened:
        from pydantic import TypeAdapter

        from churn_pipeline.delivery.status import Status, read_status

        found, may_publish = (
            read_status(opened.models(), opened.today()),
            opened.publishers.admit_us(),
        )
    if as_json:
        typer.echo(TypeAdapter(Status).dump_json(found, indent=2))
    else:
        show_status(found)
        if not may_publish:
            say("Note", "this copy of the workspace can only look, until `churn claim`")


@commands.command()
def check(
    quick: Annotated[bool, typer.Option("--quick", help="Do not read the source's rows.")] = False,
) -> None:
    """Exit non-zero if the next run would fail, or the list is stale."""
    with workspace() as opened:
        from churn_pipeline.workflows.health import check_health

        say(
            "Healthy",
            f"the list is {check_health(opened, quick=quick).list_age_hours:.1f} hours old",
        )


@commands.command()
def accept(
    yes: Yes = False,
    show: Annotated[bool, typer.Option("--show", help="Show it, and change nothing.")] = False,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="A renaming that was not recognised."),
    ] = None,
) -> None:
    """Take changed data, a renamed column or a shorter history as the new normal."""
    with workspace() as opened:
        from churn_pipeline.workflows import accept as acceptance

        plan = acceptance.plan_acceptance(opened, rename or ())
    for finding in plan.findings:
        say("Changed", str(finding))
    if plan.limits:
        show_table(["Check", "Was", "Becomes"], plan.limits)
    for effect in plan.effects:
        say("Effect", effect)
    if show:
        return
    confirm((), "Take this as the new normal?", yes=yes)
    with workspace() as opened:
        acceptance.accept(opened, plan)


@commands.command()
def models() -> None:
    """List the model versions, with each one's verdict."""
    with workspace() as opened:
        found, pinned = opened.store.registry.all(), opened.store.tables.state().pinned
    show_models(found, pinned)


@commands.command()
def promote(
    version: Annotated[str, typer.Argument(help="As `churn models` shows it, such as v2.")],
    force: Annotated[bool, typer.Option("--force", help="Even if the gate refused it.")] = False,
) -> None:
    """Make a version the champion."""
    with as_publisher() as opened:
        from churn_pipeline.pipeline import promote as promotion

        promotion.promote(opened.models(), version, force=force)
    out.print("The list changes at the next `churn run`.")


@commands.command()
def rollback(
    version: Annotated[str | None, typer.Argument(help="Else the one before this one.")] = None,
) -> None:
    """Go back to a former champion, and pin it."""
    with as_publisher() as opened:
        from churn_pipeline.pipeline import promote as promotion

        promotion.rollback(opened.models(), version)
    out.print("The list changes at the next `churn run`.")


@commands.command()
def release() -> None:
    """End a rollback's pin, so that retraining resumes."""
    with as_publisher() as opened:
        from churn_pipeline.pipeline import promote as promotion

        promotion.release(opened.models())


@commands.command()
def airflow(
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 8080,
) -> None:
    """Start a local Airflow with this workspace's DAGs."""
    with reported():
        from churn_pipeline.workflows.workspace import read_settings

        read_settings(Path())
        if find_spec("airflow") is None:
            raise UsageError("Airflow is not installed. Install this package's `airflow` extra.")
    os.execv(
        sys.executable, [sys.executable, "-P", "-m", "churn_pipeline.airflow.local", str(port)]
    )
