"""Fitting the encoder with scikit-learn, and keeping what it learned as plain data."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri
from sklearn.preprocessing import OrdinalEncoder, QuantileTransformer

from churn_pipeline.domain.schema import Kind
from churn_pipeline.modeling.features import Column, Encoder, Feature, plain_values

MOST_CATEGORIES = 1000
RARE_BELOW = 10
_KNOTS = 64


def fit_encoder(rows: pa.Table, kinds: dict[str, Kind], as_of: date) -> Encoder:
    features = []
    for name, kind in kinds.items():
        values = plain_values(rows[name], kind, as_of)
        fitted = _category(name, values) if kind == Kind.CATEGORY else _number(name, kind, values)
        features.append(_with_usual_values(fitted, values))
    return Encoder(features=features)


def _number(name: str, kind: Kind, values: Column) -> Feature:
    present = np.asarray(values.drop_null()) if values.null_count < len(values) else np.zeros(1)
    # Without the extremes, and rounded, no knot is one customer's own value.
    present = np.clip(present, *np.quantile(present, [0.001, 0.999]))
    quantiles = QuantileTransformer(n_quantiles=min(_KNOTS, len(present)), subsample=None)
    quantiles.fit(present[:, None])
    unit = 10 ** np.floor(np.log10(np.ptp(np.quantile(present, [0.25, 0.75])) or 1) - 3)
    rounded = np.round(quantiles.quantiles_[:, 0] / unit) * unit
    knots, runs = np.unique([float(f"{knot:.12g}") for knot in rounded], return_counts=True)
    # A value that many customers share, such as a balance of zero, sits mid-way along its run.
    levels = (np.cumsum(runs) - runs / 2) / runs.sum()
    return Feature(
        name=name,
        kind=kind,
        knots=knots.tolist(),
        scaled=ndtri(levels).round(5).tolist(),
        median=knots[np.searchsorted(np.cumsum(runs), runs.sum() / 2)],
        flags_gaps=values.null_count >= RARE_BELOW,
    )


def _category(name: str, values: Column) -> Feature:
    # Values are trimmed and never blank, so a blank can stand for a gap.
    text = pc.utf8_lower(values.cast(pa.string())).fill_null("").to_numpy(zero_copy_only=False)
    ordinal = OrdinalEncoder(min_frequency=RARE_BELOW, max_categories=MOST_CATEGORIES + 1)
    ordinal.fit(text[:, None])
    rare = ordinal.infrequent_categories_[0]
    common = np.setdiff1d(ordinal.categories_[0], [] if rare is None else rare)
    return Feature(name=name, kind=Kind.CATEGORY, categories=[value or None for value in common])


def _with_usual_values(feature: Feature, values: Column) -> Feature:
    encoded = np.column_stack(feature.encode(values)).astype(np.float32)
    if feature.kind in {Kind.CATEGORY, Kind.BOOLEAN}:
        usual, counts = np.unique(encoded, axis=0, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:3]
        usual, counts = usual[commonest], counts[commonest]
    else:
        ordered = encoded[np.argsort(encoded[:, 0], kind="stable")]
        middles = ordered[(np.array([1, 3, 5]) * len(ordered)) // 6]
        usual, counts = np.unique(middles, axis=0, return_counts=True)
    return feature.model_copy(
        update={"usual": usual.tolist(), "usual_weights": (counts / counts.sum()).tolist()}
    )
