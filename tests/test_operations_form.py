"""What the operations form and an approval's answer do, apart from Airflow itself."""

from functools import partial
from uuid import uuid4

import numpy as np
import pytest

from churn_pipeline.airflow.advice import for_the_ui
from churn_pipeline.airflow.broken_settings import settings_for_dags
from churn_pipeline.domain.errors import ChurnError, UsageError
from churn_pipeline.workflows.operations import decide, operate
from churn_pipeline.workflows.wiring import Environment, open_workspace
from tests.support.steps import take
from tests.support.workspace import bank, day


def form(action, **fields):
    blank = {"version": None, "force": False, "from": None, "to": None, "confirm": False}
    run = {"origin": uuid4().hex}
    return {"action": action} | blank | run | fields


def submit(workspace, request, deployment=None):
    opener = partial(open_workspace, workspace.folder, Environment(deployment=deployment))
    return operate(opener, request)


def champion(workspace):
    state = workspace.sql("select * from churn_state")
    return state.champion[0], bool(state.pinned[0])


def _three_champions(workspace):
    workspace.load(bank())
    workspace.init()
    for _ in range(3):
        workspace.churn("run", "--retrain")


@pytest.fixture
def third(copy_of):
    return copy_of(_three_champions)


@pytest.mark.slow
def test_operations_queue_use_every_field_and_are_never_repeated(third):
    queued = [form("rollback", version="v1"), form("release"), form("promote", version="v2")]
    for request, outcome in zip(queued, [("v1", True), ("v1", False), ("v2", False)], strict=True):
        submit(third, request)
        assert champion(third) == outcome
    submit(third, queued[0])
    assert champion(third) == ("v2", False)
    with pytest.raises(UsageError, match="no model"):
        submit(third, failed := form("promote", version="v9"))
    submit(third, form("promote", version="v1"))
    with pytest.raises(UsageError, match="decided since"):
        submit(third, failed)
    with pytest.raises(UsageError, match="release does not take Version"):
        submit(third, form("release", version="v1"))
    with third.open() as opened, pytest.raises(UsageError, match="v3 no longer waited"):
        decide(opened, "v3", approved=True)


def test_accepting_and_retracting_only_preview_until_they_are_confirmed(live, caplog):
    live.load(bank().eval("Balance = Balance * 100"))
    live.churn("run", expect=1)
    with caplog.at_level("INFO"):
        assert submit(live, form("accept")) is None
        assert submit(live, form("retract", **{"from": str(day(0))})) is None
    assert "Balance starts afresh" in caplog.text
    assert "v1 learned from them" in caplog.text
    assert not {"accepted", "retracted"} & {*live.sql("select * from churn_decisions").kind}
    live.load(bank().eval("Age = Age * 100"))
    live.churn("run", expect=1)
    with pytest.raises(UsageError, match="other faults than the preview"):
        submit(live, form("accept", confirm=True))
    submit(live, form("accept"))
    assert submit(live, form("accept", confirm=True))
    assert "redefined" in {*live.sql("select * from churn_decisions").kind}


def test_an_empty_column_cannot_be_accepted(live):
    live.load(bank().assign(Balance=np.nan))
    live.churn("run", expect=1)
    with pytest.raises(UsageError, match="An empty column cannot be checked"):
        submit(live, form("accept", confirm=True))


def test_a_deployment_claims_for_all_its_workers_and_another_is_refused(live, tmp_path):
    live.set("source", url=f"sqlite:///{live.folder}/bank.db")
    for name in ("worker", "other worker"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "churn.toml").write_text((live.folder / "churn.toml").read_text())

    def admits(name, deployment):
        with open_workspace(tmp_path / name, Environment(deployment=deployment)) as opened:
            return opened.publishers.admit_us()

    assert not admits("worker", "production")
    opener = partial(open_workspace, tmp_path / "worker", Environment(deployment="production"))
    assert operate(opener, form("claim")) is None
    operate(opener, form("claim", confirm=True))
    assert admits("other worker", "production")
    assert not admits("worker", "staging")


def test_a_night_that_waits_for_an_approval_or_a_lost_champion_is_no_quiet_one(live):
    (live.folder / "models/v1/model.onnx").unlink()
    with live.open() as opened, pytest.raises(ChurnError, match="A list follows") as raised:
        take(opened, "extract", "validate", "drift", "score", has_own_trainer=True)
    assert type(raised.value) is ChurnError
    assert "no_list" in {*live.alerts().kind}
    live.set("gate", approval=True)
    live.churn("run", expect=1)
    with live.open() as opened:
        handed = take(opened, "extract", "validate", "drift", has_own_trainer=True)
        assert handed.verdict == "pending"
        with pytest.raises(ChurnError, match="approves the model that is waiting"):
            take(opened, "score", handed=handed)


@pytest.mark.parametrize("typo", ['sise = "5%"', 'size = "5%', "[list"])
def test_a_typo_leaves_the_dags_their_names_and_schedules(live, typo):
    live.set("airflow", dag_prefix="es_", shards=3)
    live.set("schedule", scoring="0 5 * * *")
    file = live.folder / "churn.toml"
    file.write_text(file.read_text().replace('size = "20%"', typo))
    settings, mistake = settings_for_dags(live.folder)
    assert (settings.dag_prefix, settings.schedule.scoring) == ("es_", "0 5 * * *")
    assert "sise" in mistake or "not valid TOML" in mistake


def test_advice_for_a_shell_becomes_advice_for_the_ui():
    said = "Repair the source and run again. If the change is real, `churn accept` takes it."
    assert for_the_ui(said, "es_") == (
        "Repair the source and trigger es_scoring. If the change is real, the action accept of "
        "the DAG es_operations takes it."
    )
