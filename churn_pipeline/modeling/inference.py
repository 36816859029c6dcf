"""Scoring with ONNX Runtime, without TensorFlow."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

import numpy as np
import onnxruntime
import pyarrow as pa
from numpy.typing import NDArray

from churn_pipeline.connections.folders import Place
from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.features.events import can_leave
from churn_pipeline.modeling.encoding import Encoder, Matrix

KERAS_FILE = "model.keras"
ONNX_FILE = "model.onnx"
ENCODER_FILE = "features.json"
_BATCH_ROWS = 512  # small enough for a layer's output to stay in the processor's cache


@dataclass(frozen=True)
class ServedModel:
    encoder: Encoder
    session: onnxruntime.InferenceSession

    @classmethod
    def load(cls, folder: Place) -> "ServedModel":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # batches run side by side instead
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(
            (folder / ONNX_FILE).read_bytes(), options, providers=["CPUExecutionProvider"]
        )
        return cls(Encoder.model_validate_json((folder / ENCODER_FILE).read_bytes()), session)

    def predict(self, rows: pa.Table, as_of: date) -> NDArray[np.float32]:
        return self.probabilities(self.encoder.encode(rows, as_of)) * can_leave(rows)

    def probabilities(self, matrix: Matrix) -> NDArray[np.float32]:
        name = self.session.get_inputs()[0].name
        scores, threads = np.empty(len(matrix), np.float32), min(os.cpu_count() or 1, 8)

        def run(start: int) -> None:
            for first in range(start * _BATCH_ROWS, len(matrix), threads * _BATCH_ROWS):
                batch = slice(first, first + _BATCH_ROWS)
                scores[batch] = self.session.run(None, {name: matrix[batch]})[0][:, 0]

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, range(threads)))
        if not np.isfinite(scores).all():
            raise ChurnError("The model gave scores that are not numbers. Run `churn rollback`.")
        return scores
