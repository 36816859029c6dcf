"""Airflow as real processes, driven through its REST API."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.servers import free_port

BIN = Path(sys.executable).parent


def wait_for(condition, what, seconds=240):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if found := condition():
                return found
        time.sleep(0.5)
    raise TimeoutError(f"Waited {seconds} s for {what}")


class Api:
    def __init__(self, url, password):
        self.url, self.password = url, password
        self._client = httpx.Client(base_url=url, timeout=60, trust_env=False)
        login = {"username": "admin", "password": password}
        token = wait_for(lambda: self._client.post("/auth/token", json=login), "the API server")
        self._client.headers["Authorization"] = f"Bearer {token.json()['access_token']}"

    def call(self, method, path, **options):
        reply = self._client.request(method, f"/api/v2/{path}", **options)
        assert reply.is_success, reply.text
        return reply.json()

    def pause(self, dag, is_paused):
        wait_for(lambda: self._client.get(f"/api/v2/dags/{dag}").is_success, f"{dag} to be parsed")
        self.call("PATCH", f"dags/{dag}", json={"is_paused": is_paused})

    def trigger(self, dag, **form):
        body = {"logical_date": None, "conf": form}
        return self.call("POST", f"dags/{dag}/dagRuns", json=body)

    def runs(self, dag):
        return self.call("GET", f"dags/{dag}/dagRuns", params={"order_by": "id"})["dag_runs"]

    def path(self, run):
        return f"dags/{run['dag_id']}/dagRuns/{run['dag_run_id']}"

    def ended(self, run, seconds=240):
        def look():
            found = self.call("GET", self.path(run))
            return found["state"] in {"success", "failed"} and found

        return wait_for(look, f"{self.path(run)} to end", seconds)

    def tasks(self, run):
        found = self.call("GET", f"{self.path(run)}/taskInstances")["task_instances"]
        return {task["task_id"]: task for task in found}

    def states(self, run):
        return {name: task["state"] for name, task in self.tasks(run).items()}

    def log(self, run, task, attempt=1):
        lines = self.call("GET", f"{self.path(run)}/taskInstances/{task}/logs/{attempt}")["content"]
        return "\n".join(line["event"] for line in lines)

    def settle(self):
        """Waits until no run is under way, and no asset event is about to start one."""

        def is_quiet():
            for _ in range(3):
                if any(run["state"] in {"queued", "running"} for run in self.runs("~")):
                    return False
                time.sleep(1)
            return True

        wait_for(is_quiet, "every run to end", 400)


def stop_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def local_airflow(folder, env=None):
    """Runs `churn airflow`, and yields its process and API."""
    command = [BIN / "churn", "airflow", "--port", str(free_port())]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=folder, env=os.environ | (env or {}), **options) as process:
        try:
            said = ""
            for line in process.stdout:
                said += line
                if "Ctrl-C" in line:
                    break
            login = re.search(r"(http://\S+).*password +(\S+)", said, re.DOTALL)
            assert login, said
            yield process, Api(*login.groups())
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(60)
