"""A fast keyed hash of ids. Never change it: control groups and erasures depend on it."""

import hashlib

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pandas.util import hash_array


def keyed_hashes(ids: pa.ChunkedArray, key: str) -> NDArray[np.uint64]:
    digest = hashlib.sha256(key.encode()).hexdigest()[:16]
    if pa.types.is_integer(ids.type):
        mixed = ids.fill_null(0).to_numpy().view(np.uint64) ^ np.uint64(int(digest, 16))
        return np.asarray(hash_array(hash_array(mixed)))
    return np.asarray(hash_array(ids.fill_null("").to_numpy(), hash_key=digest, categorize=False))
