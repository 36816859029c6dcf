"""Every table that a workspace reads."""

from typing import NamedTuple

from churn_pipeline.connections.databases import Database
from churn_pipeline.domain.settings import Settings
from churn_pipeline.sources.table import SourceTable


class NeededTable(NamedTuple):
    table: SourceTable
    id: str
    columns: list[str]


def source_tables(database: Database, settings: Settings) -> list[NeededTable]:
    source = settings.source
    tables = [
        NeededTable(SourceTable(database, e.table, None), e.id, e.columns) for e in source.events
    ]
    if source.has_table:
        main = SourceTable(database, source.table, source.query)
        tables.insert(0, NeededTable(main, source.id, settings.source_columns))
    return tables
