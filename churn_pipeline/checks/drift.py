"""How far today's customers are from those at training, as an effect size."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel

from churn_pipeline.domain.schema import COMMON_ROWS

SCORES = "the scores"
_SMOOTHING = 0.005  # keeps a small new or emptied bin from looking like an infinite change


class Histogram(BaseModel):
    """Counts by range or category, then of all other values, then of gaps."""

    edges: list[float] = []
    categories: list[str] = []
    counts: list[int] = []

    @classmethod
    def of(cls, values: pa.Array | pa.ChunkedArray) -> "Histogram":
        present = values.drop_null()
        if pa.types.is_floating(values.type):
            deciles = pc.quantile(present, np.arange(0.1, 1, 0.1), interpolation="lower")
            rounded = {float(f"{edge:.4g}") for edge in deciles.drop_null().to_pylist()}
            bins = cls(edges=sorted(rounded))
        else:
            counts = sorted(present.value_counts().to_pylist(), key=lambda c: -c["counts"])
            common = [str(c["values"]) for c in counts[:20] if c["counts"] >= COMMON_ROWS]
            bins = cls(categories=common)
        return bins.model_copy(update={"counts": bins.count(values).tolist()})

    def count(self, values: pa.Array | pa.ChunkedArray) -> NDArray[np.intp]:
        present = values.drop_null()
        if pa.types.is_floating(values.type):
            numbers = np.asarray(present)
            # A value on an edge has its own bin, so a mass at zero or a 0/1 column is seen.
            places = np.searchsorted(self.edges, numbers) + np.searchsorted(
                self.edges, numbers, side="right"
            )
            size = 2 * len(self.edges) + 1
        else:
            known = pc.index_in(present.cast(pa.string()), pa.array(self.categories, pa.string()))
            places, size = (
                np.asarray(known.fill_null(len(self.categories))),
                len(self.categories) + 1,
            )
        return np.append(np.bincount(places, minlength=size), values.null_count)

    def effect_size(self, values: pa.Array | pa.ChunkedArray) -> float:
        """The root of the population stability index, less what sampling alone would give.

        For a bell-shaped column this is close to the shift in standard deviations.
        """
        then, now = np.array(self.counts), self.count(values)
        if not (then.sum() and now.sum()):
            return 0.0
        before, after = then / then.sum(), now / now.sum()
        index = np.sum((after - before) * np.log((after + _SMOOTHING) / (before + _SMOOTHING)))
        freedom = np.count_nonzero(before + after > 2 * _SMOOTHING) - 1
        noise = (freedom + np.sqrt(2 * freedom)) * (1 / then.sum() + 1 / now.sum())
        return float(np.sqrt(max(index - noise, 0)))


def weights_by_use(importance: dict[str, float]) -> dict[str, float]:
    """In full from a quarter of the largest importance, and falling to nothing below that."""
    full = max(importance.values(), default=0) / 4 or 1
    return {name: round(min(value / full, 1), 3) for name, value in importance.items()}
