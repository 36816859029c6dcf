"""Encoded rows to learn from, and their splits."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold, train_test_split

from churn_pipeline.modeling.encoding import Layout, Matrix

Places = NDArray[np.intp]
Split = tuple[Places, Places]  # the rows that are seen, and those that are not


@dataclass(frozen=True)
class Examples:
    matrix: Matrix
    layout: Layout
    classes: Places  # from 0; with two, 1 has left
    groups: Places  # rows with the same number, such as one customer's, are never split up
    weights: NDArray[np.float32]
    # As from a log: many rows of each customer, and many columns that say nearly the same.
    is_redundant: bool = False

    def __len__(self) -> int:
        return len(self.classes)

    def take(self, places: Places) -> "Examples":
        names = ("matrix", "classes", "groups", "weights")
        return replace(self, **{name: getattr(self, name)[places] for name in names})

    @property
    def rate(self) -> float:
        return float(np.average(self.classes, weights=self.weights))


def group_classes(classes: Places, groups: Places) -> tuple[Places, Places]:
    """Each row's group, numbered from 0, and each group's highest class."""
    _, of_row = np.unique(groups, return_inverse=True)
    highest = np.zeros(of_row.max() + 1, np.intp)
    np.maximum.at(highest, of_row, classes)
    return of_row, highest


def folds(classes: Places, groups: Places, count: int, seed: int) -> list[Split]:
    """Stratified. Where each row is its own group, these are scikit-learn's shuffled folds."""
    of_row, strata = group_classes(classes, groups)
    count = max(2, min(count, np.unique(strata, return_counts=True)[1].min()))
    splitter = StratifiedKFold(count, shuffle=True, random_state=seed)
    return [_rows_of(of_row, unseen) for _, unseen in splitter.split(strata, strata)]


def set_aside(classes: Places, groups: Places, share: float, seed: int) -> Split:
    """Stratified, with at least one group of each class on each side."""
    of_row, strata = group_classes(classes, groups)
    fewest = np.unique(strata, return_counts=True)[1].min()
    _, unseen = train_test_split(
        np.arange(len(strata)),
        test_size=min(max(share, 2 / fewest), max(share, 0.5), 0.9),
        stratify=strata,
        random_state=seed,
    )
    return _rows_of(of_row, unseen)


def _rows_of(of_row: Places, unseen_groups: Places) -> Split:
    is_unseen = np.isin(of_row, unseen_groups)
    return np.flatnonzero(~is_unseen), np.flatnonzero(is_unseen)
