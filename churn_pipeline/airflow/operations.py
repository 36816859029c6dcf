"""
### Roll back, promote, accept changed data, or undo a bad night

Trigger this DAG and choose an action. Runs queue up, and scoring follows by itself.

| Action | Does | Takes |
|---|---|---|
| `show` | Logs the model versions and the open alerts, and changes nothing | |
| `rollback` | Goes back to a former champion, and pins it | Version, if not the last |
| `release` | Ends that pin, so that retraining resumes | |
| `promote` | Makes a version the champion | Version, Force |
| `accept` | Takes the data that `validate` blocked as the new normal | Confirm |
| `retract` | Takes bad nights out of the history, with their models and lists | From, To, Confirm |
| `unretract` | Puts them back | From, To, Confirm |
| `claim` | Lets this deployment publish | Confirm |

**Without Confirm, the last four only show what they would do**, in the log of `operate`. Read that,
then trigger the DAG again with Confirm. Clearing an old run never repeats its action.
"""

from typing import Any

from airflow.sdk import DAG, Param, get_current_context, task

from churn_pipeline.airflow.workspace import Workspace, origin_of, skip_unless

_ACTIONS = ["show", "rollback", "release", "promote", "accept", "retract", "unretract", "claim"]


def operations_dag(workspace: Workspace) -> DAG:
    @task
    def operate() -> bool:
        """Show what the action that was chosen in the form does, and carry it out."""
        context: Any = get_current_context()
        request = {name: context["params"][name] for name in form} | {"origin": origin_of(context)}
        changed = workspace("operate", request=request)
        skip_unless(changed is not None, "That was a preview. Trigger again with Confirm to do it.")
        return bool(changed)

    @task(outlets=[workspace.asset("scoring_due")])
    def request_scoring(changed: bool) -> None:
        """Wake the scoring DAG, if anything has changed."""
        skip_unless(changed, "Nothing has changed.")

    def optional(title: str, description: str, **more: Any) -> Param:
        return Param(None, type=["null", "string"], title=title, description=description, **more)

    form = {
        "action": Param("show", type="string", enum=_ACTIONS, title="Action"),
        "version": optional("Version", "To promote or to roll back to, such as v3."),
        "force": Param(
            False, type="boolean", title="Force", description="Promote a refused version."
        ),
        "from": optional("From", "The first night to retract.", format="date"),
        "to": optional("To", "The last night to retract; empty for today.", format="date"),
        "confirm": Param(
            False,
            type="boolean",
            title="Confirm",
            description="Off, accept, retract and claim only log what they would do.",
        ),
    }
    with DAG(
        **workspace.dag_options("operations"),
        description="Roll back, promote, accept changed data, or undo a bad night",
        doc_md=__doc__,
        schedule=None,
        is_paused_upon_creation=False,
        params=form,
    ) as dag:
        request_scoring(operate())  # type: ignore[arg-type]
    return dag
