"""Teaching the explainer."""

import warnings
from dataclasses import replace

import numpy as np
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

from churn_pipeline.modeling.encoding import Matrix
from churn_pipeline.modeling.explainer import Explainer
from churn_pipeline.modeling.inference import ServedModel
from churn_pipeline.modeling.shapley import log_odds, sampled_contributions

MOST_LESSONS, _MOST_LESSON_CELLS = 40_000, 400_000_000
_KNOTS, _BACKGROUND_ROWS = 64, 256
_SCALE = 5  # interactions are small, and the regression learns numbers near 1 best


def fit_explainer(model: ServedModel, customers: Matrix, seed: int) -> Explainer:
    """`customers` are current ones: the average customer is theirs."""
    random, width = np.random.default_rng(seed), customers.shape[1]
    background = random.permutation(customers)[:_BACKGROUND_ROWS]
    curves = [
        part for place in range(width) for part in _curve(model, customers, background, place)
    ]
    explainer = Explainer(model.encoder, curves, [])

    # Mostly those who might be listed, with a few values swapped so that it cannot learn by heart.
    affordable = min(_MOST_LESSON_CELLS // (2 * width**2), 6 * len(customers))
    count = int(np.clip(affordable, 2000, MOST_LESSONS))
    chances = (model.probabilities(customers).argsort().argsort() + 1.0) ** 3
    rows = customers[random.choice(len(customers), count, p=chances / chances.sum())]
    donors, others = (customers[random.integers(0, len(customers), count)] for _ in range(2))
    rows = np.where(random.random(rows.shape) < 0.1, donors, rows)
    alone = explainer.effects_alone(rows)
    # Most of a draw's noise is the other customer's own effects, which are known and average zero.
    draws = sampled_contributions(model, rows, others, random) + explainer.effects_alone(others)
    regression = MLPRegressor(
        hidden_layer_sizes=(96,), batch_size=256, random_state=seed, alpha=0.01
    )
    inputs, targets = explainer.inputs(rows, alone), (_SCALE * (draws - alone)).squeeze()
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        for rate in (3e-3, 3e-3, 3e-3, 3e-3, 2e-3, 2e-3, 1e-3, 1e-3, 3e-4, 1e-4):
            regression.set_params(learning_rate_init=rate, max_iter=2, warm_start=True)
            regression.fit(inputs, targets)
    layers = [
        a for pair in zip(regression.coefs_, regression.intercepts_, strict=True) for a in pair
    ]
    layers[-2:] = [array / _SCALE for array in layers[-2:]]
    return replace(explainer, layers=[array.astype(np.float32) for array in layers])


def _curve(model: ServedModel, customers: Matrix, background: Matrix, place: int) -> list[Matrix]:
    layout, column = model.encoder.layout, customers[:, place]
    if place < layout.numbers:
        levels = (1 - np.cos(np.linspace(0.03, np.pi - 0.03, _KNOTS))) / 2
        knots = np.unique(np.quantile(column, levels, method="nearest").round(3))
    else:
        knots = np.arange(layout.codes[place - layout.numbers], dtype=np.float32)
    tried = np.tile(background, (len(knots), 1))
    tried[:, place] = np.repeat(knots, len(background))
    effects = log_odds(model, tried).reshape(len(knots), -1).mean(axis=1)
    return [knots, (effects - np.interp(column, knots, effects).mean()).astype(np.float32)]
