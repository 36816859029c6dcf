"""Labelled rows from history: what was known on a date, and who left within the horizon."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.features.blocks import Features
from churn_pipeline.features.copies import is_original
from churn_pipeline.features.labelled_rows import LabelledRows, in_holdout
from churn_pipeline.history.protocol import History

MOST_ROWS = 1_000_000
STAYERS_FOR_EACH_LEAVER, FEWEST_STAYERS = 5, 1000  # on each date
GATE_LEAVERS, FEWEST_GATE_DATES, MOST_GATE_DATES = 100, 2, 12

# Given a date and ids, each customer's weight. Without a date, it is for the whole past.
Weigh = Callable[[date | None, pa.ChunkedArray], NDArray[np.float32]]


def equally(_: date | None, ids: pa.ChunkedArray) -> NDArray[np.float32]:
    return np.ones(len(ids), np.float32)


@dataclass(frozen=True)
class PointInTime:
    history: History
    features: Features
    weigh: Weigh = equally

    def training(self) -> LabelledRows:
        days = self.history.matured()
        return self._join([self._on(day, MOST_ROWS // len(days), held_out=False) for day in days])

    def holdout(self) -> LabelledRows:
        """Return the held-out customers' latest dates: as few as give the gate enough leavers."""
        pieces: list[LabelledRows] = []
        for day in self.history.matured()[::-1][:MOST_GATE_DATES]:
            pieces.append(self._on(day, MOST_ROWS // FEWEST_GATE_DATES, held_out=True))
            is_enough = self._join(pieces).effective_leavers >= GATE_LEAVERS
            if is_enough and len(pieces) >= FEWEST_GATE_DATES:
                break
        return self._join(pieces)

    def _on(self, day: date, most: int, *, held_out: bool) -> LabelledRows:
        """Return one date's rows. Stayers tell less, so training has a weighted sample of them."""
        rows, id_name = self.history.customers(day), self.history.id
        left, known = self.history.outcomes(day, self.history.horizon, rows[id_name])
        weights = self.weigh(day, rows[id_name]) * (known & (in_holdout(rows[id_name]) == held_out))
        if self._has_copies:
            weights = weights * is_original(rows.drop_columns(id_name), left)
        leavers, stayers = (np.count_nonzero(weights[side]) or 1 for side in (left, ~left))
        wanted = stayers if held_out else max(STAYERS_FOR_EACH_LEAVER * leavers, FEWEST_STAYERS)
        chances = np.where(left, 1, min(wanted / stayers, 1))
        chances = chances * min(most / (leavers + min(wanted, stayers)), 1)
        chances = np.minimum(chances * np.maximum(weights, 1), 1)  # one who stands for many is kept
        draws = np.random.default_rng(day.toordinal()).random(len(rows))
        kept = (weights > 0) & (draws < chances)
        rows = self.features.of(rows.filter(kept), day)
        return LabelledRows.of(
            rows, id_name, left[kept], (weights / chances)[kept], np.datetime64(day)
        )

    @cached_property
    def _has_copies(self) -> bool:
        """Look on one date, since a search of each would take longer than the training."""
        history, day = self.history, self.history.matured()[-1]
        rows = history.customers(day)
        left, _ = history.outcomes(day, history.horizon, rows[history.id])
        return not is_original(rows.drop_columns(history.id), left).all()

    def _join(self, pieces: list[LabelledRows]) -> LabelledRows:
        left, weights, days = (
            np.concatenate([getattr(piece, name) for piece in pieces])
            for name in ("left", "weights", "days")
        )
        rows = pa.concat_tables(piece.rows for piece in pieces)
        return LabelledRows.of(rows, self.history.id, left, weights, days)


def matured_leavers(history: History, enough: int) -> int:
    """Return how many customers are known to have left within a horizon, counted up to `enough`."""
    found: set[object] = set()
    for day in reversed(history.matured()):
        ids = history.customers(day, [])[history.id]
        leavers = ids.filter(pc.is_in(ids, history.leavers(day, history.horizon)))
        found.update(leavers[:enough].to_pylist())
        if len(found) >= enough:
            break
    return len(found)
