"""
### Roll back, promote, or accept changed data

Trigger this DAG and choose an action. Scoring follows by itself.

| Action | Does |
|---|---|
| `show` | Logs the model versions and the open alerts, and changes nothing |
| `rollback` | Goes back to the previous champion, and pins it |
| `release` | Ends that pin, so that retraining resumes |
| `promote` | Makes the given version the champion |
| `accept` | Takes the data that `validate` blocked as the new normal, and retrains |

Clearing an old run does nothing if the champion or the data has changed since.
"""

from airflow.sdk import DAG, Param, get_current_context, task

from churn_pipeline.airflow.workspace import Workspace, skip_unless


def operations_dag(workspace: Workspace) -> DAG:
    @task
    def operate() -> bool:
        """Carry out the action that was chosen in the form."""
        context = get_current_context()
        form = {name: context["params"][name] for name in ("action", "version", "force")}
        return bool(workspace("operate", asked_at=context["dag_run"].run_after.timestamp(), **form))

    @task(outlets=[workspace.asset("scoring_due")])
    def request_scoring(changed: bool) -> None:
        """Wake the scoring DAG, if anything has changed."""
        skip_unless(changed, "Nothing has changed.")

    with DAG(
        **workspace.dag_options("operations"),
        description="Roll back, promote, or accept changed data",
        doc_md=__doc__,
        schedule=None,
        is_paused_upon_creation=False,
        params={
            "action": Param(
                "show",
                type="string",
                enum=["show", "rollback", "release", "promote", "accept"],
                title="Action",
            ),
            "version": Param(
                None,
                type=["null", "string"],
                title="Version",
                description="To promote, such as v3.",
            ),
            "force": Param(
                False, type="boolean", title="Force", description="Promote a refused version."
            ),
        },
    ) as dag:
        request_scoring(operate())  # type: ignore[arg-type]
    return dag
