"""Working out what each column is, and which are no use to a model."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Spelling
from churn_pipeline.sources.column_names import is_named_like_a_key, is_personal
from churn_pipeline.sources.text import as_text
from churn_pipeline.sources.values import conform

READABLE = 0.98


def infer_kind(values: pa.ChunkedArray, spelling: Spelling | None = None) -> Kind:
    if pc.any(pc.match_substring_regex(as_text(values[:5000]), r"^0\d+$")).as_py():
        return Kind.CATEGORY  # codes such as 007 are not quantities
    for kind in (Kind.BOOLEAN, Kind.NUMBER, Kind.DATE):
        conformed, unreadable = conform(values, kind, spelling=spelling)
        readable = len(conformed) - conformed.null_count
        if kind == Kind.BOOLEAN:
            # "Yes" beside "Unknown" or "None" is a pair of categories, not a constant with gaps.
            if not unreadable and pc.count_distinct(conformed).as_py() == 2:
                return kind
        elif readable and readable >= READABLE * (readable + unreadable):
            return kind
    return Kind.CATEGORY


def why_useless(name: str, values: pa.ChunkedArray, kind: Kind, table_rows: int) -> str | None:
    """Judge conformed `values`, a sample in source order of a table with `table_rows` rows."""
    present = values.drop_null()
    distinct = pc.count_distinct(present).as_py()
    if distinct == 0:
        return "empty"
    if distinct == 1 and not values.null_count:
        return "constant"
    if kind == Kind.CATEGORY:
        personal = distinct > 50 and is_personal(name)
        if personal or (distinct > 30 and distinct > 0.2 * len(present)):
            return "names or other near-unique text"
    if kind == Kind.NUMBER and distinct > 30 and distinct >= 0.98 * len(present):
        numbers = present.to_numpy()
        if (numbers == np.floor(numbers)).all():
            counts_rows = np.ptp(numbers) < 1.5 * table_rows
            rises_with_rows = np.mean(np.diff(numbers) > 0) > 0.98
            if counts_rows or is_named_like_a_key(name) or (rises_with_rows and numbers[0] <= 1):
                return "a row number or another identifier"
    return None
