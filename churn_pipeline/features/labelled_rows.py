"""Labelled rows, and their lasting split into training rows and the holdout."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from churn_pipeline.connections.ids import keyed_hashes
from churn_pipeline.features.copies import is_original
from churn_pipeline.history.snapshots import Snapshot

HOLDOUT_ONE_IN = 5
MOST_ROWS, MOST_CELLS = 1_250_000, 40_000_000


@dataclass(frozen=True)
class LabelledRows:
    rows: pa.Table
    left: NDArray[np.bool_]
    weights: NDArray[np.float32]  # how many rows each stands for
    days: NDArray[np.datetime64]  # the date that each describes
    customers: NDArray[np.intp]  # the same number for one customer's rows
    copied_share: float = 0  # of the source's rows, which were left out as copies of others

    @classmethod
    def of(
        cls, rows: pa.Table, id_name: str, left: ArrayLike, weights: ArrayLike, days: ArrayLike
    ) -> "LabelledRows":
        def column(values: ArrayLike, kind: str) -> Any:
            return np.broadcast_to(np.asarray(values, kind), len(rows)).copy()

        customers = pc.index_in(rows[id_name], rows[id_name].unique())
        parts = column(left, "bool"), column(weights, "f4"), column(days, "datetime64[D]")
        return cls(rows, *parts, np.asarray(customers, np.intp))

    def where(self, keep: NDArray[np.bool_]) -> "LabelledRows":
        arrays = {n: getattr(self, n)[keep] for n in ("left", "weights", "days", "customers")}
        return replace(self, rows=self.rows.filter(keep), **arrays)

    def side(self, *, held_out: bool) -> "LabelledRows":
        return self.where(in_holdout(self.rows[0]) == held_out)

    @property
    def customer_count(self) -> int:
        return len(np.unique(self.customers))

    @property
    def leaver_count(self) -> int:
        return len(np.unique(self.customers[self.left]))

    @property
    def effective_leavers(self) -> float:
        """How many equal and independent leavers would tell as much (Kish's formula)."""
        totals = np.bincount(self.customers[self.left], self.weights[self.left])
        return float(totals.sum() ** 2 / max(totals @ totals, 1e-12))


def in_holdout(ids: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Never change this: stored models rely on having seen none of these customers."""
    digests = b"".join(
        hashlib.blake2b(text.encode(), digest_size=8, person=b"holdout").digest()
        for text in ids.cast(pa.string()).fill_null("").to_pylist()
    )
    return np.asarray(np.frombuffer(digests, "<u8") % HOLDOUT_ONE_IN == 0)


def labelled_rows(
    snapshot: Snapshot, features: Collection[str], most: int | None = None
) -> LabelledRows:
    """Return a table's own leavers and stayers, in id order so that its order changes nothing.

    Above `most`, it is a weighted sample by a hash of the id. Of copies, only the first is kept.
    """
    manifest = snapshot.manifest
    labelled = sum(len(part) - part[0].null_count for part in snapshot.parts([manifest.label]))
    most = most or min(MOST_ROWS, MOST_CELLS // len(manifest.columns))
    # Leavers tell more than stayers, so they may take up to half of the room.
    stayers = labelled - manifest.leavers
    of_leavers = min(manifest.leavers, max(most // 2, most - stayers))
    chances = np.array(
        [(most - of_leavers) / max(stayers, 1), of_leavers / max(manifest.leavers, 1)]
    )
    chances, pieces = chances.clip(max=1), []
    for part in snapshot.labelled_parts():
        if labelled > most:
            draws = keyed_hashes(part[manifest.id], "training") / 2**64
            part = part.filter(draws < chances[snapshot.has_left(part).to_numpy().astype(int)])
        pieces.append(part)
    rows = pa.concat_tables(pieces).sort_by(manifest.id)
    left = snapshot.has_left(rows).to_numpy()
    weights = 1 / chances[left.astype(int)]
    labelled_once = LabelledRows.of(rows, manifest.id, left, weights, np.datetime64(manifest.as_of))
    is_kept = is_original(rows.select([*features]), left)
    return replace(
        labelled_once.where(is_kept), copied_share=1 - is_kept.mean() if len(left) else 0
    )
