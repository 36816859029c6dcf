"""
### A person approves each promotion

Runs when a challenger has passed the gate, and asks under **Required Actions**. The champion goes
on scoring, and training goes on, while the question is open. An answer about a model that has since
been promoted or overtaken changes nothing.
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import DAG, task

from churn_pipeline.airflow.workspace import Workspace, skip_unless

APPROVE, REJECT, LATER = "Approve", "Reject", "Decide later"


def approval_dag(workspace: Workspace) -> DAG:
    @task(multiple_outputs=True)
    def find_pending() -> dict[str, str]:
        """Look up the model that is waiting, and its verdict."""
        model = workspace("pending")
        skip_unless(model, "There is nothing to approve.")
        question = f"**{model['version']}** has passed the gate, with {model['reason']}."
        return {"version": model["version"], "question": question}

    @task(outlets=[workspace.asset("scoring_due")])
    def apply_decision(version: str, answer: dict[str, Any]) -> None:
        """Promote or refuse the model, as the person chose."""
        (choice,) = answer["chosen_options"]
        skip_unless(choice != LATER, "It stays pending; the operations DAG can promote it.")
        promoted = workspace("decide", version=version, approved=choice == APPROVE)
        skip_unless(promoted, "The champion has not changed.")

    with DAG(
        **workspace.dag_options("approval", at_once=16),
        description="Ask a person whether to promote a challenger",
        doc_md=__doc__,
        schedule=workspace.asset("approval_due"),
        is_paused_upon_creation=False,
    ) as dag:
        pending: Any = find_pending()
        approval = HITLOperator(
            task_id="approval",
            doc_md="A person decides. After three days without an answer, the model stays pending.",
            subject="Promote the new churn model?",
            body=pending["question"],
            options=[APPROVE, REJECT, LATER],
            defaults=LATER,
            response_timeout=timedelta(days=3),
        )
        apply_decision(pending["version"], approval.output)  # type: ignore[arg-type]
    return dag
