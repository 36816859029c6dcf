"""The control group: chosen at random once and for all, apart from the holdout."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from churn_pipeline.connections.ids import keyed_hashes


def in_control(ids: pa.ChunkedArray, share: float, workspace: str) -> NDArray[np.bool_]:
    """A larger share keeps everyone who was in a smaller one."""
    if not share:
        return np.zeros(len(ids), bool)
    return keyed_hashes(ids, f"control {workspace}") < np.uint64(share * 2**64)


def stand_in_weights(
    is_listed: NDArray[np.bool_], is_control: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """Return weights by which the controls stand for everyone who passed the cut-off."""
    weights = np.ones(len(is_listed), np.float32)
    if is_control.any():
        weights[is_listed] = 0
        weights[is_control] = (is_listed | is_control).sum() / is_control.sum()
    return weights
