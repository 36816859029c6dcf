"""Fitting the encoder with scikit-learn, and keeping what it learned as plain data."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri
from scipy.stats import skew
from sklearn.preprocessing import MinMaxScaler, OrdinalEncoder, StandardScaler

from churn_pipeline.domain.recipes import Recipe
from churn_pipeline.domain.schema import Kind
from churn_pipeline.modeling.encoding import Column, Encoder, Feature, plain_values, signed_log

MOST_EMBEDDED_CATEGORIES, MOST_ONE_HOT_CATEGORIES = 1000, 60
RARE_BELOW = 10
_KNOTS = 64
_SKEWED = 2
_FAR = 1000  # where a straight scale ends, if the recipe sets no clip

Numbers = NDArray[np.floating]


def fit_encoder(rows: pa.Table, kinds: dict[str, Kind], as_of: date, recipe: Recipe) -> Encoder:
    features = []
    for name, kind in kinds.items():
        values = plain_values(rows[name], kind, as_of)
        if kind == Kind.CATEGORY:
            most = MOST_EMBEDDED_CATEGORIES if recipe.takes_categories else MOST_ONE_HOT_CATEGORIES
            fitted = _category(name, values, most)
        else:
            fitted = _number(name, kind, values, recipe)
        features.append(fitted)
    return Encoder(features=features)


def _number(name: str, kind: Kind, values: Column, recipe: Recipe) -> Feature:
    present = np.asarray(values.drop_null()) if values.null_count < len(values) else np.zeros(1)
    median = _rounded(np.quantile(present, [0.5], method="lower"), present)[0]
    logged = recipe.scaling == "log" and present.min() >= 0 and skew(present) > _SKEWED
    if recipe.scaling == "quantile":
        knots, scaled = _by_quantiles(present)
    else:
        knots, scaled = _by_line(signed_log(present) if logged else present, recipe)
    return Feature(
        name=name,
        kind=kind,
        knots=knots.tolist(),
        scaled=scaled.clip(-(recipe.clip or _FAR), recipe.clip or _FAR).round(5).tolist(),
        logged=bool(logged),
        median=median,
        flags_gaps=values.null_count >= RARE_BELOW,
    )


def _rounded(knots: Numbers, present: Numbers) -> Numbers:
    """So that no knot is one customer's own value."""
    spread = np.ptp(np.quantile(present, [0.25, 0.75])) or np.ptp(knots) or 1
    unit = 10 ** np.floor(np.log10(spread) - 3)
    return np.array([float(f"{knot:.12g}") for knot in np.round(knots / unit) * unit])


def _by_quantiles(present: Numbers) -> tuple[Numbers, Numbers]:
    """Normal scores. The knots are evenly spread in those, so the tails keep their detail."""
    # QuantileTransformer gives the same, but takes a third of a second for each column.
    ranks = np.linspace(0, len(present) - 1, min(10_000, len(present)))
    ordered = np.interp(ranks, np.arange(len(present)), np.sort(present))
    reach = ndtri(1 - np.clip(RARE_BELOW / len(present), 1e-4, 5e-3))
    levels = ndtr(np.linspace(-reach, reach, 2 * _KNOTS))
    knots = np.unique(_rounded(np.quantile(ordered, levels, method="nearest"), present))
    # A value that many customers share, such as a balance of zero, sits mid-way along its run.
    places = [np.searchsorted(ordered, knots, side) for side in ("left", "right")]
    return knots, ndtri((np.mean(places, axis=0) / len(ordered)).clip(levels[0], levels[-1]))


def _by_line(present: Numbers, recipe: Recipe) -> tuple[Numbers, Numbers]:
    scaler = MinMaxScaler() if recipe.scaling == "minmax" else StandardScaler()
    ends = np.array([-1.0, 1.0]) * (recipe.clip or _FAR)
    knots = scaler.fit(present[:, None]).inverse_transform(ends[:, None])[:, 0]
    return _rounded(knots, present), ends


def _category(name: str, values: Column, most: int) -> Feature:
    # Values are trimmed and never blank, so a blank can stand for a gap.
    text = pc.utf8_lower(values.cast(pa.string())).fill_null("").combine_chunks()
    coded = text.dictionary_encode()
    ordinal = OrdinalEncoder(min_frequency=RARE_BELOW, max_categories=most + 1)
    ordinal.fit(np.asarray(coded.indices)[:, None])
    rare = ordinal.infrequent_categories_[0]
    common = np.setdiff1d(ordinal.categories_[0], [] if rare is None else rare)
    names = sorted(coded.dictionary.take(common).to_pylist())
    return Feature(name=name, kind=Kind.CATEGORY, categories=[value or None for value in names])
