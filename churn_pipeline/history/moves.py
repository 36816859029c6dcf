"""Which customers have moved between two readings of the source."""

from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.rhythm import Move

Ids: TypeAlias = pa.ChunkedArray


@dataclass(frozen=True, kw_only=True)
class Moves:
    current: int  # at the earlier reading
    leavers: int  # likewise
    ids: dict[Move, Ids]
    doubtful: Ids  # those who have returned, and show no new activity


def within(ids: Ids, others: Ids) -> Ids:
    return ids.filter(pc.is_in(ids, others))


def without(ids: Ids, *groups: Ids) -> Ids:
    return ids.filter(pc.invert(pc.is_in(ids, joined(ids[:0], *groups))))


def joined(first: Ids, *others: Ids) -> Ids:
    return pa.chunked_array([chunk for ids in (first, *others) for chunk in ids.chunks], first.type)
