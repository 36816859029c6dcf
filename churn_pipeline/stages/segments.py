"""The segments that lists, performance and impact are reported by."""

import pyarrow as pa

from churn_pipeline.domain.schema import Kind
from churn_pipeline.ingest.column_kinds import is_age
from churn_pipeline.modeling.performance import Segments
from churn_pipeline.quality.bands import band
from churn_pipeline.stages.context import Context

_MOST_COLUMNS = 10


def segment_columns(context: Context) -> dict[str, Kind]:
    """Those that the settings single out, and then the other categories and yes/no columns."""
    settings = context.settings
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


def segments_of(context: Context, rows: pa.Table) -> Segments:
    found = {}
    for name, kind in segment_columns(context).items():
        is_an_age = kind == Kind.DATE and not pa.types.is_date(rows[name].type)
        banding = band(rows[name], Kind.NUMBER if is_an_age else kind, ranges=4)
        found[name] = banding.names, banding.codes
    return found
