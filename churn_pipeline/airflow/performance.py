"""
### Compare past lists with who really left

Runs after each published list. Once a list's horizon has passed, its recall, precision, lift and
calibration go into the `performance` table, overall and by segment.

If a list caught clearly fewer leavers than its scores promised, an alert is sent and the training
DAG is woken, whether or not any column has drifted.
"""

from typing import Any

from airflow.sdk import DAG, task

from churn_pipeline.airflow.workspace import Workspace, failure_message, skip_unless


def performance_dag(workspace: Workspace) -> DAG:
    def alert(context: Any) -> None:
        workspace.report("performance_failed", failure_message(context))

    @task(on_failure_callback=alert)
    def measure() -> bool:
        """Measure each list whose horizon has passed, and look for decay."""
        return bool(workspace("performance"))

    @task(outlets=[workspace.asset("retraining_due")])
    def request_training(is_due: bool) -> None:
        """Wake the training DAG, if the model has decayed."""
        skip_unless(is_due, "No retraining is due.")

    with DAG(
        **workspace.dag_options("performance"),
        description="Compare past lists with who really left",
        doc_md=__doc__,
        schedule=workspace.asset("list_published"),
        is_paused_upon_creation=False,
    ) as dag:
        request_training(measure())  # type: ignore[arg-type]
    return dag
