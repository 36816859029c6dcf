"""Why the model ranks a customer high."""

from collections.abc import Collection
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.domain.schema import Kind
from churn_pipeline.modeling.features import Column, Feature, Matrix
from churn_pipeline.modeling.inference import ServedModel

REASONS = 3
_SMALLEST_CONTRIBUTION = 0.02  # in log-odds; less is noise


def _log_odds(model: ServedModel, matrix: Matrix) -> NDArray[np.float64]:
    probability = np.clip(model.probabilities(matrix).astype(float), 1e-7, 1 - 1e-7)
    return np.asarray(np.log(probability / (1 - probability)))


def contributions(model: ServedModel, matrix: Matrix) -> NDArray[np.float64]:
    """How much each feature raises each row's log-odds, against that feature's usual values."""
    own = _log_odds(model, matrix)
    raised = np.zeros((len(matrix), len(model.encoder.features)))
    for index, places in enumerate(model.encoder.places):
        feature = model.encoder.features[index]
        for usual, weight in zip(feature.usual, feature.usual_weights, strict=True):
            differs = (matrix[:, places] != np.array(usual, np.float32)).any(axis=1)
            swapped = matrix[differs]
            swapped[:, places] = usual
            raised[differs, index] += weight * (own[differs] - _log_odds(model, swapped))
    return raised


def top_reasons(
    model: ServedModel, rows: pa.Table, as_of: date, withheld: Collection[str]
) -> dict[str, pa.Array]:
    """`reason_1` to `reason_3`: the features that raise the risk most, NULL where fewer do."""
    features = model.encoder.features
    raised = contributions(model, model.encoder.encode(rows, as_of))
    raised[:, [feature.name in withheld for feature in features]] = 0
    ranked = np.argsort(-raised, axis=1, kind="stable")[:, :REASONS]
    ranked[np.take_along_axis(raised, ranked, axis=1) < _SMALLEST_CONTRIBUTION] = -1

    plain = model.encoder.plain(rows, as_of)
    sentences: list[Column] = []
    places = np.full((len(rows), REASONS), -1)
    for index, feature in enumerate(features):
        customers, slots = np.nonzero(ranked == index)
        places[customers, slots] = sum(map(len, sentences)) + np.arange(len(customers))
        sentences.append(_describe(feature, plain[feature.name].take(customers)))
    said = pa.concat_arrays(sentences)
    return {
        f"reason_{slot + 1}": said.take(pa.array(chosen, mask=chosen < 0))
        for slot, chosen in enumerate(places.T)
    }


def _describe(feature: Feature, values: pa.ChunkedArray) -> pa.Array:
    values = values.cast(pa.string()) if feature.kind == Kind.CATEGORY else values
    distinct = values.unique()
    sentences = [f"{feature.name}: {_phrase(feature, value)}" for value in distinct.to_pylist()]
    return pa.array(sentences, pa.string()).take(pc.index_in(values.combine_chunks(), distinct))


def _phrase(feature: Feature, value: str | float | None) -> str:
    if value is None:
        return "not recorded"
    if isinstance(value, str):
        return value
    if feature.kind == Kind.BOOLEAN:
        return "yes" if value else "no"
    if feature.kind == Kind.DATE:
        return f"{_days(value)} (typically {_days(feature.median)})"
    if abs(value - feature.median) <= 0.01 * abs(feature.median):
        return _number(value)
    return f"{_number(value)} (typically {_number(feature.median)})"


def _days(age: float) -> str:
    return f"{age:,.0f} days ago" if age >= 0 else f"in {-age:,.0f} days"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
