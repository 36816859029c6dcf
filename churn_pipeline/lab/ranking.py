"""Trials into a ranked table, with intervals and a paired test of each difference."""

from collections import defaultdict

import numpy as np
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from churn_pipeline.domain.recipes import Recipe
from churn_pipeline.lab.comparison import ClassReport, Entry
from churn_pipeline.lab.curves import score_curves
from churn_pipeline.lab.trials import Partition, Question, Trial
from churn_pipeline.modeling.metrics import Counts, with_interval
from churn_pipeline.modeling.scorecard import Predictions, scorecard

_RESAMPLES = 200
_CELLS_AT_ONCE = 4_000_000


def rank(
    question: Question,
    partitions: list[Partition],
    trials: dict[str, list[Trial]],
    recipes: dict[str, Recipe],
    by: str,
) -> list[Entry]:
    resampled = _resample(question, partitions, trials)
    sign = -1 if by == "log_loss" else 1
    merit = {name: sign * _over_splits(figures[by]) for name, figures in resampled.items()}
    order = sorted(merit, key=lambda name: -merit[name][0])
    entries = []
    for name in order:
        tried, made = trials[name], _pooled(trials[name])
        tree, rules = tried[0].tree or (None, [])
        tests = [trial.test for trial in tried if trial.test]
        entries.append(
            Entry(
                recipe=name,
                settings=recipes[name].model_dump(mode="json", exclude_unset=True),
                is_network=recipes[name].is_network,
                figures={f: with_interval(_over_splits(r)) for f, r in resampled[name].items()},
                spread={
                    f: float(r[:, 0].std(ddof=1)) if len(r) > 1 else None
                    for f, r in resampled[name].items()
                },
                train=_means([trial.train for trial in tried]),
                test=_means(tests) if tests else None,
                seconds=float(np.mean([trial.seconds for trial in tried])),
                behind_best=with_interval(merit[order[0]] - merit[name]),
                by_epoch=tried[0].by_epoch,
                # With more than two classes, each row counts once for each class.
                curves=score_curves(
                    np.concatenate([made.classes == which for which in made.judged_classes]),
                    made.probabilities[:, made.judged_classes].T.ravel(),
                ),
                confusion=confusion_matrix(made.classes, made.decisions).tolist(),
                by_class=_by_class(made, question.classes),
                tree=tree,
                rules=rules,
            )
        )
    return entries


def _resample(
    question: Question, partitions: list[Partition], trials: dict[str, list[Trial]]
) -> dict[str, dict[str, Counts]]:
    """For each recipe and figure: a row for each split, holding the figure and then its resamples.

    Groups are resampled whole, and alike for every recipe and split, so differences are paired.
    """
    groups, random = question.sample.groups, np.random.default_rng(0)
    pieces: dict[str, dict[str, list[Counts]]] = defaultdict(lambda: defaultdict(list))
    at_once = max(_CELLS_AT_ONCE // len(groups), 1)
    for start in range(0, _RESAMPLES + 1, at_once):
        draws = random.poisson(1, (min(at_once, _RESAMPLES + 1 - start), groups.max() + 1))
        if start == 0:
            draws[0] = 1
        weights = [
            draws[:, groups[p.validation]] * question.sample.weights[p.validation].astype(float)
            for p in partitions
        ]
        for name, tried in trials.items():
            cards = [
                scorecard(trial.validation, of_split, question.target_recall)
                for trial, of_split in zip(tried, weights, strict=True)
            ]
            for figure in cards[0]:
                pieces[name][figure].append(np.array([card[figure] for card in cards]))
    return {
        name: {figure: np.hstack(parts) for figure, parts in figures.items()}
        for name, figures in pieces.items()
    }


def _over_splits(figures: Counts) -> Counts:
    """A resample that leaves a split without leavers has no figure there."""
    return np.asarray(np.ma.masked_invalid(figures).mean(axis=0).filled(np.nan))


def _means(figures: list[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([of_split[name] for of_split in figures])) for name in figures[0]}


def _pooled(trials: list[Trial]) -> Predictions:
    made = [trial.validation for trial in trials]
    return Predictions(
        np.concatenate([m.classes for m in made]),
        np.concatenate([m.probabilities for m in made]),
        np.concatenate([m.decisions for m in made]),
    )


def _by_class(made: Predictions, names: list[str]) -> list[ClassReport]:
    found = precision_recall_fscore_support(made.classes, made.decisions, zero_division=0)
    return [
        ClassReport(name=name, rows=int(n), precision=float(p), recall=float(r), f1=float(f1))
        for name, p, r, f1, n in zip(names, *found, strict=True)
    ]
