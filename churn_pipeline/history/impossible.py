"""A few impossible values become gaps. They stay in the files, and are blanked on reading."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.sources.text import keep_where

Range = tuple[float | None, float | None]  # the least and the most that a column can hold
MOST_IMPOSSIBLE_SHARE = 0.001


def count_impossible(values: pa.ChunkedArray, possible: Range) -> int:
    return pc.sum(pc.invert(_is_possible(values, possible))).as_py() or 0


def are_few(impossible: int, present: int) -> bool:
    return 0 < impossible <= max(MOST_IMPOSSIBLE_SHARE * present, 1)


def blanked(rows: pa.Table, ranges: dict[str, Range]) -> pa.Table:
    for name in ranges.keys() & {*rows.column_names}:
        values = keep_where(_is_possible(rows[name], ranges[name]), rows[name])
        rows = rows.set_column(rows.column_names.index(name), name, values)
    return rows


def _is_possible(values: pa.ChunkedArray, possible: Range) -> Any:
    least, most = possible
    is_enough = pc.greater_equal(values, -float("inf") if least is None else least)
    return is_enough if most is None else pc.and_(is_enough, pc.less_equal(values, most))
