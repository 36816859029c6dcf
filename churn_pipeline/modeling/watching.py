"""Today's customers as a model sees them: what drift watches, and what reasons call usual."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.checks.drift import SCORES, Histogram, weights_by_use
from churn_pipeline.domain.event_features import QUARTER
from churn_pipeline.domain.feature_spec import FeatureSpec, Operation
from churn_pipeline.domain.schema import COMMON_ROWS, Kind, Usual
from churn_pipeline.features.blocks import Features
from churn_pipeline.history.protocol import History
from churn_pipeline.modeling.encoding import Column, Matrix
from churn_pipeline.modeling.inference import ServedModel

_IMPORTANCE_ROWS = 4000
# A log's totals since the start grow by themselves, which is no drift.
_WATCHED = {
    (Operation.VALUE, 0),
    (Operation.RECENCY, 0),
    (Operation.MEAN, 0),
    (Operation.SHARE, 0),
    (Operation.COUNT, QUARTER),
    (Operation.TOTAL, QUARTER),
}


@dataclass(frozen=True)
class Watched:
    """A sample of current customers as one model sees them."""

    model: ServedModel
    specs: list[FeatureSpec]
    plain: dict[str, Column]  # each feature's values
    matrix: Matrix
    clocks: Collection[str]

    @classmethod
    def of(
        cls, model: ServedModel, specs: list[FeatureSpec], history: History, clocks: Collection[str]
    ) -> "Watched":
        rows = Features(history, specs).of(history.snapshot.sample)
        plain = model.encoder.plain(rows, history.today)
        matrix = model.encoder.encode(rows, history.today)
        return cls(model, specs, plain, matrix, clocks)

    def columns(self) -> dict[str, Column]:
        """Return the source's columns and the scores, with the clocks stopped."""
        own = [s.name for s in self.specs if (s.operation, s.window) in _WATCHED]
        scores = pa.array(self.model.probabilities(self._stopped()), pa.float64())
        return {name: self.plain[name] for name in own if name not in self.clocks} | {
            SCORES: scores
        }

    def reference(self) -> tuple[dict[str, Histogram], dict[str, float]]:
        """Return today's histograms, and how much a shift in each column matters to the model."""
        columns = self.columns()
        matrix = np.random.default_rng(0).permutation(self._stopped())[:_IMPORTANCE_ROWS]
        scores, importance = self.model.probabilities(matrix), {}
        for name in sorted(columns.keys() - {SCORES}):
            places, shuffled = self._places([name]), matrix.copy()
            shuffled[:, places] = np.roll(matrix, len(matrix) // 2, axis=0)[:, places]
            importance[name] = float(np.abs(self.model.probabilities(shuffled) - scores).mean())
        histograms = {name: Histogram.of(values) for name, values in columns.items()}
        return histograms, weights_by_use(importance) | {SCORES: 1}

    def _stopped(self) -> Matrix:
        matrix = self.matrix.copy()
        matrix[:, self._places(self.clocks)] = 0
        return matrix

    def _places(self, columns: Collection[str]) -> list[int]:
        """Return where these columns, and the features made from them, are in the model's input."""
        origins = {spec.name: spec.origin for spec in self.specs}
        pairs = zip(self.model.encoder.names, self.model.encoder.places, strict=True)
        return [
            place
            for name, places in pairs
            if {name, origins[name]} & {*columns}
            for place in places
        ]


def usual_values(values: pa.ChunkedArray, kind: Kind) -> Usual:
    """Return what is usual: rounded and of common categories only, so it points to nobody."""
    present = values.drop_null()
    if kind == Kind.CATEGORY:
        counts = pc.utf8_lower(present.cast(pa.string())).value_counts().to_pylist()
        shares = {
            c["values"]: round(c["counts"] / len(values), 3)
            for c in counts
            if c["counts"] >= COMMON_ROWS
        }
        return Usual(shares=dict(sorted(shares.items())))
    numbers = np.asarray(present) if len(present) else np.zeros(1)
    low, median, high = (
        float(f"{q:.3g}") for q in np.quantile(numbers, [0.1, 0.5, 0.9], method="nearest")
    )
    return Usual(quantiles=(low, median, high), mean=float(f"{numbers.mean():.3g}"))
