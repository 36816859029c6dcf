"""Building a recipe's network, and fitting it to the labels. Start TensorFlow first."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.domain.recipes import Recipe
from churn_pipeline.modeling import networks
from churn_pipeline.modeling.encoding import Matrix
from churn_pipeline.modeling.examples import Examples, Places, set_aside
from churn_pipeline.modeling.imbalance import rebalance
from churn_pipeline.modeling.scorecard import Predictions, scorecard

log = logging.getLogger(__name__)

STOPPING_SHARE = 0.12
CURVE_ROWS = 4000
_FEWEST_STEPS_PER_EPOCH = 16
_PREDICT_ROWS = 8192
_OPTIMISERS = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD", "rmsprop": "RMSprop"}


@dataclass(frozen=True, kw_only=True)
class Fit:
    network: keras.Model  # gives logits
    unseen: Places  # examples that have a logit from something that was not fitted to them
    unseen_logits: NDArray[np.floating]
    curves: dict[str, list[float]]  # a figure for each epoch
    # Of a distilled network: its teacher's logits, how far it lags them, and the courses it took.
    teacher: Callable[[Matrix], NDArray[np.floating]] | None = None
    lag: float = 0
    courses: int = 0


def build(
    examples: Examples,
    recipe: Recipe,
    seed: int,
    edges: list[list[float]] | None = None,
    **optimiser: Any,
) -> keras.Model:
    keras.backend.clear_session(free_memory=False)  # a full collection would take a second
    keras.utils.set_random_seed(seed)
    layout, layers = examples.layout, recipe.hidden_layers()
    totals = np.bincount(examples.classes, examples.weights)
    if recipe.model == "dense":
        width = len(totals) if recipe.softmax or len(totals) > 2 else 1
        network = networks.dense_network(layout.numbers, layout.codes, layers, width)
    else:
        width, edges = 1, edges or networks.bin_edges(examples.matrix[:, : layout.numbers])
        network = networks.embedding_network(edges, layout.codes, layers, recipe.members)
    if recipe.output_bias:
        bias = network.get_layer("head").bias
        odds = totals / totals[0] if width > 1 else totals[1] / totals[0]
        bias.assign(np.full(bias.shape, np.log(odds)))
    of_many = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    network.compile(
        getattr(keras.optimizers, _OPTIMISERS[recipe.optimiser])(
            **{"learning_rate": recipe.learning_rate} | optimiser
        ),
        of_many if len(totals) > 2 else networks.member_loss,
        steps_per_execution=32,
    )
    return network


def outputs(network: keras.Model, matrix: Matrix) -> NDArray[np.float32]:
    batches = np.array_split(matrix, len(matrix) // _PREDICT_ROWS + 1)
    found = np.concatenate([network.predict_on_batch(batch) for batch in batches])
    if not np.isfinite(found).all():
        raise ChurnError("Training diverged. Lower the recipe's learning_rate.")
    return found


class Curves(keras.callbacks.Callback):  # type: ignore[misc]
    """Measures each set of examples after each epoch, for early stopping and for the plots."""

    def __init__(self, **measured: Examples) -> None:
        super().__init__()
        self._measured = measured
        self.figures: dict[str, list[float]] = defaultdict(list)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        log.debug("Training: epoch %d", epoch + 1)
        for side, examples in self._measured.items():
            logits = outputs(self.model, examples.matrix)
            if examples.classes.max() < 2:
                logits = np.column_stack([np.zeros(len(logits)), logits.mean(axis=1)])
            made = Predictions(examples.classes, softmax(logits, axis=1), logits.argmax(axis=1))
            for name, figure in scorecard(made, examples.weights.astype(float)).items():
                logs[f"{side}_{name}"] = float(figure)
                self.figures[f"{side}_{name}"].append(float(figure))


def curve_sample(examples: Examples) -> Examples:
    if len(examples) <= CURVE_ROWS:
        return examples
    return examples.take(
        set_aside(examples.classes, examples.groups, CURVE_ROWS / len(examples), 0)[1]
    )


def fit_to_labels(examples: Examples, recipe: Recipe, seed: int) -> Fit:
    seen, unseen = set_aside(examples.classes, examples.groups, STOPPING_SHARE, seed)
    fitted = rebalance(examples.take(seen), recipe.imbalance, seed)
    averages = recipe.model == "tabm"
    network = build(
        examples.take(seen), recipe, seed, None, **{"use_ema": True} if averages else {}
    )
    # The loss of a model fitted to balanced classes is measured on balanced classes too.
    is_balanced = recipe.imbalance != "none" and recipe.stop_on == "log_loss"
    weighting = "class_weights" if is_balanced else "none"
    curves = Curves(
        train=rebalance(curve_sample(examples.take(seen)), weighting, seed),
        validation=rebalance(examples.take(unseen), weighting, seed),
    )
    stopping = keras.callbacks.EarlyStopping(
        f"validation_{recipe.stop_on}",
        mode="min" if recipe.stop_on == "log_loss" else "max",
        patience=recipe.patience,
        restore_best_weights=True,
    )
    network.fit(
        fitted.matrix,
        fitted.classes.astype(np.float32),
        sample_weight=fitted.weights,
        batch_size=min(recipe.batch_size, max(len(fitted) // _FEWEST_STEPS_PER_EPOCH, 8)),
        epochs=recipe.epochs,
        callbacks=[
            # First, or restoring the best weights would discard their average.
            *([keras.callbacks.SwapEMAWeights(swap_on_epoch=True)] if averages else []),
            curves,
            *([stopping] if recipe.patience else []),
        ],
        verbose=0,
    )
    logits = outputs(network, examples.matrix[unseen]).mean(axis=1)
    return Fit(network=network, unseen=unseen, unseen_logits=logits, curves=dict(curves.figures))
