"""Small summaries that tell how much a table has changed, and hold none of its values."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.util import hash_pandas_object

from churn_pipeline.history.snapshots import Snapshot

SKETCH_SIZE = 4096


def row_hashes(rows: pa.Table) -> NDArray[np.uint64]:
    # Booleans would become Python objects, and hash differently, only in parts with a gap.
    columns = [c.cast(pa.float64()) if pa.types.is_boolean(c.type) else c for c in rows.columns]
    frame = pa.table(columns, names=rows.column_names).to_pandas(date_as_object=False)
    return np.asarray(hash_pandas_object(frame, index=False))


def content_sum(rows: pa.Table) -> int:
    """Return a number that adds up over parts, in any order, and moves when any column does.

    Hashing each row would take longer than scoring it.
    """
    total = 0
    for weight, column in enumerate(rows.columns, start=1):
        if pa.types.is_string(column.type):
            column = pc.binary_length(column)
        elif pa.types.is_date(column.type):
            column = column.cast(pa.int32())
        for chunk in column.chunks:
            bits = chunk.view(pa.uint64()) if pa.types.is_floating(chunk.type) else chunk
            total += (2 * weight + 1) * (pc.sum(bits).as_py() or 0)
    return total


def sketch_labelled(snapshot: Snapshot, features: Iterable[str]) -> dict[str, list[int]]:
    """The smallest hashes of the labelled rows, and of their ids and labels alone."""
    keys = [snapshot.manifest.id, snapshot.manifest.label]
    columns = {"rows": keys + sorted(features), "labels": keys}
    kept = {name: np.empty(0, np.uint64) for name in columns}
    for part in snapshot.labelled_parts():
        for name, selected in columns.items():
            hashes = np.concatenate([kept[name], row_hashes(part.select(selected))])
            kept[name] = np.sort(hashes)[:SKETCH_SIZE]
    return {name: hashes.tolist() for name, hashes in kept.items()}


def share_changed(before: list[int], after: list[int]) -> float:
    """Estimate the share of rows that were added, removed or edited between two sketches."""
    # Below the end of the shorter sketch, both hold every row there is.
    limit = min((s[-1] for s in (before, after) if len(s) == SKETCH_SIZE), default=2**64)
    old, new = ({value for value in sketch if value <= limit} for sketch in (before, after))
    return 1 - len(old & new) / max(len(old), len(new), 1)
