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
from churn_pipeline.modeling.examples import folds
from churn_pipeline.modeling.features import Encoder
from churn_pipeline.modeling.inference import ENCODER_FILE, KERAS_FILE, ONNX_FILE, ServedModel
from churn_pipeline.modeling.metrics import leavers_in_top
from churn_pipeline.modeling.task import Sample, Task

start_tensorflow()

import keras  # noqa: E402

from churn_pipeline.modeling import networks  # noqa: E402
from churn_pipeline.modeling.distillation import distil  # noqa: E402
from churn_pipeline.modeling.fitting import fit_to_labels, outputs  # noqa: E402


@dataclass(frozen=True, kw_only=True)
class TrainedModel:
    encoder: Encoder
    network: keras.Model
    curves: dict[str, list[float]]
    # Entry n is the score that n% of unseen leavers reach: where a target-recall list is cut.
    recall_cutoffs: list[float]
    even_odds: float  # the score at which the network, as it was fitted, says "leaves"

    @property
    def epochs(self) -> int:
        return len(self.curves["train_log_loss"])

    def predict(self, rows: pa.Table, as_of: date) -> NDArray[np.float32]:
        return outputs(self.network, self.encoder.encode(rows, as_of))[:, 0]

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


def train(sample: Sample, task: Task) -> TrainedModel:
    encoder, examples = task.encode(sample)
    learn = distil if task.recipe.model == "distilled" else fit_to_labels
    fit = learn(examples, task.recipe, task.seed)
    unseen = examples.take(fit.unseen)
    slope = fit_slope(fit.unseen_logits, unseen)
    intercept = fit_intercept(slope * outputs(fit.network, examples.matrix).mean(axis=1), examples)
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
        curves=fit.curves,
        recall_cutoffs=cutoffs.tolist(),
        even_odds=0.5 if task.recipe.imbalance == "none" else float(expit(intercept)),
    )


def cross_validated_hits(sample: Sample, task: Task, share: float) -> float:
    """How many of the leavers land in the top `share` of a fold that their model did not see."""
    hits = 0.0
    for seen, unseen in folds(sample.classes, sample.groups, 4, task.seed):
        scores = train(sample.take(seen), task).predict(sample.rows.take(unseen), task.as_of)
        hits += leavers_in_top(sample.classes[unseen] == 1, scores, share)
    return hits
