"""
### Train a challenger, and promote it if its recall holds up

Runs when the scoring DAG finds retraining due, and on its own schedule. It trains on the latest
**validated** snapshot, and a promotion triggers scoring.

- **A refused challenger is a green run.** The log of `evaluate` says why; the champion stays.
- **`train` stays queued:** no worker serves the training queue. Lists still ship on the champion,
  and `watch_queue` sends an alert.
- **Everything is skipped:** no training was due. The log of `plan` says why.

Any task is safe to clear. A request to retrain stays in the database until it has been answered.
"""

from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, Param, conf, get_current_context, task

from churn_pipeline.airflow.workspace import Workspace, failure_message, skip_unless


def training_dag(workspace: Workspace) -> DAG:
    options = workspace.settings.airflow
    wait = timedelta(minutes=options.training_wait_minutes)

    def alert(context: Any) -> None:
        workspace.report("training_failed", failure_message(context))

    @task(on_failure_callback=alert)
    def plan() -> None:
        """See whether training is wanted, and whether a validated snapshot is ready for it."""
        context = get_current_context()
        kind = context["dag_run"].run_type
        forced = kind == "manual" and context["params"]["force_retraining"]
        is_due = workspace("plan", forced=forced, scheduled=kind in {"manual", "scheduled"})
        skip_unless(is_due, "There is nothing to train.")

    @task(
        on_failure_callback=alert,
        execution_timeout=timedelta(minutes=options.training_timeout_minutes),
        queue=options.training_queue or conf.get("operators", "default_queue"),
    )
    def train() -> str:
        """Train a Keras network, on a GPU if this worker has one."""
        version = workspace("train")
        skip_unless(version, "There is nothing to train.")
        return str(version)

    @task.sensor(
        mode="reschedule",
        poke_interval=min(wait.total_seconds() + 1, 20),
        timeout=wait.total_seconds() + 3600,
        soft_fail=True,
    )
    def watch_queue() -> bool:
        """Send an alert if no worker takes up the training in time."""
        return not workspace("watch_queue")

    @task(on_failure_callback=alert)
    def evaluate(version: str) -> str:
        """Score challenger and champion on the same held-out customers, and give a verdict."""
        workspace("evaluate", version=version)
        return version

    @task(on_failure_callback=alert)
    def promote(version: str) -> str:
        """Act on the verdict: promote, refuse, or leave the model pending for a person."""
        return str(workspace("promote", version=version))

    @task(outlets=[workspace.asset("scoring_due")])
    def request_scoring(status: str) -> None:
        """Wake the scoring DAG, if there is a new champion."""
        skip_unless(status == "champion", "The champion has not changed.")

    @task(outlets=[workspace.asset("approval_due")])
    def request_approval(status: str) -> None:
        """Wake the approval DAG, if the challenger has passed the gate."""
        skip_unless(status == "pending", "There is nothing to approve.")

    with DAG(
        **workspace.dag_options("training"),
        description="Train a challenger, evaluate it and promote it",
        doc_md=__doc__,
        schedule=workspace.schedule(workspace.settings.schedule.training, "retraining_due"),
        params={
            "force_retraining": Param(
                True,
                type="boolean",
                title="Force retraining",
                description="Train even if little has changed. The gate still applies.",
            )
        },
    ) as dag:
        version: Any = train()
        plan() >> [version, watch_queue()]
        status: Any = promote(evaluate(version))  # type: ignore[arg-type]
        request_scoring(status)
        if workspace.settings.gate.approval:
            request_approval(status)
    return dag
