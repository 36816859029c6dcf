"""Allowing for contacts. A customer who was saved must not count as one who was safe."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.retention.control import stand_in_weights
from churn_pipeline.stages.context import Context


def campaign_weights(
    context: Context, day: date, ids: pa.ChunkedArray
) -> tuple[NDArray[np.float32], bool]:
    """For the horizon after `day`. A contact is taken to keep working for as long as that."""
    horizon = context.settings.source.period
    return weights_between(context, day - timedelta(horizon.days), horizon.after(day), ids)


def weights_between(
    context: Context, start: date, end: date, ids: pa.ChunkedArray
) -> tuple[NDArray[np.float32], bool]:
    """Weights that make a period one without contacts; and whether they fail to.

    Lists count as assigned, since those whom agents reach are not a random part of a list.
    """
    outreach = context.real_outreach
    if not outreach.has_contacts(start, end):
        return np.ones(len(ids), np.float32), False
    rows, is_controlled = outreach.listed_between(start, end)
    is_listed, is_control = (
        np.asarray(pc.is_in(ids, rows["customer_id"].filter(pc.equal(rows["is_control"], arm))))
        for arm in (False, True)
    )
    is_control = is_control & ~is_listed  # as when the group began part of the way through
    return stand_in_weights(is_listed, is_control), not (is_controlled and is_control.any())
