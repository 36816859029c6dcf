"""Advice that was written for a shell, put in terms of Airflow's UI."""

import re

_FORMS = {
    r"accept": "the action accept",
    r"claim": "the action claim",
    r"release": "the action release",
    r"rollback": "the action rollback",
    r"models|status": "the action show",
    r"promote (\S+)": r"the action promote (Version \1)",
    r"retract --from (\S+) --to (\S+)": r"the action retract (From \1, To \2)",
}


def for_the_ui(message: str, dag_prefix: str) -> str:
    for command, form in _FORMS.items():
        message = re.sub(
            rf"`churn (?:{command})`", f"{form} of the DAG {dag_prefix}operations", message
        )
    message = re.sub(r"([Rr]un )?`churn run --retrain`", f"a run of {dag_prefix}training", message)
    message = message.replace("add --force", "tick Force")
    return re.sub(r"run `churn run`|run again", f"trigger {dag_prefix}scoring", message, flags=re.I)
