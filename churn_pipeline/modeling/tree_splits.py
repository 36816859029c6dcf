"""Bin edges for a network, at the values where boosted trees found that risk jumps."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from churn_pipeline.modeling.encoding import Matrix

_EVEN_EDGES = 7  # so that no stretch of a column goes without


def edges_at_splits(numbers: Matrix, models: Iterable[Any], bins: int) -> list[list[float]]:
    """Return each column's edges: the two values on either side of its most useful splits."""
    gains, found = _gains(models), []
    for place, column in enumerate(numbers.T):
        values = np.unique(column)
        edges = {*np.quantile(column, np.linspace(0, 1, _EVEN_EDGES), method="nearest")}
        # Members split between the same two values at slightly different borders.
        by_value: Counter[int] = Counter()
        for border, gain in gains[place].items():
            by_value[int(values.searchsorted(border, "right"))] += gain
        for above, _ in by_value.most_common():
            if len(edges) < bins:
                edges |= {*values[max(above - 1, 0) : above + 1]}
        found.append(sorted(map(float, edges)))
    return found


def _gains(models: Iterable[Any]) -> dict[int, Counter[float]]:
    """Return, by column and border, how much of the variance of CatBoost's leaves it explains."""
    gains: dict[int, Counter[float]] = defaultdict(Counter)
    for model in models:
        with TemporaryDirectory() as folder:
            model.save_model(str(file := Path(folder, "trees.json")), format="json")
            trees = json.loads(file.read_bytes())["oblivious_trees"]
        for tree in trees:
            for depth, split in enumerate(tree["splits"] or ()):
                # Bit `depth` of a leaf's number says on which side of this split it lies.
                values, rows = (
                    np.reshape(tree[part], (-1, 2, 2**depth)).swapaxes(0, 1)
                    for part in ("leaf_values", "leaf_weights")
                )
                weights = rows.prod(axis=0) / rows.sum(axis=0).clip(1e-9)
                gain = (weights * (values[0] - values[1]) ** 2).sum()
                gains[split["float_feature_index"]][split["border"]] += gain
    return gains
