"""Hashing ids, and looking them up."""

import hashlib

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.util import hash_array

_SIEVE_BITS = 22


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
        ids = np.concatenate([group.to_numpy() for group in groups])
        self._index = _index(ids).unique()
        # A flag for each bucket of whole numbers spares most of them the slower, exact look-up.
        self._sieve = None
        if ids.dtype.kind in "iu":
            self._sieve = np.zeros(2**_SIEVE_BITS, bool)
            self._sieve[_buckets(ids)] = True

    def holds(self, ids: pa.ChunkedArray) -> NDArray[np.bool_]:
        found = np.zeros(len(ids), bool)
        if len(self._index):
            asked = ids.to_numpy()
            likely = slice(None) if self._sieve is None else self._sieve[_buckets(asked)].nonzero()
            found[likely] = self._index.get_indexer(_index(asked[likely])) >= 0
        return found


def _buckets(ids: np.ndarray) -> NDArray[np.int64]:
    return np.asarray(ids.view(np.int64) & (2**_SIEVE_BITS - 1))


def _index(ids: np.ndarray) -> pd.Index:
    return pd.Index(ids, dtype=ids.dtype, copy=False)
