"""The documented commands, on the public tables and from a wheel."""

import re
import sys
import tomllib
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from tests.support.workspace import CHURN, QUICK_RECIPE

pytestmark = pytest.mark.slow


def succeed(workspace, *command, **options):
    done = workspace.process(*command, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


@pytest.mark.parametrize(
    ("name", "dialect"),
    [("bank", "sqlite"), ("telco", "mariadb"), ("mlc", "postgres"), ("cell2cell", "postgres")],
    indirect=["dialect"],
)
def test_three_commands_give_a_list_on_a_public_table(empty, shared_data, name):
    table = tomllib.loads((shared_data / "tables.toml").read_text())[name]
    where = ("--db", empty.url, "--table", "customers")
    columns = ("--id", table["id"], "--label", table["label"])
    if name == "bank" and empty.url.startswith("sqlite"):
        succeed(empty, CHURN, "load", shared_data / table["file"], *where)
        succeed(empty, CHURN, "init", *where, *columns)
        said = succeed(empty, CHURN, "run")
        assert len(said.splitlines()) < 12
    else:  # in this process and with a short training; benchmarks/ trains the default on each
        empty.churn("load", shared_data / table["file"], *where)
        empty.churn("init", *where, *columns)
        batch = 256 if name == "cell2cell" else 64
        empty.set("recipes", quick=QUICK_RECIPE | {"epochs": 4, "batch_size": batch})
        empty.set("training", recipe="quick")
        said = empty.churn("run")
    assert re.search(r"precision at recall 0.75 is 0\.\d+ \(0\.\d+ to [01]\.\d+\)", said)

    rows = pd.read_csv(shared_data / table["file"])
    stayers = rows[rows[table["label"]].astype(str) != table["positive"]]
    assert set(empty.scores().customer_id) == set(stayers[table["id"]])
    assert len(empty.at_risk()) == round(len(stayers) / 5)
    assert empty.alerts().empty


def test_the_demo_runs_from_a_wheel_and_leaves_production_alone(empty, tmp_path):
    uv, checkout = Path(sys.executable).with_name("uv"), Path(__file__).parents[1]
    succeed(empty, uv, "build", "-q", "--wheel", "-o", tmp_path / "dist", checkout)
    zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))).extractall(tmp_path / "site")
    env = {"PYTHONPATH": str(tmp_path / "site"), "CHURN_DATABASE_URL": "sqlite:///production.db"}
    where = "import churn_pipeline; print(churn_pipeline.__file__)"
    assert str(tmp_path / "site") in succeed(empty, sys.executable, "-c", where, env=env)

    said = succeed(empty, sys.executable, "-m", "churn_pipeline", "demo", env=env)
    assert re.search(r"^ *10 +15\d{6} +\d+%", said, re.MULTILINE)
    assert [path.name for path in empty.folder.iterdir()] == ["churn-demo"]
    assert not any(path.stat().st_mode & 0o004 for path in empty.folder.rglob("*"))
