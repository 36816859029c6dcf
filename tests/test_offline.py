"""What a whole process does outside the workspace, as the kernel sees it."""

import os
import re
import shutil
import tempfile

import pytest

from tests.conftest import on_postgres
from tests.support.servers import unavailable
from tests.support.workspace import CHURN, bank

pytestmark = pytest.mark.slow

CALLS = "connect,sendto,sendmsg,sendmmsg,bind,openat,creat,mkdir,mkdirat,rename,renameat,renameat2"


@on_postgres
def test_a_training_a_night_and_a_report_reach_only_the_database(empty, tmp_path):
    if not shutil.which("strace"):
        unavailable("strace is not installed")
    empty.load(bank(600))
    empty.init()
    empty.set("recipes", quick={"base": "default", "epochs": 2})  # so that CatBoost is watched too
    home, temporary, trace = tmp_path / "home", tempfile.mkdtemp(), tmp_path / "trace"
    home.mkdir()
    # No variable of this machine may switch off what the product must switch off itself.
    env = {"PATH": os.defpath, "HOME": str(home), "TMPDIR": temporary, "OMP_NUM_THREADS": "1"}
    watched = ["strace", "-f", "--seccomp-bpf", "-qq", "-y", "-e", f"trace={CALLS}", "-o", trace]
    done = empty.process(*watched, "sh", "-c", f"{CHURN} run && {CHURN} report", env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    calls = trace.read_text()

    addresses = set(re.findall(r"sa_family=AF_(?:INET6?|UNIX), ([^}]*)", calls))
    port = empty.url.rpartition(":")[2].partition("/")[0]
    # The C library asks its local name cache who the user is.
    addresses -= {'sun_path="/var/run/nscd/socket"'}
    # urllib3 tries at its import whether the machine has IPv6. That socket never connects.
    addresses = {seen for seen in addresses if not re.match(r'sin6_port=htons\(0\).*"::1"', seen)}
    assert addresses == {f'sin_port=htons({port}), sin_addr=inet_addr("127.0.0.1")'}

    changes = re.findall(
        r"^\d+ +(?:(?:mkdir|rename|creat).*|openat.*O_(?:WRONLY|RDWR).*)$", calls, re.M
    )
    written = {empty.folder / path for call in changes for path in re.findall(r'"([^"]*)"', call)}
    allowed = [empty.folder, temporary, "/dev/null", "/dev/shm", "/proc", home / ".cache"]
    written -= {home / ".config", home / ".config/matplotlib"}  # which it leaves empty
    elsewhere = [p for p in written if not any(p.is_relative_to(place) for place in allowed)]
    assert [p for p in elsewhere if "__pycache__" not in p.parts] == []
    caches = {path.relative_to(home).parts[:2] for path in home.rglob("*") if path.is_file()}
    assert caches <= {(".cache", "matplotlib"), (".cache", "churn-pipeline")}
    shutil.rmtree(temporary)
