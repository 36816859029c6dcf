"""The entry point for a DAG file."""

from pathlib import Path

from churn_pipeline.airflow.versions import CronTriggerTimetable  # first, to refuse an old Airflow

# isort: split
from airflow.sdk import DAG, task

from churn_pipeline.airflow import manuals
from churn_pipeline.airflow.approval import approval_dag
from churn_pipeline.airflow.broken_settings import settings_for_dags
from churn_pipeline.airflow.lanes import performance_dag, scoring_dag, training_dag
from churn_pipeline.airflow.operations import operations_dag
from churn_pipeline.airflow.workspace import Workspace
from churn_pipeline.domain.errors import UsageError


def workspace_dags(*folders: str | Path) -> dict[str, DAG]:
    """The workspaces' DAGs by id, for `globals().update(...)`. Reads `churn.toml` and no more."""
    found: dict[str, DAG] = {}
    for folder in map(Path, folders):
        settings, mistake = settings_for_dags(folder)
        workspace = Workspace(folder.resolve(), settings)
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
        if mistake:
            dags.append(_wrong_settings_dag(workspace, mistake))
        found |= {dag.dag_id: dag for dag in dags}
    return found


def _wrong_settings_dag(workspace: Workspace, mistake: str) -> DAG:
    @task(retries=0)
    def read_settings() -> None:
        """Fail with what is wrong in churn.toml, and send an alert."""
        workspace.alert_directly(mistake)
        workspace.fail(mistake)

    with DAG(
        **workspace.dag_options("wrong_settings"),
        description="churn.toml is wrong",
        doc_md=manuals.WRONG_SETTINGS,
        schedule=CronTriggerTimetable("0 */6 * * *", timezone="UTC", run_immediately=True),
        is_paused_upon_creation=False,
    ) as dag:
        read_settings()
    return dag
