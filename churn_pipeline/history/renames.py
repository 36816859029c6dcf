"""Recognising a column that has only changed its name, by the values that it holds."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.connections.arrow_reader import join_arrays
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.leaving import column_in
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.sources.table import SourceTable
from churn_pipeline.sources.values import conform, conform_ids, label_text

_COMPARED_CUSTOMERS = 20_000
_ALIKE = 0.7  # as a rank correlation, or as agreement beyond chance
_SAME_SPREAD = 0.1  # the largest gap between two distributions
_WEAK = 0.01  # the likeness of columns that share their spread, but not each customer's value


def find_renames(table: SourceTable, before: Snapshot, settings: Settings) -> dict[str, str]:
    """Return each column's new name by its old one, if the settings use either."""
    then = before.manifest
    keys = [*([then.history.date_column] if then.history else []), *column_in(then.meaning)]
    stored = [*dict.fromkeys([then.id, *keys, *then.kinds])]
    if settings.source.left_table:
        stored = [name for name in stored if name not in column_in(then.meaning)]
    gone = [name for name in stored if name not in (*table.columns, *settings.columns.ignore)]
    were_there = {*stored, *(then.source_columns or settings.columns.ignore)}
    new = [name for name in table.columns if name not in were_there]
    if not (gone and new and {*gone, *new} & {*settings.source_columns}):
        return {}

    earlier = before.part(0)
    earlier = earlier[:: len(earlier) // _COMPARED_CUSTOMERS + 1]
    for id_name in new if then.id in gone else [then.id]:
        dated = [then.history.date_column] if then.history else []
        today = _same_customers(table, earlier[0], id_name, [*new, *dated], settings)
        if today[id_name].null_count < len(today) / 2:
            break
    else:
        return {}
    renames = {then.id: id_name} if then.id in gone else {}
    pairs = [
        (_likeness(before, earlier, old, today[name], settings), old, name)
        for old in gone
        for name in new
        if old != then.id and name != id_name
    ]
    for likeness, old, name in sorted(pairs, reverse=True):
        rivals = [p for p in pairs if p[0] and (p[1] == old or p[2] == name)]
        rivals = [p for p in rivals if p[1] not in renames and p[2] not in renames.values()]
        if (likeness, old, name) in rivals and (likeness > _WEAK or len(rivals) == 1):
            renames[old] = name
    return {old: name for old, name in renames.items() if {old, name} & {*settings.source_columns}}


def _same_customers(
    table: SourceTable, ids: pa.ChunkedArray, id_name: str, columns: list[str], settings: Settings
) -> pa.Table:
    """Return the source's row for each of `ids`: of a dated source, the latest."""
    names = [name for name in dict.fromkeys([id_name, *columns]) if name in table.columns]

    def matching() -> Iterator[pa.Table]:
        for part in table.parts(names):
            found = conform_ids(part[0], settings.source.id_type, id_name)
            yield part.set_column(0, id_name, found).filter(pc.is_in(found, ids))

    try:
        parts = [*matching()]
    except UsageError:  # this column holds no ids
        parts = []
    rows = pa.table(
        {
            n: join_arrays([ids[:0] if n == id_name else pa.nulls(0), *(p[n] for p in parts)])
            for n in names
        }
    )
    if (dated := settings.source.snapshot_date) in names:
        days, _ = conform(rows[dated], Kind.DATE)
        rows = rows.take(pc.array_sort_indices(days.combine_chunks(), order="descending"))
    return rows.take(pc.index_in(ids, rows[id_name]))


def _likeness(
    before: Snapshot, earlier: pa.Table, old: str, raw: pa.ChunkedArray, settings: Settings
) -> float:
    then = before.manifest
    is_flag = old == then.label
    kind = Kind.CATEGORY if is_flag else then.kinds.get(old, Kind.DATE)
    values, unreadable = conform(raw, kind, settings.schedule.timezone.key)
    values = label_text(raw) if is_flag else values
    if unreadable > len(values) / 20:
        return 0
    if old not in earlier.column_names or earlier[old].null_count == len(earlier):
        return _WEAK  # a dated source's key columns are not among today's rows
    was = earlier[old].cast(values.type)
    if kind in {Kind.CATEGORY, Kind.BOOLEAN}:
        known = pa.chunked_array([*was.chunks, *values.chunks]).unique()
        a, b = (pc.index_in(side, known).to_numpy() for side in (was, values))
        shares = [np.bincount(side, minlength=len(known)) / len(side) for side in (a, b)]
        by_chance = shares[0] @ shares[1]
        agreement = (np.mean(a == b) - by_chance) / max(1 - by_chance, 1e-9)
        gap = np.abs(shares[0] - shares[1]).sum() / 2
    else:
        from scipy.stats import ks_2samp

        plain = (side.cast(pa.int32()) if kind == Kind.DATE else side for side in (was, values))
        both = pa.table(dict(zip("ab", plain, strict=True))).drop_null().to_pandas()
        if not len(both):
            return 0
        agreement = both.corr("spearman").fillna(0).iloc[0, 1]
        gap = ks_2samp(both["a"], both["b"], method="asymp").statistic
    return float(agreement) if agreement >= _ALIKE else _WEAK * bool(gap <= _SAME_SPREAD)
