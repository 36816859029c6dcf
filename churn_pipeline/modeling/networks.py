"""The Keras layers. They use `keras.ops` alone and import nothing of this package,
so they run on any backend, and on a machine that has only Keras and NumPy."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

EMBEDDING_WIDTH = 4
BINS = 32

serializable = keras.saving.register_keras_serializable("churn_pipeline")


def bin_edges(numbers: np.ndarray) -> list[list[float]]:
    """Quantile edges of each column of scaled numbers."""
    levels = np.linspace(0, 1, BINS + 1)
    return [np.unique(np.quantile(column, levels)).tolist() for column in numbers.T]


@serializable
class Embed(keras.layers.Layer):  # type: ignore[misc]
    """Each number through a line plus a piecewise-linear curve, each code through a table.

    The curves start flat, so the network begins as a plain one and bends only where it must.
    """

    def __init__(self, edges: list[list[float]], codes: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.edges, self.codes = edges, list(codes)
        bins = max([len(column) - 1 for column in edges] + [1])
        self._starts = np.zeros((len(edges), bins), "float32")
        self._slopes = np.zeros((len(edges), bins), "float32")
        for place, column in enumerate(edges):
            self._starts[place, : len(column) - 1] = column[:-1]
            self._slopes[place, : len(column) - 1] = 1 / np.maximum(np.diff(column), 1e-6)
        self._offsets = np.cumsum([0, *self.codes[:-1]]).astype("int32")

    def build(self, input_shape: Any) -> None:
        if self.edges:
            shape = (len(self.edges), EMBEDDING_WIDTH)
            self.line = self.add_weight(shape, keras.initializers.RandomUniform(-0.5, 0.5))
            self.shift = self.add_weight(shape, keras.initializers.RandomUniform(-0.5, 0.5))
            self.curve = self.add_weight((*self._starts.shape, EMBEDDING_WIDTH), "zeros")
        if self.codes:
            # Unseen codes keep their starting value, so in a long table it must be near zero.
            spread = np.repeat([0.5 if n <= 16 else 0.02 for n in self.codes], self.codes)
            self.table = self.add_weight(
                (sum(self.codes), EMBEDDING_WIDTH), keras.initializers.RandomNormal(stddev=1)
            )
            self.table.assign(self.table * spread[:, None].astype("float32"))

    def call(self, inputs: Any) -> Any:
        count, pieces = len(self.edges), []
        if self.edges:
            numbers = ops.expand_dims(inputs[:, :count], -1)
            passed = ops.clip((numbers - self._starts) * self._slopes, 0, 1)
            curves = ops.einsum("nfb,fbw->nfw", passed, self.curve)
            pieces.append(numbers * self.line + self.shift + curves)
        if self.codes:
            codes = ops.cast(inputs[:, count:], "int32") + self._offsets
            pieces.append(ops.take(self.table, codes, axis=0))
        width = (count + len(self.codes)) * EMBEDDING_WIDTH
        return ops.reshape(ops.concatenate(pieces, axis=1), (-1, width))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "edges": self.edges, "codes": self.codes}


@serializable
class Members(keras.layers.Layer):  # type: ignore[misc]
    """Gives each member its own view of the input: (rows, width) to (rows, members, width)."""

    def __init__(self, members: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.members = members

    def build(self, input_shape: Any) -> None:
        shape = (self.members, input_shape[-1])
        self.scale = self.add_weight(shape, keras.initializers.RandomNormal(stddev=1))

    def call(self, inputs: Any) -> Any:
        return ops.expand_dims(inputs, 1) * self.scale

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "members": self.members}


@serializable
class Calibrate(keras.layers.Layer):  # type: ignore[misc]
    """The members' logits into one calibrated probability."""

    def __init__(self, slope: float, intercept: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.slope, self.intercept = slope, intercept

    def call(self, logits: Any) -> Any:
        return ops.sigmoid(ops.mean(logits, axis=1, keepdims=True) * self.slope + self.intercept)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "slope": self.slope, "intercept": self.intercept}


def tabm(
    edges: list[list[float]],
    codes: Sequence[int],
    layers: Sequence[int],
    members: int,
    dropout: float,
) -> keras.Model:
    """TabM in its "mini" form (Gorishniy et al., ICLR 2025): one logit for each member."""
    inputs = keras.Input((len(edges) + len(codes),), name="features")
    hidden = Members(members)(Embed(edges, codes)(inputs))
    for units in layers:
        hidden = keras.layers.Dropout(dropout)(keras.layers.Dense(units, "relu")(hidden))
    heads = keras.layers.EinsumDense("nmh,mh->nm", (members,), bias_axes="m")
    return keras.Model(inputs, heads(hidden))


def member_loss(labels: Any, logits: Any) -> Any:
    """Each member is trained on its own error, which keeps the members different."""
    labels = ops.reshape(ops.cast(labels, logits.dtype), (-1, 1))
    return ops.mean(ops.softplus(logits) - labels * logits, axis=1)


def ensemble_loss(labels: Any, logits: Any) -> Any:
    return member_loss(labels, ops.mean(logits, axis=1, keepdims=True))


def calibrated(network: keras.Model, slope: float, intercept: float) -> keras.Model:
    return keras.Model(
        network.input, Calibrate(slope, intercept, name="probability")(network.output)
    )
