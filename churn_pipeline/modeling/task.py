"""What a model is asked to learn."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from churn_pipeline.domain.recipes import Recipe
from churn_pipeline.domain.schema import Kind
from churn_pipeline.features.labelled_rows import LabelledRows
from churn_pipeline.modeling.encoding import Encoder
from churn_pipeline.modeling.examples import Examples, Places
from churn_pipeline.modeling.preprocessing import fit_encoder


@dataclass(frozen=True)
class Sample:
    """Labelled rows. `Examples` says what the arrays mean."""

    rows: pa.Table
    classes: Places
    groups: Places
    weights: NDArray[np.float32]

    @classmethod
    def of(
        cls, rows: pa.Table, classes: NDArray[np.generic], groups: Places | None = None
    ) -> "Sample":
        groups = np.arange(len(rows)) if groups is None else groups
        return cls(rows, classes.astype(np.intp), groups, np.ones(len(rows), np.float32))

    @classmethod
    def labelled(cls, labelled: LabelledRows) -> "Sample":
        weights = labelled.weights / labelled.weights.mean()
        return cls(labelled.rows, labelled.left.astype(np.intp), labelled.customers, weights)

    def take(self, places: Places) -> "Sample":
        return Sample(
            self.rows.take(places), self.classes[places], self.groups[places], self.weights[places]
        )


@dataclass(frozen=True, kw_only=True)
class Task:
    """How to learn, apart from the rows."""

    kinds: dict[str, Kind]
    as_of: date
    recipe: Recipe
    seed: int
    is_redundant: bool = False

    def encode(self, sample: Sample) -> tuple[Encoder, Examples]:
        encoder = fit_encoder(sample.rows, self.kinds, self.as_of, self.recipe)
        matrix = encoder.encode(sample.rows, self.as_of)
        return encoder, Examples(
            matrix, encoder.layout, sample.classes, sample.groups, sample.weights, self.is_redundant
        )
