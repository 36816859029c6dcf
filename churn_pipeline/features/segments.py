"""The segments that lists, performance and impact are reported by."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.features.bands import MISSING, as_numbers, band
from churn_pipeline.sources.column_names import is_age

Segments = dict[str, tuple[list[str], NDArray[np.intp]]]  # for each column: names, and each row's

_MOST_COLUMNS = 10
_AGE_BANDS = ["under 30", "30 to 44", "45 to 59", "60 or over", MISSING]


def segment_columns(settings: Settings) -> dict[str, Kind]:
    """Return the columns that the settings single out, and then other categories and flags."""
    kinds, columns = settings.snapshot_columns, settings.columns
    first = [
        settings.at_risk.per,
        *columns.audit_only,
        *columns.protected,
        *filter(is_age, columns.read),
    ]
    others = [n for kind in (Kind.CATEGORY, Kind.BOOLEAN) for n in columns.read if kinds[n] == kind]
    chosen = [name for name in dict.fromkeys([*first, *others]) if name and name in kinds]
    return {name: kinds[name] for name in chosen[:_MOST_COLUMNS]}


def segments_of(settings: Settings, rows: pa.Table) -> Segments:
    """Return the segments of each of those columns that the rows have."""
    found = {}
    for name, kind in segment_columns(settings).items():
        if name not in rows.column_names:
            continue
        if kind == Kind.NUMBER and is_age(name):  # in the same bands from list to list
            ages = as_numbers(rows[name])
            found[name] = _AGE_BANDS, np.where(np.isnan(ages), 4, np.digitize(ages, [30, 45, 60]))
            continue
        is_in_days = kind == Kind.DATE and not pa.types.is_date(rows[name].type)
        banding = band(rows[name], Kind.NUMBER if is_in_days else kind, ranges=4)
        found[name] = banding.names, banding.codes
    return found
