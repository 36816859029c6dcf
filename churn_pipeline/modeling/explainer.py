"""Shapley values in one pass, from a small model that was taught them at training time.

Sampling them for each listed customer would cost hundreds of passes of the network. Here each
feature's effect on its own is looked up, and a small regression adds what interactions change.
"""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np

from churn_pipeline.connections.folders import Place
from churn_pipeline.modeling.encoding import Encoder, Matrix, one_hot

EXPLAINER_FILE = "explainer.npz"
_FEW_CODES = 9
_BATCH_ROWS = 4096


@dataclass(frozen=True)
class Explainer:
    encoder: Encoder
    # Two arrays for each column of the input: its values, and the effect on the log-odds of each.
    curves: list[Matrix]
    layers: list[Matrix]  # weights and biases in turn

    @classmethod
    def load(cls, folder: Place, encoder: Encoder) -> "Explainer":
        with np.load(BytesIO((folder / EXPLAINER_FILE).read_bytes()), allow_pickle=False) as stored:
            arrays = [stored[f"arr_{place}"] for place in range(len(stored))]
        return cls(encoder, arrays[: 2 * encoder.layout.width], arrays[2 * encoder.layout.width :])

    def save(self, folder: Path) -> None:
        np.savez(folder / EXPLAINER_FILE, *self.curves, *self.layers)

    def effects_alone(self, matrix: Matrix) -> Matrix:
        """A column for each feature."""
        effects = np.zeros((len(matrix), len(self.encoder.features)), np.float32, order="F")
        for feature, places in enumerate(self.encoder.places):
            for place in places:
                curve = self.curves[2 * place : 2 * place + 2]
                effects[:, feature] += np.interp(matrix[:, place], curve[0], curve[1])
        return effects

    def inputs(self, matrix: Matrix, alone: Matrix) -> Matrix:
        plain = one_hot(matrix, self.encoder.layout, _FEW_CODES).clip(-4, 4)
        return np.hstack([2 * alone, alone.sum(axis=1, keepdims=True), plain / 2])

    def contributions(self, matrix: Matrix) -> Matrix:
        """How much each feature raises each row's log-odds above the average customer's."""
        found = self.effects_alone(matrix)
        for start in range(0, len(matrix), _BATCH_ROWS):
            batch = slice(start, start + _BATCH_ROWS)
            hidden = self.inputs(matrix[batch], found[batch])
            for weights, biases in zip(self.layers[:-2:2], self.layers[1:-2:2], strict=True):
                hidden = np.maximum(hidden @ weights + biases, 0)
            found[batch] += hidden @ self.layers[-2] + self.layers[-1]
        return found
