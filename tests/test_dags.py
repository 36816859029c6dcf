"""The DAGs' own logic, run with `dag.test` on a real Airflow database."""

import json
import os
import shutil
import subprocess
import sys
import venv

import pandas as pd
import pytest

from churn_pipeline.modeling import explainer_fitting
from tests.conftest import on_postgres
from tests.support.airflow import BIN
from tests.support.servers import free_port
from tests.support.sources import night
from tests.support.workspace import LISTED, Workspace, bank, day, month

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
    live.set("airflow", retry_seconds=0.1, **{setting: "nowhere"})
    tries = 4 if setting == "connection" else 1  # a secrets backend may merely be slow
    run = run_dag(live, "churn_scoring", env={"CHURN_ALERT_URLS": webhook.url})
    assert (run["state"], run["tasks"]["extract"]) == ("failed", ["failed", tries])
    (alert,) = webhook.received
    assert "nowhere" in alert["message"]


def test_the_dag_lists_from_a_log_as_the_command_does(shop, run_dag):
    before = shop.at_risk()
    assert run_dag(shop, "churn_scoring", as_of=str(shop.today))["state"] == "success"
    assert shop.at_risk().run_id[0] != before.run_id[0]
    assert shop.at_risk().drop(columns="run_id").equals(before.drop(columns="run_id"))


QUESTION = """
from churn_pipeline.airflow.approval import Question
from churn_pipeline.airflow.dags import workspace_dags
Question.execute = lambda *_: print("asked again")
question = workspace_dags(".")["churn_approval"].get_task("approval")
question.version = "v2"
question.execute_complete({}, {"error": "", "error_type": "timeout"})
"""


def test_a_question_is_asked_again_for_as_long_as_its_model_waits(live, tmp_path):
    live.set("gate", approval=True)
    live.churn("run", "--retrain")
    env = os.environ | {"AIRFLOW_HOME": str(tmp_path / "airflow"), "CHURN_DEPLOYMENT": "ours"}
    assert "asked again" in live.process(sys.executable, "-c", QUESTION, env=env).stdout
    live.churn("promote", "v2")
    assert "v2 no longer waits" in live.process(sys.executable, "-c", QUESTION, env=env).stderr


def test_a_schedule_that_would_never_run_is_refused_at_the_start(live):
    live.set("schedule", scoring="0 25 * * *")
    done = live.process(BIN / "churn", "airflow", "--port", free_port())
    assert done.returncode == 2
    assert "Expected a cron expression" in done.stderr


def test_a_typo_in_the_settings_keeps_the_dags_and_shows_as_a_red_one(live, run_dag, webhook):
    live.set("list", sise=5)
    for name in ("churn_wrong_settings", "churn_scoring"):
        run = run_dag(live, name, env={"CHURN_ALERT_URLS": webhook.url})
        assert run["state"] == "failed"
        assert 'there is no setting "sise"' in webhook.received.pop()["message"]


def test_a_date_after_today_in_the_form_is_refused(live, run_dag):
    run = run_dag(live, "churn_scoring", as_of=str(day(400)))
    assert (run["state"], run["tasks"]["extract"]) == ("failed", ["failed", 1])
    cause, _, folded = run["log"].partition("::group::Airflow's traceback")
    assert ("is later than today" in cause, "Traceback" in cause, bool(folded)) == (
        True,
        False,
        True,
    )
    assert live.statuses() == ["published"]


CLOCKED_PYTHON = """#!{python}
from datetime import date
from churn_pipeline.modeling import explainer_fitting
from churn_pipeline.workflows.tasks import main
explainer_fitting.MOST_LESSONS = {lessons}
main(lambda: date.fromisoformat("{today}"))
"""
TABLES = {
    "scores": "customer_id, probability, tier, horizon, as_of, model_version",
    "at_risk": "customer_id, rank, probability, reason_1, reason_2, reason_3, is_new",
    "models": "model_version, status, trigger, recall, as_of",
    "performance": "as_of, segment_by, segment, leavers, recall, measured_on, decay",
    "departures": "customer_id, left_on",
    "decisions where kind <> 'joined'": "kind, subject, detail",
    # A DAG's night that has to wait for a training says so, while `churn run` just trains.
    "alerts where kind <> 'no_list'": "kind, severity",
}


def test_the_same_nights_give_the_same_tables_through_the_command_and_the_dags(
    matured, run_dag, tmp_path
):
    scheduled = Workspace(shutil.copytree(matured.folder, tmp_path / "scheduled"), matured.url)
    scheduled.set("airflow", python=str(clocked := tmp_path / "python"), training_wait_minutes=0.5)

    def through_both(number, edit=lambda rows: rows, expect=0):
        for workspace in (matured, scheduled):
            night(workspace, number, edit)
        matured.churn("run", expect=expect)
        given = {"python": sys.executable, "lessons": explainer_fitting.MOST_LESSONS}
        clocked.write_text(CLOCKED_PYTHON.format(today=scheduled.today, **given))
        clocked.chmod(0o700)
        # `dag.test` follows no assets, so this wakes each DAG as a scheduler would.
        tasks = run_dag(scheduled, "churn_scoring")["tasks"]
        if tasks["request_training"][0] == "success":
            trained = run_dag(scheduled, "churn_training", force_retraining=False)["tasks"]
            if trained["request_scoring"][0] == "success":
                tasks = run_dag(scheduled, "churn_scoring")["tasks"]
        if tasks["publish"][0] == "success":
            run_dag(scheduled, "churn_performance")
        for table, columns in TABLES.items():
            query = f"select {columns} from churn_{table} order by {columns}"
            pd.testing.assert_frame_equal(matured.sql(query), scheduled.sql(query), obj=table)

    for workspace in (matured, scheduled):
        (file,) = workspace.folder.glob(f"snapshots/{month(10):%Y%m%d}-*.scores/v2-*.parquet")
        file.write_bytes(b"damaged")
    through_both(11, lambda rows: rows.assign(Age=-5), expect=1)
    for workspace in (matured, scheduled):
        workspace.set("columns", ignore=["Surname", "Geography"])
    through_both(12)
    assert {*scheduled.scores().model_version} == {"v3"}
    assert {"blocked", "performance_failed"} <= {*scheduled.alerts().kind}
