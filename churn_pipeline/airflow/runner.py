"""Running a stage in a fresh interpreter.

That keeps TensorFlow away from Airflow's forks, and lets the stages have an environment of their
own. `workflows.tasks` is the other end of the pipe.
"""

import json
import logging
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import Any, NoReturn

from airflow.sdk import BaseHook, Variable

from churn_pipeline.airflow.advice import for_the_ui
from churn_pipeline.airflow.connection_urls import url_of
from churn_pipeline.airflow.versions import (
    AirflowException,
    AirflowFailException,
    AirflowNotFoundException,
)
from churn_pipeline.domain.settings import Settings

log = logging.getLogger("airflow.task")

DEPLOYMENT_VARIABLE = "churn_deployment"


class StageFailedError(AirflowFailException):
    """Not retried."""


class StageInterruptedError(AirflowException):
    """Retried with back-off."""


@dataclass(frozen=True)
class StageRunner:
    folder: Path
    settings: Settings

    def __call__(self, task: str, **arguments: Any) -> Any:
        return self._run(
            self.settings.airflow.python, self._databases() | _deployment(), task, arguments
        )

    def report(self, failure: str, always_alert: bool, **more: Any) -> None:
        """Record a failure; or, if that fails too, alert without the database."""
        try:
            self("fail", failure=failure, always_alert=always_alert, **more)
        except Exception:
            if always_alert:
                self.alert_directly(failure)

    def alert_directly(self, failure: str) -> None:
        python = self.settings.airflow.python
        usable = python if python and (self.folder / python).exists() else None
        self._run(
            usable, {}, "alert_directly", {"workspace": self.settings.name, "failure": failure}
        )

    def fail(self, message: str, *, retry: bool = False) -> NoReturn:
        """End the task's log on the cause, with Airflow's traceback folded away."""
        log.error("%s", for_the_ui(message, self.settings.dag_prefix))
        log.info("::group::Airflow's traceback")
        raise (StageInterruptedError if retry else StageFailedError)(message) from None

    def _run(
        self, python: str | None, databases: dict[str, str], task: str, arguments: dict[str, Any]
    ) -> Any:
        environment = os.environ | databases
        if python:
            environment.pop("PYTHONPATH", None)  # it would bring in Airflow's own libraries
        python = python or sys.executable
        command = [str(self.folder / python), "-P", "-m", "churn_pipeline.workflows.tasks"]
        request = {"folder": str(self.folder), "task": task, "arguments": arguments}
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=environment,
            )
        except FileNotFoundError:
            self.fail(
                f"airflow.python is {python}, which this worker lacks. Correct it in churn.toml."
            )
        # Leaving the block, on a time-out too, closes the child's input, and that ends it.
        with child:
            assert child.stdin
            assert child.stdout
            print(json.dumps(request), file=child.stdin, flush=True)
            for reply in map(json.loads, child.stdout):
                if "result" in reply:
                    return reply["result"]
                if "retry" in reply:
                    self.fail(reply["message"], retry=reply["retry"])
                log.log(
                    reply["level"], "%s", for_the_ui(reply["message"], self.settings.dag_prefix)
                )
        return self.fail(
            f"The process for {task} ended with status {child.returncode}. Check that the worker "
            f"has memory enough, and that churn-pipeline is installed for {python}.",
            retry=True,
        )

    def _databases(self) -> dict[str, str]:
        options = self.settings.airflow
        names = {
            "CHURN_DATABASE_URL": options.connection,
            "CHURN_OUTPUT_URL": options.output_connection,
        }
        return {variable: self._url(name) for variable, name in names.items() if name}

    def _url(self, connection: str) -> str:
        try:
            return url_of(BaseHook.get_connection(connection))
        except AirflowNotFoundException:  # which is all that Airflow says of a time-out, too
            cause = "There is none by that name, or the secrets backend did not answer"
        except Exception as error:  # whose text may hold the secret
            cause = f"Its provider raised {type(error).__name__}"
        return self.fail(
            f'Airflow could not give the Connection "{connection}". {cause}. Check it, and '
            "[airflow] in churn.toml.",
            retry=True,
        )


def _deployment() -> dict[str, str]:
    """Return the name that all workers of this Airflow share, which is kept as a Variable."""
    if {"CHURN_DEPLOYMENT", "CHURN_PUBLISHER"} & os.environ.keys():
        return {}
    if not (name := Variable.get(DEPLOYMENT_VARIABLE, None)):
        Variable.set(
            DEPLOYMENT_VARIABLE, token_hex(4), "Tells this Airflow from others to churn-pipeline."
        )
        time.sleep(2)  # two first tasks may both have set it, and must both take the last
        name = Variable.get(DEPLOYMENT_VARIABLE)
    return {"CHURN_DEPLOYMENT": str(name)}
