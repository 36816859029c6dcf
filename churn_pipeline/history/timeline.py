"""Some customers' days with events, as arrays that features are added up from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Timeline:
    """A row for each customer and day: by customer, and then from the newest to the oldest.

    `place` says whose row it is, and `age` how many days before the date it lies.
    """

    rows: pa.Table
    customers: int

    def __getitem__(self, column: str) -> Numbers:
        """Return a column, with NaN for a gap."""
        return np.asarray(self.rows[column].cast(pa.float64()).to_numpy())

    @cached_property
    def places(self) -> NDArray[np.intp]:
        return np.asarray(self.rows["place"].to_numpy(), np.intp)

    @cached_property
    def ages(self) -> Numbers:
        return self["age"]

    @cached_property
    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.places, minlength=self.customers)

    @cached_property
    def gaps(self) -> Numbers:
        """Return the days since the same customer's row before, or NaN for their first."""
        gaps = np.full(len(self.ages), np.nan)
        gaps[:-1] = np.where(np.diff(self.places) == 0, np.diff(self.ages), np.nan)
        return gaps

    def where(self, keep: NDArray[np.bool_]) -> "Timeline":
        return self if keep.all() else Timeline(self.rows.filter(keep), self.customers)

    def total(
        self, values: NDArray[np.generic], since: float = np.inf, until: float = 0
    ) -> Numbers:
        """Add up each customer's values from `since` days ago until `until` days ago."""
        counted = (self.ages <= since) & (self.ages > until) if since < np.inf else True
        weights = np.where(counted, np.nan_to_num(values.astype(np.float64, copy=False)), 0)
        return np.bincount(self.places, weights, self.customers).astype(np.float64, copy=False)

    def fading(self, values: Numbers | float, half_life: int) -> Numbers:
        return self.total(values * np.exp2(-self.ages / half_life))

    def latest(self, values: Numbers, back: int = 0) -> Numbers:
        """Return each customer's newest value, or the one `back` before it, or else NaN."""
        return self._at(values, self.counts.cumsum() - self.counts + back, self.counts > back)

    def earliest(self, values: Numbers) -> Numbers:
        return self._at(values, self.counts.cumsum() - 1, self.counts > 0)

    def largest(self, values: Numbers) -> Numbers:
        found = np.full(self.customers, np.nan)
        starts = (self.counts.cumsum() - self.counts)[self.counts > 0]
        found[self.counts > 0] = np.fmax.reduceat(values, starts)
        return found

    def _at(self, values: Numbers, rows: NDArray[np.intp], has_one: NDArray[np.bool_]) -> Numbers:
        found = np.full(self.customers, np.nan)
        found[has_one] = values[rows[has_one]]
        return found


def by_whole_customers(parts: Iterable[pa.Table], customers: int) -> Iterator[Timeline]:
    """Cut rows that come in order of `place` between customers. There is at least one part."""

    def timeline(rows: pa.Table, first: int, end: int) -> Timeline:
        return Timeline(rows.set_column(0, "place", pc.subtract(rows[0], first)), end - first)

    held, first = None, 0
    for part in parts:
        if held is not None and len(part):
            end = part[0][0].as_py()  # whose rows may have begun in the part before
            cut = int(np.searchsorted(held[0].to_numpy(), end))
            yield timeline(held[:cut], first, end)
            held, first = held[cut:], end
        held = part if held is None else pa.concat_tables([held, part])
    assert held is not None
    yield timeline(held, first, customers)
