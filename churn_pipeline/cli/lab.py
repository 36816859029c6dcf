"""Commands that explore a table and compare models."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from churn_pipeline.cli.console import reported, say
from churn_pipeline.cli.display import show_comparison, show_table
from churn_pipeline.cli.file_options import Dates, Decimal, Encoding, Sheet, file_options
from churn_pipeline.cli.operate import open_here, workspace
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.lab.comparison import Figure

if TYPE_CHECKING:
    from churn_pipeline.domain.recipes import Recipe
    from churn_pipeline.lab.study_table import StudyTable
    from churn_pipeline.sources.files import FileOptions

commands = typer.Typer()

File = Annotated[Path | None, typer.Argument(help="Without one, this workspace's source.")]
Label = Annotated[str | None, typer.Option(help="The file's column that marks who has left.")]
Positive = Annotated[str | None, typer.Option(help="The label value for 'has left'.")]
Id = Annotated[str | None, typer.Option("--id", help="The column that identifies a customer.")]
Ignore = Annotated[list[str] | None, typer.Option(help="Leave a column out; repeats.")]
Out = Annotated[Path, typer.Option("--out", help="The folder for the results.")]


def _study(
    file: File, options: "FileOptions", label: Label, positive: Positive, id: Id, ignore: Ignore
) -> "StudyTable | None":
    from churn_pipeline.lab.study_table import FileStudy, study_file

    if file is None:
        if label or positive or id or ignore:
            raise UsageError("Those options describe a file. Name one, or edit churn.toml.")
        return None
    return study_file(
        FileStudy(
            file=file,
            options=options,
            label=label,
            positive=positive,
            id=id,
            ignore=(*(ignore or ()),),
        )
    )


def _own_recipes() -> "dict[str, Recipe]":
    from churn_pipeline.workflows.workspace import read_recipes

    return read_recipes(Path())


@commands.command()
def profile(
    file: File = None,
    label: Label = None,
    positive: Positive = None,
    id_column: Id = None,
    ignore: Ignore = None,
    out: Out = Path("reports"),
    encoding: Encoding = "utf-8-sig",
    sheet: Sheet = None,
    decimal: Decimal = None,
    dates: Dates = None,
) -> None:
    """Describe a table on one HTML page."""
    with reported():
        from churn_pipeline.lab.profiling import write_profile
        from churn_pipeline.workflows.studies import rows_to_profile

        options, rows = file_options(encoding, sheet, decimal, dates), None
        table = _study(file, options, label, positive, id_column, ignore)
        if table is None:
            with open_here() as opened:
                table, rows = rows_to_profile(opened)
        write_profile(table, out / "profile.html", rows)


@commands.command()
def compare(
    file: File = None,
    label: Label = None,
    positive: Positive = None,
    id_column: Id = None,
    ignore: Ignore = None,
    recipe: Annotated[
        list[str] | None, typer.Option(help="Names or groups from `churn recipes`, with commas.")
    ] = None,
    trust: Annotated[
        list[str] | None, typer.Option(help="Keep a column that would be left out.")
    ] = None,
    folds: Annotated[int, typer.Option(min=2, max=50)] = 5,
    test_share: Annotated[
        float | None, typer.Option(min=0.05, max=0.5, help="One split, in place of folds.")
    ] = None,
    validation_share: Annotated[
        float | None, typer.Option(min=0.05, max=0.5, help="Rank on these; report the test rows.")
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, max=100, help="Draw the splits again.")] = 1,
    plain_splits: Annotated[
        bool, typer.Option("--plain-splits", help="Let identical rows straddle a split.")
    ] = False,
    rank_by: Annotated[Figure, typer.Option(metavar="FIGURE", help="Or f1, recall…")] = "roc_auc",
    target_recall: Annotated[float, typer.Option(min=0.01, max=1)] = 0.75,
    cut_at_target: Annotated[
        bool, typer.Option("--cut-at-target", help="Decide at the target recall, not at even odds.")
    ] = False,
    run_slow: Annotated[bool, typer.Option("--run-slow", help="Skip no recipe as slow.")] = False,
    seed: Annotated[int, typer.Option(min=0, max=2**30)] = 0,
    jobs: Annotated[int | None, typer.Option(min=1, help="Fits at once; one a core.")] = None,
    out: Out = Path("reports"),
    encoding: Encoding = "utf-8-sig",
    sheet: Sheet = None,
    decimal: Decimal = None,
    dates: Dates = None,
) -> None:
    """Run recipes on the same splits, and rank them."""
    with reported():
        from churn_pipeline.lab import compare as contest
        from churn_pipeline.lab import contest_rows
        from churn_pipeline.workflows.studies import rows_to_compare

        options = contest.CompareOptions(
            folds=folds,
            test_share=test_share,
            validation_share=validation_share,
            repeats=repeats,
            plain_splits=plain_splits,
            target_recall=target_recall,
            cut_at_target=cut_at_target,
            rank_by=rank_by,
            run_slow=run_slow,
            seed=seed,
            jobs=jobs,
        )
        recipes = contest.choose_recipes(tuple(recipe or ()), _own_recipes())
        reading = file_options(encoding, sheet, decimal, dates)
        if table := _study(file, reading, label, positive, id_column, ignore):
            rows = contest_rows.of_file(table, trust or ())
        else:
            with open_here() as opened:
                rows = rows_to_compare(opened)
        out.mkdir(parents=True, exist_ok=True)  # now, so that a bad folder costs no fitting
        comparison = contest.compare(rows, recipes, options)
        contest.save(comparison, out)
    show_comparison(comparison)
    say("Wrote", f"{out / 'compare.html'}, with .xlsx and .json beside it")
    if file is None:
        say("Next", "`churn adopt` makes the best network the pipeline's recipe")


@commands.command()
def recipes() -> None:
    """List the recipes that can be compared."""
    with reported():
        from churn_pipeline.domain.recipes import BUILT_IN, GROUPS

        known = BUILT_IN | _own_recipes()
    settings = {n: r.model_dump(mode="json", exclude_unset=True) for n, r in known.items()}
    show_table(
        ["Recipe", "Settings"],
        ((name, ", ".join(f"{k} = {v}" for k, v in s.items())) for name, s in settings.items()),
    )
    say("Groups", ", ".join(GROUPS))


@commands.command()
def adopt(
    recipe: Annotated[str | None, typer.Argument(help="Else the best network compared.")] = None,
    out: Annotated[Path, typer.Option("--out", help="As given to compare.")] = Path("reports"),
) -> None:
    """Make a recipe the pipeline's. Its model must still pass the gate."""
    with reported():
        from churn_pipeline.workflows import adopt as adoption

        adoption.adopt(Path(), recipe, out / "compare.json")


@commands.command()
def backtest(
    start: Annotated[
        datetime | None,
        typer.Option(
            "--from", formats=["%Y-%m-%d"], help="Else the last 12 dates that can be judged."
        ),
    ] = None,
    end: Annotated[datetime | None, typer.Option("--to", formats=["%Y-%m-%d"])] = None,
    out: Out = Path("reports"),
) -> None:
    """Replay the pipeline month by month, with only what was known then."""
    with workspace() as opened:
        from churn_pipeline.workflows import backtest as replay

        out.mkdir(parents=True, exist_ok=True)
        found = replay.backtest(
            opened, start.date() if start else None, end.date() if end else None
        )
        replay.save(found, out)
    recalls, aucs = found.means("recall"), found.means("roc_auc")
    if aucs:
        rows = ((name, f"{recalls[name]:.3f}", f"{auc:.3f}") for name, auc in aucs.items())
        show_table(["", "Mean recall", "Mean ROC AUC"], rows)
    say("Wrote", f"{out / 'backtest.html'}, with .json beside it")
