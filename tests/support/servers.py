"""Real servers on loopback, started for the tests and stopped after them."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from secrets import token_hex

import pytest

SHARED_DATA = Path(__file__).parents[3] / "shared" / "data"


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must not skip: {reason}")
    pytest.skip(reason)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres(str):
    """A server's URL, without a database name."""

    restart = None


@contextmanager
def postgres_server(*settings, durable=False):
    """With `durable`, it keeps PostgreSQL's own settings, as a benchmark needs."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    if initdb is None:
        unavailable("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, capture_output=True)

        run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--locale=C", "--no-sync")
        rules = Path(folder, "data", "pg_hba.conf")
        rules.write_text("host all postgres all trust\nhost all all all scram-sha-256\n")
        options = f"-p {port} -h 127.0.0.1 -k {folder}"
        options += "" if durable else " -c fsync=off -c max_connections=200"
        options += "".join(f" -c {setting}" for setting in settings)
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", options)
        server = Postgres(f"postgresql://postgres@127.0.0.1:{port}")
        server.restart = lambda: run("pg_ctl", "restart", "-m", "immediate", "-l", f"{folder}/log")
        try:
            yield server
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def _serving(command, port, log, **options):
    with log.open("w") as stream:
        server = subprocess.Popen(command, stdout=stream, stderr=stream, cwd=log.parent, **options)
    try:
        deadline = time.monotonic() + 120
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield
    finally:
        server.kill()
        server.wait()


@contextmanager
def mariadb_server():
    """Yields the URL of a new server, without a database name."""
    program = shutil.which("mariadbd", path=f"{os.environ.get('PATH')}:/usr/sbin")
    if program is None:
        unavailable("MariaDB is not installed")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        common = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        install = ["mariadb-install-db", *common, "--auth-root-authentication-method=normal"]
        subprocess.run([*install, "--skip-test-db"], check=True, capture_output=True)
        own = [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket"]
        quick = "--innodb-flush-log-at-trx-commit=0"
        with _serving([program, *common, *own, quick], port, Path(folder, "log")):
            yield f"mysql://root@127.0.0.1:{port}"


@contextmanager
def mysql_server(*options):
    """MySQL itself. `.ci/run` gives it this name, since MariaDB has a `mysqld` too."""
    if not (program := shutil.which("mysqld-8.4")):
        unavailable("MySQL 8.4 is not on the PATH as mysqld-8.4")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        common = [Path(program).resolve(), "--no-defaults", f"--datadir={folder}/data"]
        common += [f"--user={getpass.getuser()}", "--innodb-flush-method=nosync"]
        subprocess.run([*common, "--initialize-insecure"], check=True, capture_output=True)
        own = [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket"]
        own += ["--mysqlx=OFF", "--sync-binlog=0", *options]
        with _serving([*common, *own], port, Path(folder, "log")):
            yield f"mysql://root@127.0.0.1:{port}"


@contextmanager
def pgbouncer(server):
    """In transaction mode, before that PostgreSQL. Yields its URL, without a database name."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ.get('PATH')}:/usr/sbin")):
        unavailable("PgBouncer is not installed")
    port, user = free_port(), "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.rpartition(':')[2]} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        with _serving([program, "ini"], port, Path(folder, "log"), user=user):
            yield f"postgresql://postgres@127.0.0.1:{port}"


@contextmanager
def s3_server():
    """SeaweedFS with a bucket named `churn`. Yields the environment that reaches it."""
    if not shutil.which("weed"):
        unavailable("SeaweedFS is not installed")
    ports = {
        f"{service}.port{kind}": free_port()
        for service in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    keys = {"AWS_ACCESS_KEY_ID": "churn", "AWS_SECRET_ACCESS_KEY": token_hex(8)}
    url = f"http://127.0.0.1:{ports['s3.port']}"
    with tempfile.TemporaryDirectory() as folder:
        command = [
            *("weed", "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=50"),
            f"-s3.config={_s3_identities(Path(folder), keys)}",
            *("-s3.port.iceberg=0", *(f"-{name}={port}" for name, port in ports.items())),
        ]
        with _serving(command, ports["s3.port"], Path(folder, "log"), env=os.environ | keys):
            from s3fs import S3FileSystem

            key, secret = keys.values()
            S3FileSystem(endpoint_url=url, key=key, secret=secret).mkdir("churn")
            yield keys | {"AWS_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true"}


def _s3_identities(folder, keys):
    def identity(name, actions):
        credentials = {"accessKey": name, "secretKey": keys["AWS_SECRET_ACCESS_KEY"]}
        return {"name": name, "credentials": [credentials], "actions": actions}

    of_one_prefix = [f"{right}:churn/team/*" for right in ("Read", "Write", "List")]
    users = [identity("churn", ["Admin"]), identity("team", of_one_prefix)]
    (folder / "s3.json").write_text(json.dumps({"identities": users}))
    return folder / "s3.json"


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _WebhookHandler)
        self.url = f"json://127.0.0.1:{self.server_port}/hook"
        self.status = 200
        self.received = []
        self.refuses = lambda body: False


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status is None:  # it hangs, until the caller gives up
            self.rfile.read()
            return
        status = 400 if self.server.refuses(body) else self.server.status
        if status == 200:
            self.server.received.append(body)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def webhook_server():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
