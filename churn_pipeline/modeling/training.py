"""Training one network from labelled rows. Importing this module starts TensorFlow."""

import logging
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold, train_test_split

from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.domain.recipes import Recipe
from churn_pipeline.domain.schema import Kind
from churn_pipeline.modeling.backend import silenced, start_tensorflow
from churn_pipeline.modeling.calibration import fit_calibration
from churn_pipeline.modeling.features import Encoder, Layout, Matrix
from churn_pipeline.modeling.imbalance import rebalance
from churn_pipeline.modeling.inference import ENCODER_FILE, KERAS_FILE, ONNX_FILE, ServedModel
from churn_pipeline.modeling.metrics import leavers_in_top
from churn_pipeline.modeling.preprocessing import fit_encoder

start_tensorflow()

import keras  # noqa: E402

from churn_pipeline.modeling import networks  # noqa: E402

log = logging.getLogger(__name__)

STOPPING_SHARE = 0.12
_FEWEST_STEPS_PER_EPOCH = 16
_PREDICT_ROWS = 8192


@dataclass(frozen=True, kw_only=True)
class Task:
    """How to learn, apart from the rows."""

    kinds: dict[str, Kind]
    as_of: date
    recipe: Recipe
    seed: int


@dataclass(frozen=True, kw_only=True)
class TrainedModel:
    encoder: Encoder
    network: keras.Model
    epochs: int
    # Entry n is the score that n% of unseen leavers reach: where a target-recall list is cut.
    recall_cutoffs: list[float]

    def predict(self, rows: pa.Table, as_of: date) -> NDArray[np.float32]:
        return _outputs(self.network, self.encoder.encode(rows, as_of))[:, 0]

    def save(self, folder: Path, sample: pa.Table, as_of: date) -> ServedModel:
        """Write the files of a version, and check on `sample` that the export scores the same."""
        (folder / ENCODER_FILE).write_text(self.encoder.model_dump_json(), "utf-8")
        expected = self.predict(sample, as_of)
        with silenced():
            self.network.save(folder / KERAS_FILE)
            self.network.export(folder / ONNX_FILE, format="onnx", verbose=False)
        served = ServedModel.load(folder)
        gap = np.abs(served.predict(sample, as_of) - expected).max()
        if not gap < 1e-4:
            raise ChurnError(
                f"The ONNX export differs from the Keras model by {gap:.1g}, so it was not kept. "
                "Install the pinned versions of keras, tf2onnx and onnxruntime."
            )
        return served


def train(rows: pa.Table, left: NDArray[np.bool_], task: Task) -> TrainedModel:
    share = max(STOPPING_SHARE, 2 / np.bincount(left).min())
    fitting, stopping = train_test_split(
        np.arange(len(left)), test_size=share, stratify=left, random_state=task.seed
    )
    encoder = fit_encoder(rows, task.kinds, task.as_of)
    matrix = encoder.encode(rows, task.as_of)
    network, epochs = _fit(matrix, left, (fitting, stopping), encoder.layout, task)
    logits = _outputs(network, matrix).mean(axis=1)
    if not np.isfinite(logits).all():
        raise ChurnError("Training diverged. Lower the recipe's learning_rate.")
    served = networks.calibrated(network, *fit_calibration(logits, left, stopping))
    unseen_leavers = _outputs(served, matrix[stopping[left[stopping]]])[:, 0]
    cutoffs = np.quantile(unseen_leavers, np.linspace(1, 0, 101))
    return TrainedModel(
        encoder=encoder, network=served, epochs=epochs, recall_cutoffs=cutoffs.tolist()
    )


def cross_validated_hits(
    rows: pa.Table, left: NDArray[np.bool_], task: Task, share: float
) -> float:
    """How many of the leavers land in the top `share` of a fold that their model did not see."""
    hits = 0.0
    for seen, unseen in StratifiedKFold(4, shuffle=True, random_state=task.seed).split(left, left):
        model = train(rows.take(seen), left[seen], task)
        hits += leavers_in_top(left[unseen], model.predict(rows.take(unseen), task.as_of), share)
    return hits


def _fit(
    matrix: Matrix,
    left: NDArray[np.bool_],
    split: tuple[NDArray[np.intp], NDArray[np.intp]],
    layout: Layout,
    task: Task,
) -> tuple[keras.Model, int]:
    recipe, (fitting, stopping) = task.recipe, split
    keras.backend.clear_session()
    keras.utils.set_random_seed(task.seed)
    inputs, labels, weights = rebalance(
        matrix[fitting], left[fitting], layout, recipe.imbalance, task.seed
    )
    edges = networks.bin_edges(matrix[fitting, : layout.numbers])
    network = networks.tabm(edges, layout.codes, recipe.layers, recipe.members, recipe.dropout)
    rate = np.average(labels, weights=weights)
    head = network.layers[-1]
    head.bias.assign(np.full(head.bias.shape, np.log(rate / (1 - rate))))
    network.compile(
        keras.optimizers.AdamW(recipe.learning_rate, weight_decay=3e-4, use_ema=True),
        networks.member_loss,
        weighted_metrics=[networks.ensemble_loss],
        steps_per_execution=32,
    )

    def report(epoch: int, _: Any) -> None:
        log.debug("Training: epoch %d", epoch + 1)

    # A model fitted to balanced classes is stopped on balanced classes too.
    stop_weights = rebalance(
        matrix[stopping],
        left[stopping],
        layout,
        "none" if recipe.imbalance == "none" else "class_weights",
        task.seed,
    )[2]
    history = network.fit(
        inputs,
        labels.astype(np.float32),
        sample_weight=weights,
        batch_size=min(recipe.batch_size, max(len(inputs) // _FEWEST_STEPS_PER_EPOCH, 8)),
        epochs=recipe.epochs,
        validation_data=(matrix[stopping], left[stopping].astype(np.float32), stop_weights),
        validation_batch_size=_PREDICT_ROWS,
        callbacks=[
            # First, or restoring the best weights would discard their average.
            keras.callbacks.SwapEMAWeights(swap_on_epoch=True),
            keras.callbacks.EarlyStopping(
                "val_ensemble_loss", mode="min", patience=recipe.patience, restore_best_weights=True
            ),
            keras.callbacks.LambdaCallback(on_epoch_end=report),
        ],
        verbose=0,
    )
    return network, len(history.epoch)


def _outputs(network: keras.Model, matrix: Matrix) -> NDArray[np.float32]:
    # Called directly: `predict` would spend longer tracing a graph than computing.
    batches = np.array_split(matrix, len(matrix) // _PREDICT_ROWS + 1)
    return np.concatenate([keras.ops.convert_to_numpy(network(batch)) for batch in batches])
