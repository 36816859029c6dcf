"""Recognising a column that has only changed its name, by the values that it holds."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.connections.arrow_reader import join_arrays
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.reason_codes import code_of
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.leaving import column_in
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.sources.column_kinds import infer_kind
from churn_pipeline.sources.table import SourceTable
from churn_pipeline.sources.values import conform, conform_ids, label_text

_COMPARED_CUSTOMERS = 20_000
_ALIKE = 0.7  # as a rank correlation, or as agreement beyond chance
_SAME_SPREAD = 0.1  # the largest gap between two distributions
_WEAK = 0.01  # the likeness of columns that share their spread, but not each customer's value


def find_renames(table: SourceTable, before: Snapshot, settings: Settings) -> dict[str, str]:
    """Return each column's new name by its old one, if the settings use either."""
    if not before.manifest.parts or (before.manifest.log and not before.manifest.source_columns):
        return {}
    then, left_table = before.manifest, settings.source.left_table
    dated = [then.history.date_column] if then.history else []
    marks = column_in(then.meaning)
    stored = [*dict.fromkeys([then.id, *dated, *marks, *then.kinds])]
    absent = [name for name in stored if name not in (*table.columns, *settings.columns.ignore)]
    absent = [name for name in absent if name != settings.spend_column]
    gone = [name for name in absent if not (left_table and name in marks)]
    were_there = {*stored, *(then.source_columns or settings.columns.ignore)}
    new = [name for name in table.columns if name not in were_there]
    renames = _in_second_table(table.beside(left_table), marks, settings) if left_table else {}
    if gone and new and {*gone, *new} & {*settings.source_columns}:
        renames |= {old: name for old in gone for name in new if code_of(old) == code_of(name)}
        renames |= {old: name for old in gone for name in new if old.lower() == name.lower()}
        renames |= _by_values(table, before, settings, renames, gone, new)
    used = {*settings.source_columns, settings.source.left_on}
    return {old: name for old, name in renames.items() if {old, name} & used}


def _in_second_table(leavers: SourceTable, marks: list[str], settings: Settings) -> dict[str, str]:
    """Match a leaving date that is gone with the one column of dates that its table now has."""
    if (
        not marks
        or marks[0] in leavers.columns
        or settings.source.left_on not in (*marks, *leavers.columns)
    ):
        return {}
    rows, _ = leavers.sample(None, 1000)
    dates = [name for name in leavers.columns if infer_kind(rows[name]) == Kind.DATE]
    dates = [name for name in dates if name == settings.source.left_on] or dates
    return {marks[0]: dates[0]} if len(dates) == 1 else {}


def _by_values(
    table: SourceTable,
    before: Snapshot,
    settings: Settings,
    known: dict[str, str],
    gone: list[str],
    new: list[str],
) -> dict[str, str]:
    then, earlier = before.manifest, before.part(0)
    earlier = earlier[:: len(earlier) // _COMPARED_CUSTOMERS + 1]
    dated = [then.history.date_column] if then.history else []
    for id_name in (
        new if then.id in gone and then.id not in known else [known.get(then.id, then.id)]
    ):
        today = _same_customers(table, earlier[0], id_name, [*new, *dated], settings)
        if today[id_name].null_count < len(today) / 2:
            break
    else:
        return {}
    renames = known | ({then.id: id_name} if then.id in gone else {})
    pairs = [
        (_likeness(before, earlier, old, today[n], settings), old, n)
        for old in gone
        for n in new
        if old not in renames
    ]
    for likeness, old, name in sorted(pairs, reverse=True):
        rivals = [p for p in pairs if p[0] and (p[1] == old or p[2] == name)]
        rivals = [p for p in rivals if p[1] not in renames and p[2] not in renames.values()]
        if (likeness, old, name) in rivals and (likeness > _WEAK or len(rivals) == 1):
            renames[old] = name
    return renames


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
        days, _ = conform(rows[dated], Kind.DATE, spelling=settings.spellings.get(str(dated)))
        rows = rows.take(pc.array_sort_indices(days.combine_chunks(), order="descending"))
    return rows.take(pc.index_in(ids, rows[id_name]))


def _likeness(
    before: Snapshot, earlier: pa.Table, old: str, raw: pa.ChunkedArray, settings: Settings
) -> float:
    then = before.manifest
    is_flag = old == then.label
    kind = Kind.CATEGORY if is_flag else then.kinds.get(old, Kind.DATE)
    zone, spelling = settings.schedule.timezone.key, settings.spellings.get(old)
    values, unreadable = conform(raw, kind, zone, spelling=spelling, name=old)
    values = label_text(raw) if is_flag else values
    if unreadable > len(values) / 20:
        return 0
    if then.history and old == then.history.date_column:
        is_known = pc.is_in(values, pa.array(then.history.dates))
        is_later = pc.greater(values, then.data_date).fill_null(False)
        return float(pc.mean(pc.or_(is_known, is_later)).as_py() > _ALIKE)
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
    # Any two flags may be true equally often, so only a varied column is known by its spread.
    has_its_spread = gap <= _SAME_SPREAD and pc.count_distinct(was).as_py() > 3
    return float(agreement) if agreement >= _ALIKE else _WEAK * has_its_spread
