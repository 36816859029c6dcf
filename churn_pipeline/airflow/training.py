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

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import DAG, Param, conf, get_current_context, task

from churn_pipeline.airflow.workspace import Workspace, failure_message, skip_unless

APPROVE, REJECT, LATER = "Approve", "Reject", "Decide later"


def training_dag(workspace: Workspace) -> DAG:
    options = workspace.settings.airflow
    wait = timedelta(minutes=options.training_wait_minutes)

    def alert(context: Any) -> None:
        workspace("training_failed", failure=failure_message(context))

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

    @task(on_failure_callback=alert, multiple_outputs=False)
    def promote(version: str) -> dict[str, str]:
        """Act on the verdict: promote, refuse, or leave the model pending for a person."""
        return dict(workspace("promote", version=version))

    @task(outlets=[workspace.asset("scoring_due")])
    def request_scoring(model: dict[str, str]) -> None:
        """Wake the scoring DAG, if there is a new champion."""
        skip_unless(model["status"] == "champion", "The champion has not changed.")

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
        model: Any = promote(evaluate(version))  # type: ignore[arg-type]
        request_scoring(model)
        if workspace.settings.gate.approval:
            _ask_a_person(workspace, model)
    return dag


def _ask_a_person(workspace: Workspace, model: Any) -> None:
    @task
    def needs_approval(model: dict[str, str]) -> str:
        """Go on only if the challenger has passed the gate."""
        skip_unless(model["status"] == "pending", "There is nothing to approve.")
        return f"**{model['version']}** has passed the gate, with {model['reason']}."

    @task(outlets=[workspace.asset("scoring_due")])
    def apply_decision(model: dict[str, str], answer: dict[str, Any]) -> None:
        """Promote or refuse the model, as the person chose."""
        (choice,) = answer["chosen_options"]
        skip_unless(choice != LATER, "It stays pending; the operations DAG can promote it.")
        promoted = workspace("decide", version=model["version"], approved=choice == APPROVE)
        skip_unless(promoted, "The champion has not changed.")

    question: Any = needs_approval(model)
    approval = HITLOperator(
        task_id="approval",
        doc_md="A person decides. After three days without an answer, the model stays pending.",
        subject="Promote the new churn model?",
        body=question,
        options=[APPROVE, REJECT, LATER],
        defaults=LATER,
        response_timeout=timedelta(days=3),
    )
    apply_decision(model, approval.output)  # type: ignore[arg-type]
