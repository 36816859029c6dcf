"""Rows into the network's input. Training and scoring both go through `Encoder.encode`."""

from dataclasses import dataclass
from datetime import date
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel

from churn_pipeline.domain.schema import Kind

Matrix = NDArray[np.float32]
Column: TypeAlias = pa.Array | pa.ChunkedArray


def plain_values(values: Column, kind: Kind, as_of: date) -> Column:
    """Categories as they are; all else as numbers, with a date as its age in days."""
    if kind == Kind.CATEGORY:
        return values
    if pa.types.is_date(values.type):
        values = pc.days_between(values, pa.scalar(as_of))
    return values.cast(pa.float64())


def signed_log(numbers: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.asarray(np.sign(numbers) * np.log1p(np.abs(numbers)))


class Feature(BaseModel):
    name: str
    kind: Kind
    # A number is scaled along the line through (knots, scaled), and is flat beyond its ends.
    knots: list[float] = []
    scaled: list[float] = []
    logged: bool = False  # the knots are on the scale of `signed_log`
    median: float = 0  # stands in for a gap
    flags_gaps: bool = False
    # In lower case. Code 0 is any rare or new category. None is a gap.
    categories: list[str | None] = []

    def encode(self, plain: Column) -> list[NDArray[np.generic]]:
        if self.kind == Kind.CATEGORY:
            coded = pc.dictionary_encode(
                plain.combine_chunks() if isinstance(plain, pa.ChunkedArray) else plain
            )
            spellings = pa.concat_arrays(
                [coded.dictionary.cast(pa.string()), pa.nulls(1, pa.string())]
            )
            known = pc.index_in(pc.utf8_lower(spellings), pa.array(self.categories, pa.string()))
            codes = np.asarray(known.fill_null(-1)) + 1
            return [codes[np.asarray(coded.indices.fill_null(len(spellings) - 1))]]
        numbers = np.asarray(plain.fill_null(self.median) if plain.null_count else plain)
        scaled = self._scale(numbers)
        return [scaled, np.asarray(plain.is_null())] if self.flags_gaps else [scaled]

    def _scale(self, numbers: NDArray[np.float64]) -> NDArray[np.floating]:
        def along_line(values: NDArray[np.float64]) -> NDArray[np.float32]:
            line = np.interp(signed_log(values) if self.logged else values, self.knots, self.scaled)
            return np.asarray(line, np.float32)

        # Counts, ages and flags have few values, and looking those up is several times as fast.
        if len(numbers) and numbers.min() >= 0 and (most := numbers.max()) < len(numbers) / 10:
            whole = numbers.astype(np.intp)
            if np.array_equal(whole, numbers):
                return along_line(np.arange(most + 1))[whole]
        return along_line(numbers)


@dataclass(frozen=True)
class Layout:
    """The input has `numbers` scaled columns, then one column of codes for each of `codes`."""

    numbers: int
    codes: tuple[int, ...]  # how many different codes each column has

    @property
    def width(self) -> int:
        return self.numbers + len(self.codes)


def one_hot(matrix: Matrix, layout: Layout, most_codes: int | None = None) -> Matrix:
    """The numbers, then a column for each code. Columns with more codes are left out."""
    pieces = [matrix[:, : layout.numbers]]
    for place, size in enumerate(layout.codes, start=layout.numbers):
        if most_codes is None or size <= most_codes:
            pieces.append((matrix[:, [place]] == np.arange(size)).astype(np.float32))
    return np.hstack(pieces if layout.numbers or len(pieces) > 1 else [matrix[:, :1] * 0])


class Encoder(BaseModel):
    features: list[Feature]

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def layout(self) -> Layout:
        codes = [
            2 if feature.flags_gaps else len(feature.categories) + 1
            for feature in self.features
            if feature.flags_gaps or feature.kind == Kind.CATEGORY
        ]
        return Layout(sum(f.kind != Kind.CATEGORY for f in self.features), tuple(codes))

    @property
    def places(self) -> list[list[int]]:
        """For each feature, its columns in the input."""
        layout = self.layout
        numbers, codes = iter(range(layout.numbers)), iter(range(layout.numbers, layout.width))
        return [
            [next(codes)]
            if feature.kind == Kind.CATEGORY
            else [next(numbers), *([next(codes)] if feature.flags_gaps else [])]
            for feature in self.features
        ]

    def plain(self, rows: pa.Table, as_of: date) -> dict[str, Column]:
        return {f.name: plain_values(rows[f.name], f.kind, as_of) for f in self.features}

    def encode(self, rows: pa.Table, as_of: date) -> Matrix:
        matrix = np.empty((len(rows), self.layout.width), np.float32, order="F")
        plain = self.plain(rows, as_of)
        for feature, places in zip(self.features, self.places, strict=True):
            for place, column in zip(places, feature.encode(plain[feature.name]), strict=True):
                matrix[:, place] = column
        return np.ascontiguousarray(matrix)
