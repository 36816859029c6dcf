"""The rows that a model learns from, and those that judge it."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc

from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.domain.schema import CHANGE, DERIVED, Kind
from churn_pipeline.features.changes import Changes
from churn_pipeline.features.labels import LabelledRows, labelled_rows
from churn_pipeline.features.point_in_time import PointInTime
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.pipeline.campaign import campaign_weights, weights_between
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.history import numbers_behind, timeline_of, why_waiting
from churn_pipeline.sources.column_kinds import is_age

if TYPE_CHECKING:
    from churn_pipeline.modeling.task import Sample

_MOVING_SHARE = 0.01


def training_rows(context: Context, snapshot: Snapshot) -> tuple[LabelledRows, dict[str, Kind]]:
    """And the features to learn from."""
    settings, point_in_time = context.settings, context.definition().horizon is not None
    kinds = settings.learned_columns(point_in_time=point_in_time)
    if not point_in_time:
        return _plain(context, snapshot, held_out=False), kinds
    if why := why_waiting(context, snapshot):
        raise ChurnError(f"It is too early to train: {why}.")
    steady = {*settings.columns.clocks, *filter(is_age, kinds)}
    numbers = [name for name, kind in kinds.items() if kind == Kind.NUMBER and name not in steady]
    training = _history(context, snapshot, numbers).training()
    for name in numbers:
        moves = pc.mean(pc.not_equal(training.rows[name + CHANGE], 0)).as_py() or 0
        if moves >= _MOVING_SHARE:
            kinds |= {name + suffix: Kind.NUMBER for suffix in DERIVED}
    return training, kinds


def holdout_rows(context: Context, snapshot: Snapshot, features: Collection[str]) -> LabelledRows:
    if context.definition().horizon is None:
        return _plain(context, snapshot, held_out=True)
    return _history(context, snapshot, numbers_behind(features, snapshot.manifest.kinds)).holdout()


def as_sample(labelled: LabelledRows) -> "Sample":
    from churn_pipeline.modeling.task import Sample  # and with it scikit-learn, which is slow

    weights = labelled.weights / labelled.weights.mean()
    return Sample(labelled.rows, labelled.left.astype(np.intp), labelled.customers, weights)


def _plain(context: Context, snapshot: Snapshot, *, held_out: bool) -> LabelledRows:
    labelled, manifest = labelled_rows(snapshot, held_out=held_out), snapshot.manifest
    ids = labelled.rows[manifest.id]
    weights, _ = weights_between(context, date.min, manifest.as_of, ids)
    return replace(labelled, weights=weights * labelled.weights).where(weights > 0)


def _history(context: Context, snapshot: Snapshot, numbers: list[str]) -> PointInTime:
    timeline = timeline_of(context, snapshot)
    return PointInTime(
        timeline,
        Changes(timeline, numbers),
        lambda day, ids: campaign_weights(context, day, ids)[0],
    )
