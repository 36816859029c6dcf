"""The default recipe's teacher: bagged boosted trees and, on small tables, an additive model."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from catboost import CatBoostClassifier, Pool
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import SplineTransformer

from churn_pipeline.modeling.encoding import Layout, Matrix, one_hot
from churn_pipeline.modeling.examples import Examples, Places, folds
from churn_pipeline.modeling.imbalance import rebalance

log = logging.getLogger(__name__)

Logits = NDArray[np.floating]
Predictor = Callable[[Matrix], Logits]

FOLDS, FOLDS_OF_LARGE_TABLES, LARGE_TABLE_ROWS = 10, 5, 50_000
PLENTY_OF_LEAVERS = 20_000  # from here on, averaging several fits gains next to nothing
SMALL_TABLE_ROWS = 20_000
_SMOOTHING_ROWS = 30
_FEW_CODES = 9
# Trees would otherwise learn a customer by heart from their many rows.
_WARY_TREES = {"depth": 4, "border_count": 32, "rsm": 0.3, "l2_leaf_reg": 100}


@dataclass(frozen=True, kw_only=True)
class Teacher:
    logits: Predictor
    trees: list[Any]  # CatBoost's models
    unseen: Places
    unseen_logits: Logits  # each from the members that were not fitted to that example


def fit_teacher(examples: Examples, imbalance: str, seed: int) -> Teacher:
    rarer = np.bincount(examples.classes).min()
    is_large = len(examples) > LARGE_TABLE_ROWS or examples.is_redundant
    count = FOLDS_OF_LARGE_TABLES if is_large else FOLDS
    splits = folds(examples.classes, examples.groups, count, seed)
    rates, rated = _churn_rates(examples, splits)
    if examples.is_redundant:  # it is customers who tell, however many rows each has
        rarer = min(rarer, len(np.unique(examples.groups[examples.classes == 1])))
    splits = splits[: 1 if rarer > PLENTY_OF_LEAVERS else None]
    models: list[Any] = []
    lines: list[Logits] = []
    expand = _spline_basis(examples)  # which the members share, so that their mean is one of them
    for seen, unseen in splits:
        log.debug("Training: the teacher, part %d of %d", len(models) + 1, len(splits))
        fitted = rebalance(rated.take(seen), imbalance, seed)
        stopping = rebalance(rated.take(unseen), imbalance.replace("smote", "class_weights"), seed)
        models.append(_boosted_trees(fitted, stopping, rarer, seed))
        if examples.is_redundant:
            seen = np.random.default_rng(len(lines)).permutation(seen)[: 2 * SMALL_TABLE_ROWS]
        if len(examples) <= SMALL_TABLE_ROWS or examples.is_redundant:
            lines.append(_fit_line(expand, rebalance(examples.take(seen), imbalance, seed)))
    trees: list[Predictor] = [partial(_raw_scores, model) for model in models]
    additive: list[Predictor] = [partial(_along, expand, line) for line in lines]

    def crossed(members: list[Predictor], matrix: Matrix) -> Logits:
        pairs = zip(members, splits, strict=True)
        return np.concatenate([member(matrix[unseen]) for member, (_, unseen) in pairs])

    opinions = [crossed(trees, rated.matrix)]
    opinions += [crossed(additive, examples.matrix)] if additive else []
    unseen = np.concatenate([places for _, places in splits])
    trust = _trust(np.column_stack(opinions), examples.take(unseen))

    def logits(matrix: Matrix) -> Logits:
        with_rates = Pool(rates(matrix))
        said = trust[0] * np.mean([member(with_rates) for member in trees], axis=0)
        if additive:
            said += trust[1] * _along(expand, np.mean(lines, axis=0), matrix)
        return np.asarray(said)

    return Teacher(
        logits=logits,
        trees=[m for m in models if m is not None],
        unseen=unseen,
        unseen_logits=trust @ opinions,
    )


def _churn_rates(
    examples: Examples, splits: list[tuple[Places, Places]]
) -> tuple[Callable[[Matrix], Matrix], Examples]:
    """Trees need categories in order, so each code becomes its smoothed churn rate."""
    layout = examples.layout

    def learn(source: Examples) -> Callable[[Matrix], Matrix]:
        tables = {}
        for place, size in enumerate(layout.codes, start=layout.numbers):
            codes = source.matrix[:, place].astype(np.intp)
            leavers = np.bincount(codes, source.classes * source.weights, size)
            rows = np.bincount(codes, source.weights, size)
            tables[place] = (leavers + _SMOOTHING_ROWS * source.rate) / (rows + _SMOOTHING_ROWS)

        def rates(matrix: Matrix) -> Matrix:
            matrix = np.array(matrix, order="F")
            for place, table in tables.items():
                matrix[:, place] = table[matrix[:, place].astype(np.intp)]
            return matrix

        return rates

    rates = learn(examples)
    matrix = rates(examples.matrix)
    # Among many small categories a row's own label would show through, so others' rates stand in.
    if many := [p for p, n in enumerate(layout.codes, start=layout.numbers) if n > _FEW_CODES]:
        for seen, unseen in splits:
            crossed = learn(examples.take(seen))(examples.matrix[unseen])
            matrix[unseen[:, None], many] = crossed[:, many]
    return rates, replace(examples, matrix=matrix, layout=Layout(layout.width, ()))


def _boosted_trees(fitted: Examples, stopping: Examples, rarer: int, seed: int) -> Any:
    """Return a CatBoost model, or None if no column varies."""

    def pool(examples: Examples) -> Any:
        return Pool(examples.matrix, examples.classes, weight=examples.weights)

    if not np.ptp(fitted.matrix, axis=0).any():
        return None
    shape = {"depth": 4 if rarer < 3000 else 5 if rarer < 6000 else 6, "border_count": 128}
    return CatBoostClassifier(
        iterations=2000,
        learning_rate=float(np.clip(0.06 * np.sqrt(rarer / 10_000), 0.04, 0.25))
        * (1 + fitted.is_redundant),
        **(_WARY_TREES if fitted.is_redundant else shape),
        early_stopping_rounds=60,
        random_seed=seed,
        verbose=0,
        allow_writing_files=False,
    ).fit(pool(fitted), eval_set=pool(stopping))


def _raw_scores(model: Any, rows: Any) -> Logits:
    if model is None:
        return np.zeros(rows.shape[0])
    return np.asarray(model.predict(rows, prediction_type="RawFormulaVal"))


def additive_model(fitted: Examples) -> Predictor:
    """Fit a logistic regression with bends. It is steadier than trees on few rows."""
    expand = _spline_basis(fitted)
    return partial(_along, expand, _fit_line(expand, fitted))


def _spline_basis(examples: Examples) -> Callable[[Matrix], Matrix]:
    layout, splines = examples.layout, SplineTransformer(n_knots=6, degree=1)
    varying = np.flatnonzero(np.ptp(examples.matrix[:, : layout.numbers], axis=0))
    if len(varying):
        splines.fit(examples.matrix[:, varying])

    def expand(matrix: Matrix) -> Matrix:
        bends = [splines.transform(matrix[:, varying])] if len(varying) else []
        return np.hstack([one_hot(matrix, layout, most_codes=60), *bends])

    return expand


def _fit_line(expand: Callable[[Matrix], Matrix], fitted: Examples) -> Logits:
    """Return the coefficients, and then the intercept."""
    model = LogisticRegression(C=0.01 if fitted.is_redundant else 0.1, max_iter=300)
    model.fit(expand(fitted.matrix), fitted.classes, fitted.weights)
    return np.append(model.coef_, model.intercept_)


def _along(expand: Callable[[Matrix], Matrix], line: Logits, matrix: Matrix) -> Logits:
    return np.asarray(expand(matrix) @ line[:-1] + line[-1])


def _trust(opinions: Logits, unseen: Examples) -> Logits:
    """Shares that add up to 1, by how well each kind of model did on rows that it had not seen."""
    if opinions.shape[1] == 1:
        return np.ones(1)

    def cost(line: Logits) -> tuple[float, Logits]:
        said = opinions @ line[1:] + line[0]
        errors = unseen.weights * (expit(said) - unseen.classes)
        loss = unseen.weights @ (np.logaddexp(0, said) - unseen.classes * said)
        away = line[1:] - [0.7, 0.3]
        return loss + 10 * away @ away, np.append(errors.sum(), errors @ opinions + 20 * away)

    bounds = [(None, None), (0.01, 2), (0, 2)]
    shares = minimize(cost, [0, 0.7, 0.3], jac=True, bounds=bounds).x[1:]
    return np.asarray(shares / shares.sum())
