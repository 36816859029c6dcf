"""Forgotten customers, known only by a keyed hash of the id."""

import hmac
from dataclasses import dataclass
from functools import cached_property
from secrets import token_hex

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from churn_pipeline.connections.folders import Place, write_text
from churn_pipeline.connections.ids import keyed_hashes
from churn_pipeline.domain.decisions import DecisionKind
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.store.database import Tables
from churn_pipeline.store.decisions import Decisions

KEY_FILE = "forget.key"
_BUCKETS = 2**16  # a quick first sieve, since an HMAC of every id would take seconds


@dataclass(frozen=True, kw_only=True)
class _Record:
    digest: str
    bucket: int
    key_check: str


class Forgotten:
    def __init__(self, tables: Tables, folder: Place) -> None:
        self._tables, self._file = tables, folder / KEY_FILE

    def add(self, customer: int | str) -> None:
        table = self._tables["forgotten"]
        with self._tables.changing_state() as (connection, _):
            if not (self._file.exists() or connection.execute(table.select().limit(1)).first()):
                write_text(self._file, token_hex(32))
        self._records()
        digest, ids = (
            self._digest(customer),
            pa.chunked_array([[customer]], self._tables.arrow_id_type),
        )
        record = {"bucket": int(self._buckets(ids)[0]), "key_check": self._digest("")}
        with self._tables.changing_state() as (connection, _):
            connection.execute(table.delete().filter_by(digest=digest))
            connection.execute(table.insert().values(digest=digest, **record))
            connection.execute(Decisions(self._tables).new(DecisionKind.FORGOTTEN))

    def count(self) -> int:
        return len(self._tables.select(_Record, self._tables["forgotten"].select()))

    def among(self, ids: pa.ChunkedArray) -> NDArray[np.bool_]:
        found = np.zeros(len(ids), bool)
        if records := self._records():
            digests = {record.digest for record in records}
            suspects = np.flatnonzero(np.isin(self._buckets(ids), [r.bucket for r in records]))
            found[suspects] = [self._digest(i) in digests for i in ids.take(suspects).to_pylist()]
        return found

    def _records(self) -> list[_Record]:
        records = self._tables.select(_Record, self._tables["forgotten"].select())
        if records and not (self._file.exists() and records[0].key_check == self._digest("")):
            raise UsageError(
                f"{self._file} is missing or is another key, so forgotten customers would come "
                "back. Restore it from a backup."
            )
        return records

    @cached_property
    def _key(self) -> str:
        return self._file.read_text().strip()

    def _digest(self, customer: object) -> str:
        return hmac.new(self._key.encode(), str(customer).encode(), "sha256").hexdigest()

    def _buckets(self, ids: pa.ChunkedArray) -> NDArray[np.uint64]:
        return keyed_hashes(ids, self._key) % np.uint64(_BUCKETS)
