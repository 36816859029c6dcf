"""Labelled rows, and their lasting split into training rows and the holdout."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from churn_pipeline.connections.ids import keyed_hashes
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.sources.values import FALSE_WORDS, TRUE_WORDS, label_text

HOLDOUT_ONE_IN = 5
MOST_ROWS, MOST_CELLS = 1_250_000, 40_000_000
MOST_LABEL_VALUES = 20
_TRUE, _FALSE = set(TRUE_WORDS), set(FALSE_WORDS)


@dataclass(frozen=True)
class LabelledRows:
    rows: pa.Table
    left: NDArray[np.bool_]
    weights: NDArray[np.float32]  # how many rows each stands for
    days: NDArray[np.datetime64]  # the date that each describes
    customers: NDArray[np.intp]  # the same number for one customer's rows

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
        arrays: Any = (self.left, self.weights, self.days, self.customers)
        return LabelledRows(self.rows.filter(keep), *(array[keep] for array in arrays))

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


def labelled_rows(snapshot: Snapshot, *, held_out: bool, most: int | None = None) -> LabelledRows:
    """Of a plain table, in id order so that the source's own order changes nothing.

    Above `most` on both sides of the holdout together, it is a weighted sample by a hash of the id.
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
        pieces.append(part.filter(in_holdout(part[manifest.id]) == held_out))
    rows = pa.concat_tables(pieces).sort_by(manifest.id)
    left = snapshot.has_left(rows).to_numpy()
    weights = 1 / chances[left.astype(int)]
    return LabelledRows.of(rows, manifest.id, left, weights, np.datetime64(manifest.as_of))


def choose_positive(name: str, values: pa.ChunkedArray, written: str | None) -> str:
    """The label value that means "has left"."""
    found = set(pc.unique(label_text(values)).drop_null().to_pylist())
    if not found:
        raise UsageError(f"{name} is empty in every row. Choose the column that marks leavers.")
    if len(found) > MOST_LABEL_VALUES:
        raise UsageError(
            f"{name} has {len(found):,} different values; a label has a few, such as 0 and 1. "
            "Choose the column that marks leavers."
        )
    listing = ", ".join(sorted(found))
    if len(found & _TRUE) > 1:
        raise UsageError(f"{name} spells yes in several ways ({listing}). Keep to one of them.")
    if written is None:
        if found <= _FALSE:
            raise UsageError(f"{name} marks no leavers (only {listing}). A model needs some.")
        if not found <= _TRUE | _FALSE:
            raise UsageError(
                f"{name} has the values {listing}. Say which means 'has left' with --positive."
            )
        written = "true"
    wanted = str(label_text(pa.chunked_array([[written]]))[0].as_py())
    synonyms = next((words for words in (_TRUE, _FALSE) if wanted in words), {wanted})
    matches = {wanted} & found or synonyms & found
    if len(matches) != 1:
        raise UsageError(f'No row has {name} = "{written}". Set --positive to one of: {listing}.')
    if len(found) == 1:
        raise UsageError(f"{name} marks only leavers. A model needs customers who stayed too.")
    return str(matches.pop())
