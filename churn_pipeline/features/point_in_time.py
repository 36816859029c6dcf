"""Labelled rows from history: what was known on a date, and who left within the horizon."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from churn_pipeline.features.changes import Changes
from churn_pipeline.features.labels import LabelledRows, in_holdout
from churn_pipeline.history.timeline import Timeline

MOST_ROWS = 1_000_000
STAYERS_FOR_EACH_LEAVER, FEWEST_STAYERS = 5, 1000  # on each date
GATE_LEAVERS, FEWEST_GATE_DATES, MOST_GATE_DATES = 100, 2, 12

Weigh = Callable[[date, pa.ChunkedArray], NDArray[np.float32]]


@dataclass(frozen=True)
class PointInTime:
    timeline: Timeline
    changes: Changes
    weigh: Weigh = lambda _, ids: np.ones(len(ids), np.float32)

    def training(self) -> LabelledRows:
        days = self.timeline.matured()
        return self._join([self._on(day, MOST_ROWS // len(days), held_out=False) for day in days])

    def holdout(self) -> LabelledRows:
        """The held-out customers' latest matured dates: as few as give the gate enough leavers."""
        pieces: list[LabelledRows] = []
        for day in self.timeline.matured()[::-1][:MOST_GATE_DATES]:
            pieces.append(self._on(day, MOST_ROWS // FEWEST_GATE_DATES, held_out=True))
            is_enough = self._join(pieces).effective_leavers >= GATE_LEAVERS
            if is_enough and len(pieces) >= FEWEST_GATE_DATES:
                break
        return self._join(pieces)

    def _on(self, day: date, most: int, *, held_out: bool) -> LabelledRows:
        """Stayers tell less than leavers, so training keeps a weighted sample of them."""
        rows, id_name = self.changes.rows(day), self.timeline.id
        left, known = self.timeline.outcome(day, rows[id_name])
        weights = self.weigh(day, rows[id_name]) * (known & (in_holdout(rows[id_name]) == held_out))
        leavers, stayers = (np.count_nonzero(weights[side]) or 1 for side in (left, ~left))
        wanted = stayers if held_out else max(STAYERS_FOR_EACH_LEAVER * leavers, FEWEST_STAYERS)
        chances = np.where(left, 1, min(wanted / stayers, 1))
        chances = chances * min(most / (leavers + min(wanted, stayers)), 1)
        chances = np.minimum(chances * np.maximum(weights, 1), 1)  # one who stands for many is kept
        draws = np.random.default_rng(day.toordinal()).random(len(rows))
        kept = (weights > 0) & (draws < chances)
        rows = self.changes.add(rows.filter(kept), day)
        return LabelledRows.of(
            rows, id_name, left[kept], (weights / chances)[kept], np.datetime64(day)
        )

    def _join(self, pieces: list[LabelledRows]) -> LabelledRows:
        left, weights, days = (
            np.concatenate([getattr(piece, name) for piece in pieces])
            for name in ("left", "weights", "days")
        )
        rows = pa.concat_tables(piece.rows for piece in pieces)
        return LabelledRows.of(rows, self.timeline.id, left, weights, days)


def matured_leavers(timeline: Timeline, enough: int) -> int:
    """How many customers are known to have left within a horizon, counted up to `enough`."""
    found: set[object] = set()
    for day in timeline.matured():
        ids = timeline.customers(day)[timeline.id]
        found.update(ids.filter(timeline.outcome(day, ids)[0])[:enough].to_pylist())
        if len(found) >= enough:
            break
    return len(found)
