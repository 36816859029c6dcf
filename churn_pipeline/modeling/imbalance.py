"""Class weights, SMOTE and under-sampling. They see the rows that are fitted, and no others."""

from dataclasses import replace

import numpy as np

from churn_pipeline.modeling.examples import Examples


def rebalance(examples: Examples, strategy: str, seed: int) -> Examples:
    if strategy == "smote":
        return _smote(examples, seed)
    if strategy == "undersample":
        from imblearn.under_sampling import RandomUnderSampler

        sampler = RandomUnderSampler(random_state=seed)
        sampler.fit_resample(examples.matrix[:, :1], examples.classes)
        return examples.take(sampler.sample_indices_)
    if strategy == "class_weights":
        totals = np.bincount(examples.classes, examples.weights)
        weights = examples.weights * totals.mean() / totals[examples.classes]
        return replace(examples, weights=weights.astype(np.float32))
    return examples


def _smote(examples: Examples, seed: int) -> Examples:
    from imblearn.over_sampling import SMOTE, SMOTEN, SMOTENC

    layout, fewest = examples.layout, np.bincount(examples.classes).min()
    options = {"random_state": seed, "k_neighbors": min(5, fewest - 1)}
    if layout.numbers and layout.codes:
        sampler = SMOTENC(list(range(layout.numbers, layout.width)), **options)
    else:
        sampler = (SMOTE if layout.numbers else SMOTEN)(**options)
    matrix, classes = sampler.fit_resample(examples.matrix, examples.classes)
    invented = (0, len(classes) - len(examples))  # these follow the real rows
    return Examples(
        matrix.astype(np.float32),
        layout,
        classes,
        np.pad(examples.groups, invented, constant_values=-1),
        np.pad(examples.weights, invented, constant_values=1),
    )
