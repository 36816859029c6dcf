"""One recipe fitted to one split."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import softmax

from churn_pipeline.domain.recipes import Recipe
from churn_pipeline.lab.comparison import TreeNode
from churn_pipeline.lab.tree_rules import describe_tree
from churn_pipeline.modeling.classics import classic_input, fit_classic, is_installed
from churn_pipeline.modeling.examples import Places, folds
from churn_pipeline.modeling.scorecard import Predictions, scorecard
from churn_pipeline.modeling.task import Sample, Task

MOST_SECONDS_PER_FIT = 180
_MEASURED_TRAINING_ROWS = 20_000


@dataclass(frozen=True, kw_only=True)
class Partition:
    train: Places
    validation: Places
    test: Places | None = None


@dataclass(frozen=True, kw_only=True)
class _Fitted:
    predict: Callable[[pa.Table], NDArray[np.floating]]  # a column for each class
    cutoff: float = 0.5  # with two classes, the score from which it says "class 1"
    by_epoch: dict[str, list[float]] = field(default_factory=dict)
    tree: tuple[TreeNode, list[str]] | None = None


@dataclass(frozen=True, kw_only=True)
class Trial:
    validation: Predictions
    train: dict[str, float]
    test: dict[str, float] | None
    seconds: float
    by_epoch: dict[str, list[float]]
    tree: tuple[TreeNode, list[str]] | None


@dataclass(frozen=True, kw_only=True)
class Question:
    """What every trial of a comparison is asked."""

    sample: Sample
    classes: list[str]
    target_recall: float
    cut_at_target: bool  # with a cut-off from the training rows alone


def why_skipped(recipe: Recipe, rows: int, columns: int, *, run_slow: bool) -> str | None:
    if not is_installed(recipe):
        return "it needs this package's `boosting` extra"
    rows *= 2 if recipe.imbalance == "smote" else 1
    # Rough seconds on one core. Only their order of magnitude matters.
    seconds = {
        "svc": rows**2 * (columns + 20) * 8e-9,
        "knn": rows**2 * (columns + 20) * 6e-11,
        "gradient_boosting": rows * columns * 2e-5,
        "random_forest": rows * columns**0.5 * 1e-4,
        "mlp": rows * 8e-4,
        "dense": rows / recipe.batch_size * (recipe.epochs / (3 if recipe.patience else 1)) * 6e-4,
        "tabm": rows * (columns + 20) * 3e-5,
    }.get(recipe.model, 0)
    if recipe.imbalance == "smote":
        seconds += (rows / 8) ** 2 * columns * 1e-9  # its search for neighbours
    if seconds > MOST_SECONDS_PER_FIT and not run_slow:
        return f"one fit would take some {seconds / 60:,.0f} minutes; --run-slow runs it anyway"
    return None


def run_trial(question: Question, partition: Partition, task: Task) -> Trial:
    training = question.sample.take(partition.train)
    if task.recipe.is_network:
        from churn_pipeline.modeling import training as _  # noqa: F401  (not the recipe's time)

    def predictions(places: Places) -> Predictions:
        chances = fitted.predict(question.sample.rows.take(places))
        decisions = chances[:, 1] >= fitted.cutoff if chances.shape[1] == 2 else chances.argmax(1)
        return Predictions(question.sample.classes[places], chances, decisions.astype(np.intp))

    def figures(places: Places) -> dict[str, float]:
        found = scorecard(predictions(places), target_recall=question.target_recall)
        return {name: float(figure) for name, figure in found.items()}

    with warnings.catch_warnings(action="ignore"):  # such as not having converged
        started = time.perf_counter()
        fitted = (_network if task.recipe.is_network else _classic)(training, task, question)
        seconds = time.perf_counter() - started
        shuffled = np.random.default_rng(0).permutation(partition.train)
        return Trial(
            validation=predictions(partition.validation),
            train=figures(shuffled[:_MEASURED_TRAINING_ROWS]),
            test=None if partition.test is None else figures(partition.test),
            seconds=seconds,
            by_epoch=fitted.by_epoch,
            tree=fitted.tree,
        )


def _network(training: Sample, task: Task, question: Question) -> _Fitted:
    from churn_pipeline.modeling.fitting import fit_to_labels, outputs
    from churn_pipeline.modeling.training import train

    if len(question.classes) == 2:
        model = train(training, task)

        def of_two(rows: pa.Table) -> NDArray[np.floating]:
            chance = model.predict(rows, task.as_of).astype(float)
            return np.column_stack([1 - chance, chance])

        cutoff = np.interp(question.target_recall, np.linspace(0, 1, 101), model.recall_cutoffs)
        chosen = float(cutoff) if question.cut_at_target else model.even_odds
        return _Fitted(predict=of_two, cutoff=chosen, by_epoch=model.fit.curves)

    if task.recipe.model == "dense":
        encoder, examples = task.encode(training)
        fit = fit_to_labels(examples, task.recipe, task.seed)
        return _Fitted(
            predict=lambda rows: softmax(outputs(fit.network, encoder.encode(rows, task.as_of)), 1),
            by_epoch=fit.curves,
        )

    # The other networks know two classes, so each class is set against the rest.
    models = [
        train(replace(training, classes=(training.classes == which).astype(np.intp)), task)
        for which in range(len(question.classes))
    ]

    def of_many(rows: pa.Table) -> NDArray[np.floating]:
        chances = np.column_stack([model.predict(rows, task.as_of) for model in models]) + 1e-9
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    return _Fitted(predict=of_many, by_epoch=models[0].fit.curves)


def _classic(training: Sample, task: Task, question: Question) -> _Fitted:
    encoder, examples = task.encode(training)
    model, cutoff = fit_classic(examples, task.recipe, task.seed), 0.5
    if question.cut_at_target:
        of_leavers = []
        for seen, unseen in folds(examples.classes, examples.groups, 3, task.seed):
            leavers = classic_input(
                examples.matrix[unseen[examples.classes[unseen] == 1]], encoder.layout, task.recipe
            )
            partial = fit_classic(examples.take(seen), task.recipe, task.seed)
            of_leavers.append(partial.predict_proba(leavers)[:, 1])
        cutoff = float(np.quantile(np.concatenate(of_leavers), 1 - question.target_recall))

    def predict(rows: pa.Table) -> NDArray[np.floating]:
        chances = model.predict_proba(
            classic_input(encoder.encode(rows, task.as_of), encoder.layout, task.recipe)
        )
        return np.asarray(np.nan_to_num(chances, nan=1 / len(question.classes)))

    is_tree = task.recipe.model == "tree"
    tree = describe_tree(model, encoder, question.classes) if is_tree else None
    return _Fitted(predict=predict, cutoff=cutoff, tree=tree)
