"""The DAGs' own logic, run with `dag.test` on a real Airflow database."""

import json
import os
import shutil
import subprocess
import sys
import venv

import pytest

from tests.conftest import on_postgres
from tests.support.airflow import BIN
from tests.support.servers import free_port
from tests.support.workspace import LISTED, Workspace, bank, day

pytestmark = pytest.mark.slow

DAG_FILE = """from churn_pipeline.airflow.dags import workspace_dags
globals().update(workspace_dags({folder!r}))
"""
RUN_DAG = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
name, form, result = sys.argv[1:]
run = DagBag().dags[name].test(logical_date=None, run_conf=json.loads(form))
tasks = {task.task_id: [task.state, task.try_number] for task in run.get_task_instances()}
json.dump({"state": run.state, "tasks": tasks}, open(result, "w"))
"""


@pytest.fixture(scope="session")
def migrated_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("airflow")
    env = os.environ | {"AIRFLOW_HOME": str(home)}
    subprocess.run([BIN / "airflow", "db", "migrate"], env=env, check=True, capture_output=True)
    return home


@pytest.fixture
def run_dag(migrated_home, tmp_path):
    home = tmp_path / "airflow"
    (home / "dags").mkdir(parents=True)
    shutil.copy(migrated_home / "airflow.db", home)

    def run(workspace, name, env=None, **form):
        file = home / "dags" / f"{workspace.folder.name}.py"
        file.write_text(DAG_FILE.format(folder=str(workspace.folder)))
        airflow = {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
        command = [sys.executable, "-c", RUN_DAG, name, json.dumps(form), home / "result"]
        done = workspace.process(*command, env=os.environ | airflow | (env or {}))
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return json.loads((home / "result").read_text()) | {"log": done.stdout + done.stderr}

    return run


def test_parsing_opens_no_database_and_imports_nothing_heavy(live, tmp_path):
    (live.folder / "bank.db").unlink()
    live.set("gate", approval=True)
    check = """
import sys
sys.addaudithook(lambda event, _: event.endswith(".connect") and sys.exit(event))
from churn_pipeline.airflow.dags import workspace_dags
dags = workspace_dags(".")
for dag in dags.values():
    assert dag.doc_md and all(task.doc_md and task.execution_timeout for task in dag.tasks)
print(*dags, *{"pandas", "tensorflow", "great_expectations", "pyarrow"} & set(sys.modules))
"""
    env = os.environ | {"AIRFLOW_HOME": str(tmp_path / "airflow")}
    done = live.process(sys.executable, "-c", check, env=env)
    assert done.stdout.splitlines()[-1:] == [
        "churn_scoring churn_training churn_performance churn_operations churn_approval"
    ], done


def test_a_dry_run_is_green_and_publishes_nothing(live, run_dag):
    before = live.at_risk()
    run = run_dag(live, "churn_scoring", dry_run=True, force_retraining=True)
    assert (run["state"], run["tasks"]["publish"][0]) == ("success", "skipped")
    assert f"would have listed {LISTED}" in run["log"]
    assert live.at_risk().equals(before)
    assert live.statuses() == ["published"]


def test_a_past_date_never_replaces_a_newer_list(live, run_dag):
    live.sql(f"update churn_runs set as_of = '{day(-3)}'")
    live.churn("run")
    before = live.at_risk()
    assert run_dag(live, "churn_scoring", as_of=str(day(-3)))["state"] == "success"
    assert live.statuses() == ["published"] * 3
    assert live.at_risk().equals(before)


def test_a_refused_challenger_is_a_green_run_that_says_why(live, run_dag):
    live.set("gate", min_recall=0.99)
    live.set("airflow", training_wait_minutes=0.01)
    run = run_dag(live, "churn_training")
    assert (run["state"], run["tasks"]["request_scoring"][0]) == ("success", "skipped")
    assert "Refused: recall 0." in run["log"]
    assert live.models().status.tolist() == ["champion", "refused"]


def test_asking_for_a_gpu_where_there_is_none_fails_with_the_remedy(live, run_dag):
    live.set("training", device="gpu")
    live.set("airflow", training_wait_minutes=0.01)
    run = run_dag(live, "churn_training", env={"CUDA_VISIBLE_DEVICES": ""})
    assert (run["state"], run["tasks"]["train"]) == ("failed", ["failed", 1])
    assert "TensorFlow sees none" in " ".join(live.alerts().message)


def test_an_unreachable_database_is_retried_and_then_reported_once(live, run_dag, webhook):
    live.set("airflow", retry_seconds=0.1)
    url = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/bank"
    env = {"CHURN_DATABASE_URL": url, "CHURN_ALERT_URLS": webhook.url}
    run = run_dag(live, "churn_scoring", env=env)
    assert (run["state"], run["tasks"]["extract"]) == ("failed", ["failed", 4])
    assert len(webhook.received) == 1
    assert "hunter2" not in run["log"] + json.dumps(webhook.received)


@on_postgres
def test_a_second_workspace_with_a_connection_and_its_own_interpreter(live, run_dag, tmp_path):
    other = Workspace(tmp_path / "spain", live.url)
    other.load(bank(3000, seed=5), "spain")
    other.init("--table", "spain", "--prefix", "es_")
    other.churn("run")

    venv.create(tmp_path / "stages")
    (site,) = (tmp_path / "stages").glob("lib/*/site-packages")
    # It borrows this environment's libraries, and leaves a mark to show that it was used.
    (site / "borrowed.pth").write_text(
        "\n".join([*filter(None, sys.path), f"import os; os.makedirs('{tmp_path}/used', 0o700, 1)"])
    )
    other.set("source", url="postgresql://nobody@127.0.0.1:1/none")
    other.set("airflow", connection="bank", python=str(tmp_path / "stages/bin/python"))
    before = live.at_risk()
    env = {"AIRFLOW_CONN_BANK": live.url.replace("postgresql:", "postgres:")}
    assert run_dag(other, "es_scoring", env=env)["state"] == "success"
    assert (tmp_path / "used").exists()
    assert other.sql("select status from es_runs").status.tolist() == ["published"] * 2
    assert live.at_risk().equals(before)


@pytest.mark.parametrize("setting", ["connection", "python"])
def test_a_stage_that_cannot_even_start_still_alerts(live, run_dag, webhook, setting):
    live.set("airflow", **{setting: "nowhere"})
    run = run_dag(live, "churn_scoring", env={"CHURN_ALERT_URLS": webhook.url})
    assert (run["state"], run["tasks"]["extract"]) == ("failed", ["failed", 1])
    (alert,) = webhook.received
    assert "nowhere" in alert["message"]


def test_a_schedule_that_would_never_run_is_refused_at_the_start(live):
    live.set("schedule", scoring="0 25 * * *")
    done = live.process(BIN / "churn", "airflow", "--port", free_port())
    assert done.returncode == 2
    assert "Expected a cron expression" in done.stderr
