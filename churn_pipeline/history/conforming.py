"""The source's rows in the types that the settings call for, with who has left."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.domain.finding import OFF_MIDNIGHT, UNREADABLE, Finding
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.history.leaving import leaving_of
from churn_pipeline.sources.table import SourceTable
from churn_pipeline.sources.values import ARROW_TYPES, conform, conform_ids, label_text, local_times

log = logging.getLogger(__name__)

MOST_UNREADABLE_SHARE = 0.05
IsForgotten = Callable[[pa.ChunkedArray], NDArray[np.bool_]]


class ConformedSource:
    """Reads the source once. No row that is dated after `as_of` gets past it."""

    def __init__(
        self, table: SourceTable, settings: Settings, as_of: date, is_forgotten: IsForgotten | None
    ) -> None:
        self._table, self._settings, self._as_of = table, settings, as_of
        self._source, self._is_forgotten = settings.source, is_forgotten
        self._leaving, self._timezone = leaving_of(self._source), settings.schedule.timezone.key
        source = self._source
        named = (source.snapshot_date, source.started_on, source.left_on, source.last_active)
        self._key_dates = {name: Kind.DATE for name in named if name}
        self._kinds = settings.snapshot_columns | self._key_dates
        self._kinds.pop(settings.spend_column or "", None)
        self._unreadable: Counter[str] = Counter()
        self._readable: Counter[str] = Counter()
        self._moments: dict[str, set[np.datetime64]] = defaultdict(set)
        left_table = self._source.left_table
        self._leavers = table.beside(left_table) if left_table else None
        self.missing = [name for name in settings.source_columns if name not in table.columns]
        if self._leavers:
            wanted = (self._source.id, str(self._source.left_on))
            self.missing += [name for name in wanted if name not in self._leavers.columns]

    def parts(self) -> Iterator[pa.Table]:
        """Yield the id, the label, and then the snapshot's columns and the key dates."""
        source, count = self._source, 0
        listed = self._listed_leavers()
        categories = [name for name, kind in self._kinds.items() if kind == Kind.CATEGORY]
        for raw in self._table.parts(self._settings.source_columns, categories):
            count += len(raw)
            log.debug("Extracting: %s rows", f"{count:,}")
            if source.snapshot_date:
                days, _ = self._read(source.snapshot_date, raw[source.snapshot_date])
                self._unreadable[source.snapshot_date] += days.null_count
                raw = raw.filter(pc.less_equal(days, self._as_of))
            ids = conform_ids(raw[source.id], source.id_type, source.id)
            if self._is_forgotten and (forgotten := self._is_forgotten(ids)).any():
                raw, ids = raw.filter(~forgotten), ids.filter(~forgotten)
            columns = {n: self._conform(n, raw[n]) for n in self._kinds if n in raw.column_names}
            if listed is not None:
                columns[str(source.left_on)] = listed[1].take(pc.index_in(ids, listed[0]))
            rows = pa.table({source.id: ids} | columns)
            if source.label:
                label = label_text(raw[source.label])
            else:
                has_left = self._leaving.has_left(rows, self._as_of)
                label = pc.if_else(has_left, source.positive_text, "0")
            yield rows.add_column(1, source.label_column, label)

    def nothing(self) -> pa.Table:
        """Return a part with no rows."""
        source, empty = self._source, pa.chunked_array([], pa.string())
        columns = {name: empty.cast(ARROW_TYPES[kind]) for name, kind in self._kinds.items()}
        ids = conform_ids(empty, source.id_type, source.id)
        return pa.table({source.id: ids, source.label_column: empty} | columns)

    def _listed_leavers(self) -> pa.Table | None:
        """Return each id of the second table, with its first leaving date."""
        if self._leavers is None:
            return None
        source, name = self._source, str(self._source.left_on)
        nothing = pa.table({source.id: pa.nulls(0), name: pa.nulls(0)})
        found = pa.concat_tables(
            pa.table(
                {
                    "id": conform_ids(raw[source.id], source.id_type, source.id),
                    "day": self._leaving.marks(pa.table({name: self._conform(name, raw[name])})),
                }
            )
            for raw in (nothing, *self._leavers.parts([source.id, name]))
        )
        return found.drop_null().group_by("id").aggregate([("day", "min")])

    def findings(self) -> list[Finding]:
        unreadable = [
            Finding(
                subject=name,
                rule=UNREADABLE,
                detail=f"{count:,} of {present:,} values cannot be read as a {self._kinds[name]}",
                # One unreadable key date could put a leaver on the list.
                critical=name in self._key_dates or count > MOST_UNREADABLE_SHARE * present,
            )
            for name, count in (+self._unreadable).items()
            for present in [count + self._readable[name]]
        ]
        detail = (
            f"every value falls just off midnight in {self._timezone}, as days that began in "
            "another time zone do, and may be read as the day before. Set schedule.timezone in "
            "churn.toml to that zone"
        )
        return unreadable + [
            Finding(subject=name, rule=OFF_MIDNIGHT, detail=detail, critical=False)
            for name, moments in self._moments.items()
            if _are_foreign_midnights(np.array([*moments], "datetime64[s]"))
        ]

    def _read(self, name: str, raw: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
        spelling = self._settings.spellings.get(name)
        return conform(raw, self._kinds[name], self._timezone, spelling=spelling, name=name)

    def _conform(self, name: str, raw: pa.ChunkedArray) -> pa.ChunkedArray:
        values, unreadable = self._read(name, raw)
        self._unreadable[name] += unreadable
        self._readable[name] += len(values) - values.null_count
        if self._kinds[name] == Kind.DATE:
            local = local_times(
                pa.chunked_array([raw[:: len(raw) // 1000 + 1].unique()]), self._timezone
            )
            self._moments[name].update(() if local is None else local.drop_null().to_numpy())
        return values


def _are_foreign_midnights(moments: NDArray[np.datetime64]) -> bool:
    """Whether local times are all the start of a day that has begun in a zone further east."""
    next_days = moments.astype("datetime64[D]") + 1
    seconds = (next_days - moments).astype(int)
    # Summer time moves a zone by an hour, and zones differ by quarters of one.
    if not len(moments) or np.ptp(seconds) > 3600 or (seconds % 900).any():
        return False
    # A job may well stamp its rows at noon, but hardly on the last day of each month alone.
    begin_months = (next_days == next_days.astype("datetime64[M]")).all()
    return bool(seconds.max() <= (14 if begin_months else 4) * 3600)
