"""The source's rows in the types that the settings call for, with who has left."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.domain.finding import UNREADABLE, Finding
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.sources.table import SourceTable
from churn_pipeline.sources.values import conform, conform_ids, keep_where, label_text

log = logging.getLogger(__name__)

MOST_UNREADABLE_SHARE = 0.05
ID, LEFT_ON = "customer_id", "left_on"
IsForgotten = Callable[[pa.ChunkedArray], NDArray[np.bool_]]


class ConformedSource:
    """Reads the source once. Nothing dated after `as_of` gets past it."""

    def __init__(
        self, source: SourceTable, settings: Settings, as_of: date, is_forgotten: IsForgotten | None
    ) -> None:
        self._is_forgotten = is_forgotten
        self._source, self._settings, self._as_of = source, settings, as_of
        told = settings.source
        named = (told.snapshot_date, told.left_on, told.last_active)
        self._key_dates = {name: Kind.DATE for name in named if name}
        self._kinds = settings.snapshot_columns | self._key_dates
        self._unreadable: Counter[str] = Counter()
        self._readable: Counter[str] = Counter()
        self._leavers = source.beside(told.left_table) if told.left_table else None
        self.missing = [name for name in settings.source_columns if name not in source.columns]
        if self._leavers:
            wanted = (told.id, str(told.left_on))
            self.missing += [name for name in wanted if name not in self._leavers.columns]

    def parts(self) -> Iterator[pa.Table]:
        """The id, the label, and then the snapshot's columns and the key dates."""
        told, count = self._settings.source, 0
        listed = self._listed_departures()
        for raw in self._source.parts(self._settings.source_columns):
            count += len(raw)
            log.debug("Extracting: %s rows", f"{count:,}")
            if told.snapshot_date:
                days, _ = conform(raw[told.snapshot_date], Kind.DATE)
                self._unreadable[told.snapshot_date] += days.null_count
                raw = raw.filter(pc.less_equal(days, self._as_of))
            ids = conform_ids(raw[told.id], told.id_type, told.id)
            if self._is_forgotten and (forgotten := self._is_forgotten(ids)).any():
                raw, ids = raw.filter(~forgotten), ids.filter(~forgotten)
            columns = {n: self._conform(n, raw[n]) for n in self._kinds if n in raw.column_names}
            if listed is not None:
                places = pc.index_in(ids, listed[ID].cast(ids.type))
                columns[str(told.left_on)] = listed[LEFT_ON].take(places)
            elif told.left_on:
                columns[told.left_on] = self._so_far(columns[told.left_on])
            label = label_text(raw[told.label]) if told.label else self._label(columns, len(ids))
            yield pa.table({told.id: ids, told.label_column: label} | columns)

    def _listed_departures(self) -> pa.Table | None:
        """From the second table, each leaver's first date."""
        if self._leavers is None:
            return None
        told, name = self._settings.source, str(self._settings.source.left_on)
        nothing = pa.table({told.id: pa.nulls(0), name: pa.nulls(0)})
        found = pa.concat_tables(
            pa.table(
                {
                    ID: conform_ids(raw[told.id], told.id_type, told.id),
                    LEFT_ON: self._so_far(self._conform(name, raw[name])),
                }
            )
            for raw in (nothing, *self._leavers.parts([told.id, name]))
        )
        return first_departures(found)

    def findings(self) -> list[Finding]:
        return [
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

    def _conform(self, name: str, raw: pa.ChunkedArray) -> pa.ChunkedArray:
        values, unreadable = conform(raw, self._kinds[name])
        self._unreadable[name] += unreadable
        self._readable[name] += len(values) - values.null_count
        return values

    def _so_far(self, days: pa.ChunkedArray) -> pa.ChunkedArray:
        return keep_where(pc.less_equal(days, self._as_of), days)

    def _label(self, columns: dict[str, pa.ChunkedArray], rows: int) -> pa.ChunkedArray:
        told = self._settings.source
        if told.left_on:
            has_left = columns[told.left_on].is_valid()
        elif told.last_active:
            day = columns[told.snapshot_date] if told.snapshot_date else pa.scalar(self._as_of)
            idle = pc.days_between(columns[told.last_active], day)
            has_left = pc.greater_equal(idle, told.inactive_days)
        else:
            has_left = pa.nulls(rows, pa.bool_())
        return pc.if_else(has_left, told.positive_text, "0")


def first_departures(departures: pa.Table) -> pa.Table:
    first = departures.drop_null().group_by(ID, use_threads=False).aggregate([(LEFT_ON, "min")])
    return pa.table({ID: first[ID], LEFT_ON: first[f"{LEFT_ON}_min"]})
