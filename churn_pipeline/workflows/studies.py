"""The workspace's own rows, for the lab."""

from churn_pipeline.lab.contest_rows import ContestRows, of_workspace
from churn_pipeline.lab.profiling import study_source, study_training_rows
from churn_pipeline.lab.study_table import StudyTable
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.sources.table import SourceTable


def rows_to_profile(workspace: Workspace) -> tuple[StudyTable, int]:
    settings = workspace.settings
    if label := workspace.archive.label_in_source:
        source = SourceTable(workspace.source, settings.source.table, settings.source.query)
        return study_source(settings, source, label)
    with workspace.some_snapshot() as snapshot:
        return study_training_rows(workspace.labels(snapshot))


def rows_to_compare(workspace: Workspace) -> ContestRows:
    with workspace.some_snapshot() as snapshot:
        return of_workspace(workspace.labels(snapshot))
