"""Class weights and SMOTE. They see the rows that are fitted, and no others."""

import numpy as np
from numpy.typing import NDArray

from churn_pipeline.modeling.features import Layout, Matrix


def rebalance(
    matrix: Matrix, left: NDArray[np.bool_], layout: Layout, strategy: str, seed: int
) -> tuple[Matrix, NDArray[np.bool_], NDArray[np.float32]]:
    """The rows to fit, their labels and their weights."""
    counts = np.bincount(left)
    if strategy == "smote":
        from imblearn.over_sampling import SMOTE, SMOTEN, SMOTENC

        options = {"random_state": seed, "k_neighbors": min(5, counts.min() - 1)}
        if layout.numbers and layout.codes:
            sampler = SMOTENC(list(range(layout.numbers, layout.width)), **options)
        else:
            sampler = (SMOTE if layout.numbers else SMOTEN)(**options)
        matrix, left = sampler.fit_resample(matrix, left)
    by_class = counts.mean() / counts if strategy == "class_weights" else np.ones(2)
    return matrix.astype(np.float32), left, by_class[left.astype(int)].astype(np.float32)
