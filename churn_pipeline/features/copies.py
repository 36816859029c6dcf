"""Copies of one customer under other ids, which a model could learn by heart."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.util import hash_array

Places = NDArray[np.intp]

_BY_CHANCE = 0.01  # rows expected to have such values, if the columns were independent
_MOST_COPIES = 50  # more rows than that are a kind of customer, such as those who never logged in
_SUBSETS, _MOST_COMPARED_CELLS = 12, 5_000_000
_FEWEST_LEAVERS, _NEARLY_ALL = 5, 0.9


def originals(features: pa.Table, left: NDArray[np.generic]) -> Places:
    """Return, for each row, the place of the first row that is of the same customer.

    Rows are copies if they have one label and share values that would not meet by chance: in all
    columns, or in most if rows that are so alike hardly ever differ in their label.
    """
    count, width = len(features), features.num_columns
    first = np.arange(count)
    if not (count and width):
        return first
    hashes, surprise = np.empty((width, count), np.uint64), np.empty((width, count), np.float32)
    for place, values in enumerate(features.columns):
        values = values.cast(pa.string()) if pa.types.is_dictionary(values.type) else values
        codes = pc.index_in(values, values.unique()).to_numpy()
        hashes[place] = hash_array(codes.astype(np.int64) * width + place)
        surprise[place] = np.log(count / np.bincount(codes))[codes]
    random, subsets = np.random.default_rng(0), [np.arange(width)]
    for turn in range(_SUBSETS if count * width <= _MOST_COMPARED_CELLS else 0):
        subsets.append(random.permutation(width)[: max(width * (2 if turn % 2 else 3) // 4, 1)])
    subsets += [
        np.delete(subsets[0], p) for p in range(width) if len(subsets) > 1 and 1 < width <= _SUBSETS
    ]
    for columns in subsets:
        rare = np.flatnonzero(surprise[columns].sum(axis=0) > np.log(count / _BY_CHANCE))
        _, starts, group, sizes = np.unique(
            hashes[columns].sum(axis=0)[rare],
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        leader = rare[starts][group]
        is_alike = (sizes > 1) & (sizes <= _MOST_COPIES)
        is_copied = is_alike & (np.bincount(group, left[rare] != left[leader], len(sizes)) == 0)
        with_leavers = is_alike & (np.bincount(group, left[rare] != 0, len(sizes)) > 0)
        agreeing = (is_copied & with_leavers).sum()
        if len(columns) == width or agreeing >= max(
            _FEWEST_LEAVERS, _NEARLY_ALL * with_leavers.sum()
        ):
            copies = rare[is_copied[group]]
            first[copies] = np.minimum(first[copies], leader[is_copied[group]])
    while (first[first] != first).any():
        first = first[first]
    return first


def is_original(features: pa.Table, left: NDArray[np.generic]) -> NDArray[np.bool_]:
    return np.asarray(originals(features, left) == np.arange(len(features)))
