"""The services of docker-compose.yml as plain processes, with its own commands and environment."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.airflow import BIN, Api, stop_group, wait_for
from tests.support.servers import free_port, postgres_server, unavailable
from tests.support.workspace import QUICK_RECIPE, Workspace

CHECKOUT = Path(__file__).parents[2]


def copy_workspace(folder):
    """The checkout's own workspace, with the secrets that `make up` would write."""
    for name in ("dags", "expectations"):
        shutil.copytree(CHECKOUT / name, folder / name)
    for name in ("churn.toml", "docker-compose.yml"):
        shutil.copy(CHECKOUT / name, folder)
    subprocess.run([sys.executable, CHECKOUT / "docker" / "write_env.py"], cwd=folder, check=True)


def compose_config(folder, **variables):
    if shutil.which("docker-compose"):
        program = ["docker-compose"]
    elif shutil.which("docker") and not subprocess.call(["docker", "compose", "version"]):
        program = ["docker", "compose"]
    else:
        unavailable("Docker Compose is not installed")
    done = subprocess.run(
        [*program, "config", "--format", "json"],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.replace("$$", "$"))


class Cluster:
    """Only addresses and paths differ from the containers'."""

    def __init__(self, folder, home, postgres, **variables):
        if not shutil.which("redis-server"):
            unavailable("Redis is not installed")
        config = compose_config(
            folder, COMPOSE_PROFILES="gpu", CPU_WORKER_QUEUES="default", **variables
        )
        self.folder, self.home, self.processes = folder, home, {}
        self._api_port, self._redis_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self._api_port}"
        services = json.dumps(config["services"])
        for inside, outside in {
            "@postgres:5432": "@" + postgres.rpartition("@")[2],
            "@redis:6379": f"@127.0.0.1:{self._redis_port}",
            "http://api-server:8080": self.url,
            "http://127.0.0.1:8080": self.url,
            '"/workspace': f'"{folder}',
            '"/opt/airflow': f'"{home}',
        }.items():
            services = services.replace(inside, outside)
        self.services = json.loads(services)
        self.services["redis"]["command"] += [
            "--bind",
            "127.0.0.1",
            "--port",
            str(self._redis_port),
        ]
        with psycopg.connect(f"{postgres}/postgres", autocommit=True) as connection:
            for statement in config["configs"]["databases"]["content"].splitlines():
                connection.execute(statement)

    def environment(self, name):
        passed = self.services[name]["environment"]
        return {key: value for key, value in passed.items() if value is not None} | {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(self._api_port),
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "10",
        }

    def start(self, name):
        with (self.home / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                self.services[name]["command"],
                env=self.environment(name),
                cwd=self.home,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.processes[name]

    def use_two_workers_apart(self, parent):
        """Each with one slot and a copy of the workspace, and soon missed if it dies."""
        worker = self.services.pop("cpu-worker")
        del self.services["gpu-worker"], self.services["triggerer"]
        for name in ("worker-1", "worker-2"):
            own = shutil.copytree(self.folder, parent / name)
            self.services[name] = {
                "command": [*worker["command"], "--concurrency", "1", "--celery-hostname", name],
                "environment": worker["environment"]
                | {
                    "AIRFLOW__CORE__DAGS_FOLDER": str(own / "dags"),
                    "AIRFLOW_HOME": str(own / ".airflow"),
                    "AIRFLOW__CELERY__WORKER_PREFETCH_MULTIPLIER": "1",
                },
            }
        self.services["scheduler"]["environment"] |= {
            "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "30"
        }

    def prepare(self):
        self.start("redis")
        assert self.start("init").wait() == 0, (self.home / "init.log").read_text()

    def up(self):
        for name in [name for name in self.services if name not in {"postgres", *self.processes}]:
            self.start(name)
        wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", self._api_port)) == 0, "the API")
        return Api(self.url, self.environment("api-server")["ADMIN_PASSWORD"])

    def is_healthy(self, name):
        _, *command = self.services[name]["healthcheck"]["test"]
        return not subprocess.run(
            command, env=self.environment(name), capture_output=True
        ).returncode

    def stop(self, name):
        process = self.processes.pop(name)
        process.terminate()
        process.wait(60)
        stop_group(process)

    def down(self):
        for process in self.processes.values():
            stop_group(process)


@contextmanager
def prepared_cluster(parent, **variables):
    """With its databases made and a quick recipe, but not yet up. Yields it and its workspace."""
    folder, home = parent / "workspace", parent / "airflow"
    home.mkdir()
    with postgres_server() as postgres:
        workspace = Workspace(folder, f"{postgres}/bank")
        copy_workspace(folder)
        workspace.set("recipes", quick=QUICK_RECIPE)
        workspace.set("training", recipe="quick")
        cluster = Cluster(folder, home, postgres, **variables)
        try:
            cluster.prepare()
            yield cluster, workspace
        finally:
            cluster.down()
