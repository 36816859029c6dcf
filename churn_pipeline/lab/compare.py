"""Running recipes on the same splits, and writing up the result."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import joblib
import numpy as np
from joblib.externals.loky.process_executor import TerminatedWorkerError
from pydantic import TypeAdapter

from churn_pipeline.domain.errors import ChurnError, UsageError, find_name, safe_message
from churn_pipeline.domain.recipes import BUILT_IN, GROUPS, Recipe
from churn_pipeline.domain.schema import Kind
from churn_pipeline.lab.comparison import Comparison
from churn_pipeline.lab.comparison_page import comparison_page
from churn_pipeline.lab.comparison_workbook import write_comparison_workbook
from churn_pipeline.lab.contest_rows import ContestRows
from churn_pipeline.lab.ranking import rank
from churn_pipeline.lab.trials import Partition, Question, Trial, run_trial, why_skipped
from churn_pipeline.modeling.examples import folds, group_classes, set_aside
from churn_pipeline.modeling.metrics import TARGET_RECALL
from churn_pipeline.modeling.preprocessing import MOST_ONE_HOT_CATEGORIES
from churn_pipeline.modeling.task import Sample, Task

log = logging.getLogger(__name__)

USUAL_RECIPES = ("default", "weighted", "logistic", "tree", "random_forest", "catboost")
FEWEST_OF_A_CLASS = 10
COMPARISON = TypeAdapter(Comparison)


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    folds: int = 5
    test_share: float | None = None
    validation_share: float | None = None
    repeats: int = 1
    plain_splits: bool = False
    target_recall: float = TARGET_RECALL
    cut_at_target: bool = False
    rank_by: str = "roc_auc"
    run_slow: bool = False
    seed: int = 0
    jobs: int | None = None

    def __post_init__(self) -> None:
        if self.validation_share and not self.test_share:
            raise UsageError("--validation-share needs --test-share too.")
        if (self.validation_share or 0) + (self.test_share or 0) > 0.7:
            raise UsageError("Those shares leave too few rows to train on. Keep their sum to 0.7.")


def choose_recipes(written: tuple[str, ...], own: dict[str, Recipe]) -> dict[str, Recipe]:
    known = BUILT_IN | own
    groups = GROUPS | {"all": [*known]}
    asked = [name.strip() for names in written for name in names.split(",") if name.strip()]
    found = [find_name(name, [*known, *groups], "recipe") for name in asked]
    return {
        name: known[name]
        for choice in found or [*USUAL_RECIPES, *own]
        for name in groups.get(choice, [choice])
    }


def compare(rows: ContestRows, recipes: dict[str, Recipe], options: CompareOptions) -> Comparison:
    if options.cut_at_target and len(rows.classes) > 2:
        raise UsageError("--cut-at-target needs two classes. Name one with --positive.")
    sample = rows.sample
    if options.plain_splits:
        sample = replace(sample, groups=np.arange(len(sample.classes)))
    _require_enough(rows, sample, options)
    partitions, method = _partitions(sample, options)
    notes = [*rows.notes, *_twin_notes(rows.sample, options)]
    for note in notes:
        log.info("Note: %s", note)
    question = Question(
        sample=sample,
        classes=rows.classes,
        target_recall=options.target_recall,
        cut_at_target=options.cut_at_target,
    )
    categories = [name for name, kind in rows.kinds.items() if kind == Kind.CATEGORY]
    codes = sum(
        min(len(sample.rows[name].unique()), MOST_ONE_HOT_CATEGORIES) - 1 for name in categories
    )
    size = len(partitions[0].train), len(rows.kinds) + codes
    reasons = {n: why_skipped(r, *size, run_slow=options.run_slow) for n, r in recipes.items()}
    skipped = {name: why for name, why in reasons.items() if why}
    tasks = {
        name: Task(
            kinds=rows.kinds,
            as_of=rows.as_of,
            recipe=recipe,
            seed=options.seed,
            is_redundant=rows.is_redundant,
        )
        for name, recipe in recipes.items()
        if name not in skipped
    }
    trials, failed = _run_trials(question, partitions, tasks, options.jobs)
    for name, why in (skipped | failed).items():
        log.info("Skipped: %s (%s)", name, why)
    if not trials:
        raise ChurnError("None of these recipes could be run. Choose others with --recipe.")
    log.debug("Working out the intervals")
    return Comparison(
        subject=rows.name,
        is_of_workspace=rows.is_of_workspace,
        label=rows.label,
        classes=rows.classes,
        rows=len(sample.classes),
        method=method,
        notes=notes,
        rank_by=options.rank_by,
        target_recall=options.target_recall,
        entries=rank(question, partitions, trials, recipes, options.rank_by),
        skipped=skipped | failed,
    )


def save(comparison: Comparison, folder: Path) -> None:
    log.debug("Drawing the page")
    (folder / "compare.json").write_bytes(COMPARISON.dump_json(comparison))
    write_comparison_workbook(comparison, folder / "compare.xlsx")
    (folder / "compare.html").write_text(comparison_page(comparison), "utf-8")


def _require_enough(rows: ContestRows, sample: Sample, options: CompareOptions) -> None:
    needed = max(FEWEST_OF_A_CLASS, 0 if options.test_share else options.folds)
    counts = np.bincount(sample.classes, minlength=len(rows.classes))
    if counts.min() < needed:
        raise UsageError(
            f'Only {counts.min()} rows have {rows.label} "{rows.classes[counts.argmin()]}", and '
            f"each class needs {needed}. Add rows, merge the class into another, or use --positive."
        )
    _, strata = group_classes(sample.classes, sample.groups)
    if np.bincount(strata, minlength=len(rows.classes)).min() < needed:
        raise UsageError(
            f"With identical rows and each customer's rows kept together, the table has only "
            f"{len(strata):,} groups, too few of some class to split. If such rows are different "
            "people who merely look alike, add --plain-splits."
        )


def _partitions(sample: Sample, options: CompareOptions) -> tuple[list[Partition], str]:
    found = []
    for seed in range(options.seed, options.seed + options.repeats):
        if options.test_share is None:
            splits = folds(sample.classes, sample.groups, options.folds, seed)
            found += [Partition(train=seen, validation=unseen) for seen, unseen in splits]
            method = f"{options.folds} stratified folds"
            continue
        seen, unseen = set_aside(sample.classes, sample.groups, options.test_share, seed)
        method = f"a stratified test set of {len(unseen) / len(sample.classes):.0%}"
        if options.validation_share is None:
            found.append(Partition(train=seen, validation=unseen))
            continue
        share = options.validation_share / (1 - options.test_share)
        train, validation = set_aside(sample.classes[seen], sample.groups[seen], share, seed)
        found.append(Partition(train=seen[train], validation=seen[validation], test=unseen))
        share = len(validation) / len(sample.classes)
        method = f"a validation set of {share:.0%}, which ranks, and {method}"
    return found, method + (f", drawn {options.repeats} times" if options.repeats > 1 else "")


def _twin_notes(grouped: Sample, options: CompareOptions) -> list[str]:
    count = len(grouped.groups)
    if (distinct := len(np.unique(grouped.groups))) == count:
        return []
    plain = _partitions(replace(grouped, groups=np.arange(count)), options)[0][0]
    exposed = np.isin(grouped.groups[plain.validation], grouped.groups[plain.train]).mean()
    found = f"The {count:,} rows fall into {distinct:,} groups of identical rows or of one customer"
    if options.plain_splits:
        return [
            f"{found}. Plain splits were asked for, so {exposed:.1%} of the judged rows had a "
            "twin among the training rows, which rewards learning by heart."
        ]
    return [
        f"{found}, which were kept together. On plain splits, {exposed:.1%} of the judged rows "
        "would have had a twin among the training rows."
    ]


def _attempt(question: Question, partition: Partition, task: Task) -> Trial | str:
    try:
        return run_trial(question, partition, task)
    except Exception as error:  # one recipe's trouble must not cost the others' results
        if type(error).__name__ == "InvalidParameterError":  # it quotes the option, and no row
            return str(error)
        return safe_message(error).partition(" Its text is withheld")[0]


def _run_trials(
    question: Question, partitions: list[Partition], tasks: dict[str, Task], jobs: int | None
) -> tuple[dict[str, list[Trial]], dict[str, str]]:
    # Networks first: they take longest, and the short fits then fill the gaps.
    names = sorted(tasks, key=lambda name: not tasks[name].recipe.is_network)
    work = [(name, place) for name in names for place in range(len(partitions))]
    log.debug("Fitting: 0 of %d", len(work))
    workers = max(min(jobs or min(joblib.cpu_count(), 8), len(work)), 1)
    results = joblib.Parallel(workers, return_as="generator", batch_size=1)(
        joblib.delayed(_attempt)(
            question, partitions[place], replace(tasks[name], seed=tasks[name].seed + place)
        )
        for name, place in work
    )
    trials, failed = defaultdict(list), {}
    try:
        for done, ((name, _), result) in enumerate(zip(work, results, strict=True), start=1):
            log.debug("Fitting: %d of %d (%s)", done, len(work), name)
            if isinstance(result, str):
                failed[name] = result
            else:
                trials[name].append(result)
    except TerminatedWorkerError:
        why = "a worker died, probably for lack of memory; try --jobs 1"
        failed = {name: why for name in names if len(trials[name]) < len(partitions)} | failed
    return {name: tried for name, tried in trials.items() if name not in failed}, failed
