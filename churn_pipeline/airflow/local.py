"""A local Airflow for one workspace, on loopback only. `churn airflow` becomes this process.

`airflow standalone` cannot serve here: its log servers listen on every interface.
"""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

from churn_pipeline.airflow.broken_settings import settings_for_dags
from churn_pipeline.domain.errors import ChurnError, UsageError

HOST = "127.0.0.1"
_COMPONENTS = (
    ["api-server"],
    ["scheduler", "--skip-serve-logs"],
    ["dag-processor"],
    ["triggerer", "--skip-serve-logs"],
)
_START_SECONDS = 300
_STOP_SECONDS = 15
_DAG_FILE = """from churn_pipeline.airflow.dags import workspace_dags

globals().update(workspace_dags({folder!r}))
"""


def serve(folder: Path, port: int) -> None:
    home = folder / ".airflow"
    home.mkdir(mode=0o700, exist_ok=True)
    with ExitStack() as stack:
        _claim(home, port, stack)
        (home / "dags").mkdir(exist_ok=True)
        (home / "dags" / "churn.py").write_text(_DAG_FILE.format(folder=str(folder)), "utf-8")
        password = _password(home / "passwords.json")
        environment, log = _environment(home, port), stack.enter_context((home / "log").open("w"))

        def start(arguments: list[str]) -> subprocess.Popen[bytes]:
            report = {"CHURN_WORKSPACES": str(folder)} if "api-server" in arguments else {}
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "airflow", *arguments],
                env=environment | report,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            started.append(process)
            return process

        print("Starting Airflow, which takes about half a minute", flush=True)
        if mistake := settings_for_dags(folder)[1]:
            raise UsageError(mistake)
        started: list[subprocess.Popen[bytes]] = []
        stack.callback(_stop, started)
        for arguments in (["db", "migrate"], ["dags", "reserialize"]):
            if start(arguments).wait():
                raise ChurnError(f"Airflow could not be set up. See {log.name}.")
            started.clear()
        for arguments in _COMPONENTS:
            start(arguments)
        deadline, is_ready = time.monotonic() + _START_SECONDS, False
        while all(p.poll() is None for p in started) and (is_ready or time.monotonic() < deadline):
            if not is_ready and (is_ready := _is_healthy(port)):
                print(
                    f"Airflow is at http://{HOST}:{port}\n"
                    f"  user      admin\n  password  {password}\n"
                    "Unpause the scoring and training DAGs there. Ctrl-C stops it.",
                    flush=True,
                )
            time.sleep(0.5)
        raise ChurnError(f"A part of Airflow has stopped. See {log.name}.")


def _claim(home: Path, port: int, stack: ExitStack) -> None:
    from filelock import FileLock, Timeout

    try:
        stack.enter_context(FileLock(home / "lock", timeout=0))
        socket.create_server((HOST, port)).close()
    except Timeout:
        raise UsageError("`churn airflow` is already running for this workspace.") from None
    except OSError:
        raise UsageError(f"Port {port} is in use. Choose another with --port.") from None


def _password(file: Path) -> str:
    if not file.exists():
        file.touch(mode=0o600)
        file.write_text(json.dumps({"admin": secrets.token_urlsafe(16)}))
    return str(json.loads(file.read_text())["admin"])


def _environment(home: Path, port: int) -> dict[str, str]:
    # Settings meant for another Airflow would point this one at that one's database.
    foreign = ("AIRFLOW__", "AIRFLOW_CONFIG")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return inherited | {
        "AIRFLOW_HOME": str(home),
        "CHURN_DEPLOYMENT": "",  # it publishes as its folder
        "AIRFLOW__API__HOST": HOST,
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": f"http://{HOST}:{port}",
        "AIRFLOW__API__SECRET_KEY": secrets.token_hex(32),
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(32),
        "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
        "AIRFLOW__CORE__PARALLELISM": "3",
        "AIRFLOW__CORE__TASK_SUCCESS_OVERTIME": "120",  # how long a failure's alert may take
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
    }


def _is_healthy(port: int) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://{HOST}:{port}/api/v2/monitor/health", timeout=5) as reply:
            health = json.load(reply)
    except OSError:
        return False
    return all(health[part]["status"] == "healthy" for part in ("scheduler", "dag_processor"))


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)  # a second Ctrl-C must not leave half of it running
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(deadline - time.monotonic(), 0))
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        serve(Path.cwd(), int(sys.argv[1]))
    except KeyboardInterrupt:
        print("Airflow has stopped.")
    except ChurnError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
