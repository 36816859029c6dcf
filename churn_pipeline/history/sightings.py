"""Who was present, and with which mark, kept as the differences between one night and the next.

A file has two rows for each customer whose mark or presence changed: how they were on the earlier
night, and how they are on the later. Each row is true by itself, so it outlives both snapshots.
"""

from collections.abc import Iterator, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.connections.folders import Place, children
from churn_pipeline.connections.ids import IdSet, id_numbers
from churn_pipeline.history.leaving import LONG_AGO, Leaving
from churn_pipeline.history.protocol import ID, MARK, SEEN_ON
from churn_pipeline.history.snapshots import Snapshot

IS_PRESENT, IS_CHANGE = "is_present", "is_change"
_NO_MARK = 2**23  # in days, which is later than any date
_SPREAD = np.uint64(0x9E3779B97F4A7C15)  # the golden ratio, which sets neighbouring ids far apart


class Link(NamedTuple):
    """Two nights that were compared, by the ids of their runs, which begin with their dates."""

    later: str
    earlier: str

    @property
    def file_name(self) -> str:
        return f"{self.later}.{self.earlier}.parquet"

    @property
    def day(self) -> date:
        return date.fromisoformat(self.later[:8])


def stored_links(folder: Place) -> dict[Link, Place]:
    return {Link(*file.name.split(".")[:2]): file for file in children(folder, ".parquet")}


def has_marks(snapshot: Snapshot, leaving: Leaving) -> bool:
    """Release 0.1.0 stored a column of leaving dates only if it was also learned from."""
    return leaving.column in (None, *snapshot.manifest.columns)


def marks_in(snapshot: Snapshot, leaving: Leaving) -> Iterator[pa.Table]:
    """Yield `customer_id` and `mark`, part by part."""
    for part in snapshot.parts([snapshot.manifest.id, *filter(None, [leaving.column])]):
        yield pa.table({ID: part[0], MARK: leaving.marks(part)})


def sightings(marks: pa.Table, day: date, *, is_change: bool, is_present: bool = True) -> pa.Table:
    constants = {SEEN_ON: day, IS_PRESENT: is_present, IS_CHANGE: is_change}
    repeated = {name: pa.repeat(value, len(marks)) for name, value in constants.items()}
    return pa.table({ID: marks[ID], MARK: marks[MARK]} | repeated)


def compare(earlier: Snapshot, later: Snapshot, leaving: Leaving) -> pa.Table:
    """Return the sightings of everyone whose mark or presence differs between two snapshots.

    This runs every night, and sorting eight bytes a row is several times as fast as a join.
    """
    prints, filled = np.empty(earlier.manifest.rows + later.manifest.rows, np.uint64), 0
    for snapshot in (earlier, later):
        for part in marks_in(snapshot, leaving):
            prints[filled : filled + len(part)] = _fingerprints(part)
            filled += len(part)
            nobody = part.schema.empty_table()
    prints = prints[:filled]
    prints.sort()
    is_new_value = np.concatenate([[True], prints[1:] != prints[:-1], [True]])
    unpaired = prints[is_new_value[:-1] & is_new_value[1:]]
    del prints, is_new_value

    wanted = IdSet(pa.chunked_array([unpaired]))

    def changed_in(snapshot: Snapshot) -> pa.Table:
        found = [nobody]
        for part in marks_in(snapshot, leaving) if len(unpaired) else ():
            found.append(part.filter(wanted.holds(pa.chunked_array([_fingerprints(part)]))))
        return pa.concat_tables(found)

    was, now = changed_in(earlier), changed_in(later)
    gone = was[ID].filter(pc.invert(pc.is_in(was[ID], now[ID])))
    absence = pa.scalar(None if leaving.keeps_leavers else LONG_AGO, pa.date32())
    absent = pa.table({ID: gone, MARK: pa.repeat(absence, len(gone))})
    return pa.concat_tables(
        [
            sightings(was, earlier.manifest.data_date, is_change=False),
            sightings(now, later.manifest.data_date, is_change=True),
            sightings(absent, later.manifest.data_date, is_change=True, is_present=False),
        ]
    )


def composed(steps: Sequence[pa.Table], earlier: date, later: date) -> pa.Table:
    """Return the sightings between two nights, from those of each step on the way."""
    rows = pa.concat_tables(step.sort_by(IS_CHANGE) for step in steps)  # so, in order of time
    ids, backwards = rows[ID], rows[::-1]
    first = rows.take(pc.index_in(ids.unique(), ids))
    last = backwards.take(pc.index_in(ids.unique(), backwards[ID]))
    # Whoever first shows as a change was not there before it.
    was_there = pc.invert(first[IS_CHANGE])
    marks = (side[MARK].fill_null(date.min) for side in (first, last))
    differs = pc.or_(
        pc.not_equal(was_there, last[IS_PRESENT]), pc.and_(was_there, pc.not_equal(*marks))
    )
    now = last.filter(differs)
    return pa.concat_tables(
        [
            sightings(first.filter(pc.and_(differs, was_there)), earlier, is_change=False),
            now.set_column(now.column_names.index(SEEN_ON), SEEN_ON, pa.repeat(later, len(now))),
        ]
    )


def _fingerprints(marks: pa.Table) -> NDArray[np.uint64]:
    days = marks[MARK].cast(pa.int32()).fill_null(_NO_MARK).to_numpy()
    return np.asarray(id_numbers(marks[ID]) * _SPREAD + days.view(np.uint32))
