"""Hashing ids, and looking them up."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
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


class LooseIdSet:
    """Ids as people write them. One that is nobody's own stands for all that are spelt alike."""

    def __init__(self, written: pa.ChunkedArray, everyone: Iterable[pa.ChunkedArray]) -> None:
        self._is_text = pa.types.is_string(written.type) and len(written) > 0
        if not self._is_text:
            self._exact = IdSet(written)
            return
        written = nobodys = pc.utf8_trim_whitespace(written)
        for ids in everyone:
            nobodys = nobodys.filter(pc.invert(pc.is_in(nobodys, ids)))
        self._exact, self._alike = IdSet(written), IdSet(folded(nobodys))

    def holds(self, ids: pa.ChunkedArray) -> NDArray[np.bool_]:
        if not self._is_text:
            return self._exact.holds(ids)
        return self._exact.holds(pc.utf8_trim_whitespace(ids)) | self._alike.holds(folded(ids))


def folded(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return ids without their case, their padding, and the zeros that a spreadsheet drops."""
    return pc.utf8_ltrim(pc.utf8_lower(pc.utf8_trim_whitespace(ids.cast(pa.string()))), "0")


def _buckets(ids: np.ndarray) -> NDArray[np.int64]:
    return np.asarray(ids.view(np.int64) & (2**_SIEVE_BITS - 1))


def _index(ids: np.ndarray) -> pd.Index:
    return pd.Index(ids, dtype=ids.dtype, copy=False)
