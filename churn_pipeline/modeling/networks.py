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
    """Quantile edges of each column of scaled numbers, closer together in the tails."""
    levels = (1 - np.cos(np.linspace(0, np.pi, BINS + 1))) / 2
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
            # Rows go last, so that every operation runs along one long stretch of memory.
            numbers = ops.expand_dims(ops.transpose(inputs[:, :count]), 1)
            passed = ops.clip((numbers - self._starts[..., None]) * self._slopes[..., None], 0, 1)
            curves = ops.matmul(ops.transpose(self.curve, (0, 2, 1)), passed)
            lines = numbers * ops.expand_dims(self.line, -1) + ops.expand_dims(self.shift, -1)
            pieces.append(ops.transpose(ops.reshape(lines + curves, (count * EMBEDDING_WIDTH, -1))))
        if self.codes:
            codes = ops.cast(inputs[:, count:], "int32") + self._offsets
            looked_up = ops.take(self.table, codes, axis=0)
            pieces.append(ops.reshape(looked_up, (-1, len(self.codes) * EMBEDDING_WIDTH)))
        return ops.concatenate(pieces, axis=1)

    def compute_output_shape(self, input_shape: Any) -> tuple[Any, int]:
        return input_shape[0], input_shape[1] * EMBEDDING_WIDTH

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


@serializable
class OneHot(keras.layers.Layer):  # type: ignore[misc]
    """The numbers as they are, then a column for each code."""

    def __init__(self, codes: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.codes = list(codes)

    def call(self, inputs: Any) -> Any:
        count = inputs.shape[1] - len(self.codes)
        pieces = [inputs[:, :count]] if count else []
        for place, size in enumerate(self.codes, start=count):
            is_code = ops.equal(inputs[:, place : place + 1], np.arange(size, dtype="float32"))
            pieces.append(ops.cast(is_code, "float32"))
        return ops.concatenate(pieces, axis=1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "codes": self.codes}


def _through(hidden: Any, layers: Sequence[dict[str, Any]]) -> Any:
    for layer in layers:
        penalty = keras.regularizers.L2(layer["l2"]) if layer.get("l2") else None
        activation = layer.get("activation", "relu")
        hidden = keras.layers.Dense(layer["units"], activation, kernel_regularizer=penalty)(hidden)
        if layer.get("batch_norm"):
            hidden = keras.layers.BatchNormalization()(hidden)
        if layer.get("dropout"):
            hidden = keras.layers.Dropout(layer["dropout"])(hidden)
    return hidden


def embedding_network(
    edges: list[list[float]], codes: Sequence[int], layers: Sequence[dict[str, Any]], members: int
) -> keras.Model:
    """One logit for each member. With several, this is TabM-mini (Gorishniy et al., ICLR 2025)."""
    inputs = keras.Input((len(edges) + len(codes),), name="features")
    embedded = Embed(edges, codes)(inputs)
    if members == 1:
        return keras.Model(inputs, keras.layers.Dense(1, name="head")(_through(embedded, layers)))
    heads = keras.layers.EinsumDense("nmh,mh->nm", (members,), bias_axes="m", name="head")
    return keras.Model(inputs, heads(_through(Members(members)(embedded), layers)))


def dense_network(
    numbers: int, codes: Sequence[int], layers: Sequence[dict[str, Any]], outputs: int
) -> keras.Model:
    """One logit for each output, except that a softmax over two gives their difference."""
    inputs = keras.Input((numbers + len(codes),), name="features")
    logits = keras.layers.Dense(outputs, name="head")(_through(OneHot(codes)(inputs), layers))
    return keras.Model(inputs, logits[:, 1:] - logits[:, :1] if outputs == 2 else logits)


def member_loss(labels: Any, logits: Any) -> Any:
    """Each member is trained on its own error, which keeps the members different."""
    labels = ops.reshape(ops.cast(labels, logits.dtype), (-1, 1))
    return ops.mean(ops.softplus(logits) - labels * logits, axis=1)


def calibrated(network: keras.Model, slope: float, intercept: float) -> keras.Model:
    return keras.Model(
        network.input, Calibrate(slope, intercept, name="probability")(network.output)
    )
