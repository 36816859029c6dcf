"""Training one network from labelled rows. Importing this module starts TensorFlow."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import expit

from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.modeling.backend import silenced, start_tensorflow
from churn_pipeline.modeling.calibration import fit_intercept, fit_slope
from churn_pipeline.modeling.encoding import Encoder, Matrix
from churn_pipeline.modeling.examples import Places
from churn_pipeline.modeling.inference import ENCODER_FILE, KERAS_FILE, ONNX_FILE, ServedModel
from churn_pipeline.modeling.task import Sample, Task

start_tensorflow()

import keras  # noqa: E402

from churn_pipeline.modeling import networks  # noqa: E402
from churn_pipeline.modeling.distillation import distil  # noqa: E402
from churn_pipeline.modeling.fitting import Fit, fit_to_labels, outputs  # noqa: E402


@dataclass(frozen=True, kw_only=True)
class TrainedModel:
    encoder: Encoder
    network: keras.Model
    fit: Fit
    # Entry n is the score that n% of unseen leavers reach: where a target-recall list is cut.
    recall_cutoffs: list[float]
    even_odds: float  # the score at which the network, as it was fitted, says "leaves"

    @property
    def epochs(self) -> int:
        return len(self.fit.curves["train_log_loss"])

    def predict(self, rows: pa.Table, as_of: date) -> NDArray[np.float32]:
        return outputs(self.network, self.encoder.encode(rows, as_of))[:, 0]

    def save(self, folder: Path, sample: pa.Table, as_of: date) -> ServedModel:
        return export(self.network, self.encoder, folder, self.encoder.encode(sample, as_of))


def export(network: keras.Model, encoder: Encoder, folder: Path, sample: Matrix) -> ServedModel:
    """Write the files of a version, and check on `sample` that the export scores the same."""
    (folder / ENCODER_FILE).write_text(encoder.model_dump_json(), "utf-8")
    expected = outputs(network, sample)[:, 0]
    with silenced():
        network.save(folder / KERAS_FILE)
        network.export(folder / ONNX_FILE, format="onnx", verbose=False)
    served = ServedModel.load(folder)
    gap = np.abs(served.probabilities(sample) - expected).max()
    if not gap < 1e-4:
        raise ChurnError(
            f"The ONNX export differs from the Keras model by {gap:.1g}, so it was not kept. "
            "Install the pinned versions of keras, tf2onnx and onnxruntime."
        )
    return served


def of_log_odds() -> keras.Model:
    """Return the network for an encoder whose one feature is the log-odds already."""
    inputs = keras.Input((1,), name="features")
    line = keras.layers.Dense(1, kernel_initializer="ones", name="head")
    return networks.calibrated(keras.Model(inputs, line(inputs)), 1.0, 0.0)


def shifted(file: Path, shift: float) -> keras.Model:
    """Return a stored network, with `shift` added to its log-odds."""
    network = keras.saving.load_model(file, compile=False)
    last = network.get_layer("probability")
    return networks.calibrated(
        keras.Model(network.input, last.input), last.slope, last.intercept + shift
    )


def train(
    sample: Sample, task: Task, recent: Places | None = None, shift: float = 0
) -> TrainedModel:
    """The mean score is set to the churn rate of the `recent` rows, or of all, and then shifted."""
    encoder, examples = task.encode(sample)
    learn = distil if task.recipe.model == "distilled" else fit_to_labels
    fit = learn(examples, task.recipe, task.seed)
    unseen = examples.take(fit.unseen)
    slope = fit_slope(fit.unseen_logits, unseen)
    level = examples if recent is None else examples.take(recent)
    intercept = shift + fit_intercept(
        slope * outputs(fit.network, level.matrix).mean(axis=1), level
    )
    is_leaver = unseen.classes == 1
    cutoffs = np.quantile(
        expit(slope * fit.unseen_logits[is_leaver] + intercept),
        np.linspace(1, 0, 101),
        weights=unseen.weights[is_leaver],
        method="inverted_cdf",
    )
    return TrainedModel(
        encoder=encoder,
        network=networks.calibrated(fit.network, slope, intercept),
        fit=fit,
        recall_cutoffs=cutoffs.tolist(),
        even_odds=0.5 if task.recipe.imbalance == "none" else float(expit(intercept)),
    )
