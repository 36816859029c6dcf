"""
### A person approves each promotion

Runs when a challenger has passed the gate, and asks under **Required Actions**. The champion goes
on scoring, and training goes on, while the question is open. It stays until it is answered, or
until the model has been promoted, refused or overtaken in another way.
"""

import inspect
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import DAG, task

from churn_pipeline.airflow.workspace import Workspace, skip_unless

APPROVE, REJECT = "Approve", "Reject"
_LOOK_AGAIN = timedelta(minutes=2)


class Question(HITLOperator):
    """A question whose time-out is only a moment to see whether it still matters."""

    template_fields = (*HITLOperator.template_fields, "version")

    def __init__(self, *, workspace: Workspace, version: str, **options: Any) -> None:
        # Older providers wait for the answer for as long as the task may run.
        has_own_limit = "response_timeout" in inspect.signature(HITLOperator.__init__).parameters
        options["response_timeout" if has_own_limit else "execution_timeout"] = _LOOK_AGAIN
        super().__init__(**options)
        self.workspace, self.version = workspace, version

    def execute_complete(self, context: Any, event: dict[str, Any]) -> Any:
        if event.get("error_type") != "timeout":
            return super().execute_complete(context, event)
        waiting = self.workspace("pending") or {}
        skip_unless(waiting.get("version") == self.version, f"{self.version} no longer waits.")
        return self.execute(context)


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
        promoted = workspace("decide", version=version, approved=choice == APPROVE)
        skip_unless(promoted, "The champion has not changed.")

    with DAG(
        **workspace.dag_options("approval"),
        description="Ask a person whether to promote a challenger",
        doc_md=__doc__,
        schedule=workspace.asset("approval_due"),
        is_paused_upon_creation=False,
    ) as dag:
        pending: Any = find_pending()
        approval = Question(
            workspace=workspace,
            version=pending["version"],
            task_id="approval",
            doc_md="A person decides. The question stays for as long as the model waits.",
            subject="Promote the new churn model?",
            body=pending["question"],
            options=[APPROVE, REJECT],
        )
        apply_decision(pending["version"], approval.output)  # type: ignore[arg-type]
    return dag
