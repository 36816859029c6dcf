"""Running a stage in a fresh interpreter.

That keeps TensorFlow away from Airflow's forks, and lets the stages have an environment of their
own. `workflows.tasks` is the other end of the pipe.
"""

import json
import logging
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowNotFoundException

from churn_pipeline.domain.settings import Settings

log = logging.getLogger("airflow.task")

_POSTGRES_OPTIONS = {"sslmode", "sslcert", "sslkey", "sslrootcert", "sslcrl", "options"}


class StageFailedError(AirflowFailException):
    """Not retried."""


class StageInterruptedError(AirflowException):
    """Retried with back-off."""


@dataclass(frozen=True)
class StageRunner:
    folder: Path
    settings: Settings

    def __call__(self, task: str, **arguments: Any) -> Any:
        return self._run(self.settings.airflow.python, self._databases(), task, arguments)

    def report(self, failure: str, always_alert: bool, **more: Any) -> None:
        """Record a failure; or, if that fails too, alert without the database."""
        try:
            self("fail", failure=failure, always_alert=always_alert, **more)
        except Exception:
            if always_alert:
                python = self.settings.airflow.python
                usable = python if python and (self.folder / python).exists() else None
                alert = {"workspace": self.settings.name, "failure": failure}
                self._run(usable, {}, "alert_directly", alert)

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
            raise StageFailedError(
                f"airflow.python is {python}, which this worker lacks."
            ) from None
        # Leaving the block, on a time-out too, closes the child's input, and that ends it.
        with child:
            assert child.stdin
            assert child.stdout
            print(json.dumps(request), file=child.stdin, flush=True)
            for reply in map(json.loads, child.stdout):
                if "result" in reply:
                    return reply["result"]
                log.log(reply["level"], "%s", reply["message"])
                if re.search(r"`churn (accept|promote|rollback|release)", reply["message"]):
                    log.info("Without a shell: trigger the operations DAG, and choose that action.")
                if "retry" in reply:
                    error = StageInterruptedError if reply["retry"] else StageFailedError
                    raise error(reply["message"])
        raise StageInterruptedError(
            f"The process for {task} ended with status {child.returncode}. Check that the worker "
            f"has memory enough, and that churn-pipeline is installed for {python}."
        )

    def _databases(self) -> dict[str, str]:
        options = self.settings.airflow
        names = {
            "CHURN_DATABASE_URL": options.connection,
            "CHURN_OUTPUT_URL": options.output_connection,
        }
        return {variable: connection_url(name) for variable, name in names.items() if name}


def connection_url(name: str) -> str:
    """An Airflow Connection as a SQLAlchemy URL, without needing its provider."""
    try:
        connection = BaseHook.get_connection(name)
    except AirflowNotFoundException:
        raise StageFailedError(
            f'Airflow has no Connection "{name}". Add it, or correct [airflow] in churn.toml.'
        ) from None
    if connection.conn_type == "sqlite":
        return f"sqlite:///{connection.host or connection.schema}"
    login = quote(connection.login or "", safe="")
    if connection.password:
        login += ":" + quote(connection.password, safe="")
    host = f"{connection.host or ''}{f':{connection.port}' if connection.port else ''}"
    options = {k: v for k, v in connection.extra_dejson.items() if k in _POSTGRES_OPTIONS}
    return f"{connection.conn_type}://{login}@{host}/{connection.schema or ''}?{urlencode(options)}"
