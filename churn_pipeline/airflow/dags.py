"""The entry point for a DAG file."""

from pathlib import Path

from airflow.sdk import DAG

from churn_pipeline.airflow.approval import approval_dag
from churn_pipeline.airflow.operations import operations_dag
from churn_pipeline.airflow.scoring import scoring_dag
from churn_pipeline.airflow.training import training_dag
from churn_pipeline.airflow.workspace import Workspace
from churn_pipeline.workflows.workspace import read_settings


def workspace_dags(folder: str | Path) -> dict[str, DAG]:
    """A workspace's DAGs by id, for `globals().update(...)`. Reads `churn.toml` and no more."""
    workspace = Workspace(Path(folder).resolve(), read_settings(Path(folder)))
    dags = [build(workspace) for build in (scoring_dag, training_dag, operations_dag)]
    if workspace.settings.gate.approval:
        dags.append(approval_dag(workspace))
    return {dag.dag_id: dag for dag in dags}
