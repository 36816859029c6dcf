"""Forgotten customers, known only by a keyed hash of the id.

The database and the storage each have the record, so that restoring either brings nobody back.
"""

import hmac
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from secrets import token_hex

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from churn_pipeline.connections.folders import Place, read_json, write_json, write_text
from churn_pipeline.connections.ids import folded, keyed_hashes
from churn_pipeline.domain.decisions import DecisionKind
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.store.database import Tables
from churn_pipeline.store.decisions import Decisions

KEY_FILE, RECORD_FILE = "forget.key", "forgotten.json"
_STAMP_FILE = "snapshots/erasures.txt"  # their count, which goes back if that folder is restored
_BUCKETS = 2**16  # a quick first sieve, since an HMAC of every id would take seconds


@dataclass(frozen=True, kw_only=True, order=True)
class _Record:
    digest: str
    bucket: int  # negative in the record of an id's other spellings
    key_check: str


class Forgotten:
    def __init__(self, tables: Tables, folder: Place) -> None:
        self._tables, self._table, self._folder = tables, tables["forgotten"], folder

    def add(self, ids: pa.ChunkedArray, *, in_any_spelling: bool) -> None:
        """Record erasures in the database. `settle` follows once the customers' rows are gone."""
        key = self._key() or self._new_key()
        self._insert(
            _Record(
                digest=_digest(key, mark + str(customer)), bucket=bucket, key_check=_digest(key, "")
            )
            for mark, spelt, buckets in _spellings(key, ids, is_loose=in_any_spelling)
            for customer, bucket in zip(spelt.to_pylist(), buckets.tolist(), strict=True)
        )
        decisions = Decisions(self._tables)
        decisions.add(*[decisions.new(DecisionKind.FORGOTTEN)] * len(ids))

    def prepare(self) -> None:
        """Raise if the key is lost. Make one before it is needed, so that every backup has it."""
        self.require_key()
        if not self._key():
            self._new_key()

    def _new_key(self) -> str:
        with self._tables.changing_state():
            if not self._key():
                write_text(self._folder / KEY_FILE, token_hex(32))
        return self._key()

    def count(self) -> int:
        return len(self._records())

    def by_key(self) -> tuple[int, int]:
        """Return how many erasures today's key can read, and how many need one that is lost."""
        records = [record for record in self._records() if record.bucket >= 0]
        check = _digest(self._key(), "")
        readable = sum(record.key_check == check for record in records)
        # Fewer than those were given again while the key was missing, and it has since come back.
        return readable, lost if (lost := len(records) - readable) >= readable else 0

    def require_key(self) -> None:
        readable, lost = self.by_key()
        if lost:
            given = f" So far {readable:,} have been given again." if readable else ""
            raise UsageError(
                f"{self._folder / KEY_FILE} is missing or is another key, so {lost:,} forgotten "
                "customers would come back. Restore it from a backup, or give their ids again to "
                f"`churn forget`.{given}"
            )

    def among(self, ids: pa.ChunkedArray) -> NDArray[np.bool_]:
        """Return whether each is forgotten, as far as today's key can tell."""
        found = np.zeros(len(ids), bool)
        if (records := self._records()) and (key := self._key()):
            digests, wanted = {r.digest for r in records}, [r.bucket for r in records]
            for mark, spelt, buckets in _spellings(key, ids, is_loose=min(wanted) < 0):
                suspects = np.flatnonzero(np.isin(buckets, wanted))
                names = spelt.take(suspects).to_pylist()
                found[suspects] |= np.array(
                    [_digest(key, mark + str(n)) in digests for n in names], bool
                )
        return found

    def is_settled(self) -> bool:
        """Whether both have every erasure. If not, either may hold a forgotten customer's rows."""
        records, stamp = self._in_database(), self._folder / _STAMP_FILE
        is_stamped = not records or (stamp.exists() and stamp.read_text() == str(len(records)))
        return is_stamped and records == self._in_storage()

    def settle(self, *, drop_lost: bool = False) -> None:
        """Give both the whole record; with `drop_lost`, less what needs a lost key."""
        if drop_lost:
            check = _digest(self._key(), "")
            self._store(record for record in self._in_storage() if record.key_check == check)
            self._tables.change(self._table.delete().where(self._table.c.key_check != check))
        self._insert(records := self._records())
        self._store(records)
        write_text(self._folder / _STAMP_FILE, str(len(records)))

    def _insert(self, records: Iterable[_Record]) -> None:
        with self._tables.changing_state() as (connection, _):
            known = {*connection.execute(self._table.select()).scalars()}
            if new := [asdict(record) for record in {*records} if record.digest not in known]:
                connection.execute(self._table.insert(), new)

    def _store(self, records: Iterable[_Record]) -> None:
        write_json(self._folder / RECORD_FILE, [*map(asdict, sorted(records))])

    def _records(self) -> set[_Record]:
        return self._in_database() | self._in_storage()

    def _in_database(self) -> set[_Record]:
        return {*self._tables.select(_Record, self._table.select())}

    def _in_storage(self) -> set[_Record]:
        try:
            return {_Record(**record) for record in read_json(self._folder / RECORD_FILE)}
        except (FileNotFoundError, ValueError):  # the database's record then replaces it
            return set()

    def _key(self) -> str:
        file = self._folder / KEY_FILE
        return file.read_text().strip() if file.exists() else ""


def _digest(key: str, customer: object) -> str:
    return hmac.new(key.encode(), str(customer).encode(), "sha256").hexdigest()


def _spellings(
    key: str, ids: pa.ChunkedArray, *, is_loose: bool
) -> Iterator[tuple[str, pa.ChunkedArray, NDArray[np.int64]]]:
    """Yield the ids as they are and then folded, with their digests' prefix and buckets."""
    yield "", ids, (keyed_hashes(ids, key) % np.uint64(_BUCKETS)).astype(np.int64)
    if is_loose and pa.types.is_string(ids.type):
        ids = folded(ids)
        yield "\0", ids, -1 - (keyed_hashes(ids, key) % np.uint64(_BUCKETS)).astype(np.int64)
