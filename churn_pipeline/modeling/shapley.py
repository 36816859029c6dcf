"""Shapley values of a model's log-odds, by sampling the order in which features are revealed."""

import numpy as np
from numpy.typing import NDArray

from churn_pipeline.modeling.encoding import Matrix
from churn_pipeline.modeling.inference import ServedModel

_CELLS_AT_ONCE = 8_000_000


def log_odds(model: ServedModel, matrix: Matrix) -> NDArray[np.float32]:
    probability = np.clip(model.probabilities(matrix), 1e-7, 1 - 1e-7)
    return np.asarray(np.log(probability / (1 - probability)))


def sampled_contributions(
    model: ServedModel, rows: Matrix, others: Matrix, random: np.random.Generator
) -> Matrix:
    """One draw for each row: from its row of `others` to itself, in one order and its reverse."""
    places = model.encoder.places
    count, found = len(places), []
    owner = np.empty(rows.shape[1], np.intp)
    for feature, own in enumerate(places):
        owner[own] = feature
    at_once = max(_CELLS_AT_ONCE // ((count + 1) * rows.shape[1]), 1)
    for start in range(0, len(rows), at_once):
        row, other = (matrix[start : start + at_once, None] for matrix in (rows, others))
        turns = random.random((len(row), count)).argsort(axis=1)
        revealed = turns[:, None, owner] < np.arange(count + 1)[:, None]
        forth, back = (
            log_odds(model, np.where(revealed, a, b).reshape(-1, rows.shape[1])).reshape(
                len(row), -1
            )
            for a, b in ((row, other), (other, row))
        )
        found.append(np.take_along_axis(np.diff(forth - back) / 2, turns, axis=1))
    return np.concatenate(found)


def converged_contributions(model: ServedModel, row: Matrix, background: Matrix) -> Matrix:
    """Of one row, against every row of `background`."""
    rows = np.broadcast_to(row, background.shape)
    return np.asarray(
        sampled_contributions(model, rows, background, np.random.default_rng(0)).mean(0)
    )
