"""Hashing ids, and looking them up."""

import hashlib

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.util import hash_array


def keyed_hashes(ids: pa.ChunkedArray, key: str) -> NDArray[np.uint64]:
    """Never change this: control groups and erasures depend on it."""
    digest = hashlib.sha256(key.encode()).hexdigest()[:16]
    if pa.types.is_integer(ids.type):
        mixed = ids.fill_null(0).to_numpy().view(np.uint64) ^ np.uint64(int(digest, 16))
        return np.asarray(hash_array(hash_array(mixed)))
    return np.asarray(hash_array(ids.fill_null("").to_numpy(), hash_key=digest, categorize=False))


def id_numbers(ids: pa.ChunkedArray) -> NDArray[np.uint64]:
    """Equal for equal ids, and hardly ever for others."""
    if pa.types.is_integer(ids.type):
        return np.asarray(ids.fill_null(0).to_numpy().view(np.uint64))
    return keyed_hashes(ids, "")


class IdSet:
    """Indexed once, to be asked about part after part."""

    def __init__(self, *groups: pa.ChunkedArray) -> None:
        index = _index(np.concatenate([ids.to_numpy() for ids in groups]))
        self._index = index if index.is_unique else index.unique()

    def holds(self, ids: pa.ChunkedArray) -> NDArray[np.bool_]:
        if not len(self._index):
            return np.zeros(len(ids), bool)
        return np.asarray(self._index.get_indexer(_index(ids.to_numpy())) >= 0)


def _index(ids: np.ndarray) -> pd.Index:
    return pd.Index(ids, dtype=ids.dtype, copy=False)
