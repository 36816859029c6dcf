"""Allowing for contacts. A customer who was saved must not count as one who was safe."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.campaign.control import stand_in_weights
from churn_pipeline.pipeline.context import Context


def campaign_weights(
    context: Context, day: date, ids: pa.ChunkedArray
) -> tuple[NDArray[np.float32], bool]:
    """For the horizon after `day`. A contact is taken to keep working for as long as that."""
    horizon = context.settings.source.churn_horizon
    start, end = day - timedelta(horizon.days), horizon.after(day)
    lists = context.real_outreach.lists_between(start, end)
    if any(run.is_expired for run in lists) and context.real_outreach.has_contacts(start, end):
        return np.zeros(len(ids), np.float32), True  # who was listed then is no longer known
    return weights_between(context, start, end, ids)


def weights_between(
    context: Context, start: date, end: date, ids: pa.ChunkedArray
) -> tuple[NDArray[np.float32], bool]:
    """Weights that make a period one without contacts; and whether they fail to.

    Lists count as assigned, since those whom agents reach are not a random part of a list.
    """
    outreach = context.real_outreach
    if not outreach.has_contacts(start, end):
        return np.ones(len(ids), np.float32), False
    lists = outreach.lists_between(start, end)
    controlled, earlier = (
        outreach.listed_on([run.run_number for run in lists if bool(run.control_share) == has])
        for has in (True, False)
    )

    def among(rows: pa.Table, is_control: bool) -> NDArray[np.bool_]:
        return np.asarray(pc.is_in(ids, rows[0].filter(pc.equal(rows["is_control"], is_control))))

    # Whoever was listed before the control group began may have been saved, whichever their arm.
    is_listed = among(controlled, False) | among(earlier, False)
    is_control = among(controlled, True) & ~is_listed
    return stand_in_weights(is_listed, is_control), bool(len(earlier)) or not is_control.any()
