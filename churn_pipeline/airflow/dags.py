"""The entry point for a DAG file."""

from pathlib import Path

from airflow.sdk import DAG

from churn_pipeline.airflow.approval import approval_dag
from churn_pipeline.airflow.lanes import performance_dag, scoring_dag, training_dag
from churn_pipeline.airflow.operations import operations_dag
from churn_pipeline.airflow.workspace import Workspace
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.workflows.workspace import read_settings


def workspace_dags(*folders: str | Path) -> dict[str, DAG]:
    """The workspaces' DAGs by id, for `globals().update(...)`. Reads `churn.toml` and no more."""
    found: dict[str, DAG] = {}
    for folder in map(Path, folders):
        workspace = Workspace(folder.resolve(), read_settings(folder))
        if workspace.named("scoring") in found:
            raise UsageError(
                f"{folder} would name its DAGs as another workspace does. "
                "Set airflow.dag_prefix in its churn.toml."
            )
        dags = [
            build(workspace)
            for build in (scoring_dag, training_dag, performance_dag, operations_dag)
        ]
        if workspace.settings.gate.approval:
            dags.append(approval_dag(workspace))
        found |= {dag.dag_id: dag for dag in dags}
    return found
