"""One story on a real scheduler with two Celery workers, as docker-compose.yml lays them out."""

import json
import re

import numpy as np
import pytest

from tests.support.airflow import wait_for
from tests.support.compose import CHECKOUT, compose_config, copy_workspace, prepared_cluster
from tests.support.workspace import bank, in_place_of

SCORING, TRAINING, OPERATIONS = "churn_scoring", "churn_training", "churn_operations"


def test_the_compose_file_is_safe_and_trains_without_a_gpu(tmp_path):
    copy_workspace(tmp_path)
    plain = compose_config(tmp_path, COMPOSE_PROFILES="", CPU_WORKER_QUEUES="")["services"]
    assert "gpu-worker" not in plain
    assert plain["cpu-worker"]["command"][-1] == "default,gpu"

    services = compose_config(tmp_path, COMPOSE_PROFILES="gpu")["services"]
    (device,) = services["gpu-worker"]["deploy"]["resources"]["reservations"]["devices"]
    assert device["driver"] == "nvidia"
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["init"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}

    manual = (CHECKOUT / "docs/settings.md").read_text()
    named = {*re.findall(r"`((?:AWS|CHURN)_[A-Z_]+)`", manual)} - {"CHURN_WORKSPACES"}
    worker = compose_config(tmp_path, **dict.fromkeys(named, "given"))["services"]["cpu-worker"]
    assert {worker["environment"].get(name) for name in named} == {"given"}
    assert plain["cpu-worker"]["environment"].get("AWS_ENDPOINT_URL") is None
    assert "host.docker.internal" in str(worker["extra_hosts"])

    (tmp_path / ".env").unlink()
    with pytest.raises(AssertionError, match=r"run make \.env"):
        compose_config(tmp_path)


def shifted_bank():
    """Older customers, who now leave over a low credit score or a short tenure."""
    rows = bank(20_000, seed=21).eval("Age = Age + 9")
    log_odds = -1.9 - (rows.CreditScore - 655) / 90 - (rows.Tenure - 5) / 4
    exited = np.random.default_rng(0).random(len(rows)) < 1 / (1 + np.exp(-log_odds))
    return in_place_of(bank(10_000, seed=0), rows.assign(Exited=exited.astype(int)))


@pytest.fixture
def cluster(tmp_path, webhook):
    with prepared_cluster(tmp_path, CHURN_ALERT_URLS=webhook.url) as (cluster, workspace):
        workspace.set("training", min_interval_days=0)
        yield cluster, cluster.up(), workspace


@pytest.mark.slow
@pytest.mark.xdist_group("airflow")
def test_from_nothing_through_drift_breakage_and_a_lost_gpu_worker(cluster, webhook):
    cluster, api, workspace = cluster

    def version():
        return set(workspace.at_risk().model_version)

    # A first list from nothing, though the training DAG was paused when it was asked for.
    api.pause(SCORING, False)
    first = api.ended(wait_for(lambda: api.runs(SCORING), "a first run")[0])
    assert (first["state"], api.states(first)["score"]) == ("success", "skipped")
    api.pause(TRAINING, False)
    wait_for(lambda: version() == {"v1"}, "the first list")
    api.settle()
    trained = api.tasks(api.runs(TRAINING)[0])["train"]
    assert (trained["queue"], trained["state"]) == ("gpu", "success")
    assert trained["id"] in (cluster.home / "gpu-worker.log").read_text()
    assert trained["id"] not in (cluster.home / "cpu-worker.log").read_text()
    assert webhook.received == []
    for name in cluster.processes.keys() - {"init", "redis"}:
        assert cluster.is_healthy(name), name

    # The command line publishes the very same scores.
    from_dag = workspace.scores()
    workspace.churn("run", env={"CHURN_DATABASE_URL": workspace.url})
    assert workspace.scores().run_id[0] != from_dag.run_id[0]
    assert workspace.scores().probability.tolist() == from_dag.probability.tolist()

    # Shifted customers with a new reason to leave bring a new champion and a new list.
    workspace.load(shifted_bank())
    api.trigger(SCORING)
    wait_for(lambda: version() == {"v2"}, "the new champion's list")
    api.settle()
    assert workspace.models().trigger.tolist() == ["no_champion", "drift"]
    assert "against the champion's" in api.log(api.runs(TRAINING)[-1], "evaluate")

    # Broken data: a red run, no retry, one alert, and the old list.
    before, alerts = workspace.at_risk(), len(webhook.received)
    workspace.load(shifted_bank().assign(Age=-5))
    broken = api.ended(api.trigger(SCORING))
    validation = api.tasks(broken)["validate"]
    assert (broken["state"], validation["state"], validation["try_number"]) == (
        "failed",
        "failed",
        1,
    )
    wait_for(lambda: webhook.received[alerts:], "the alert")
    assert "Age: must not hold impossible values" in api.log(broken, "validate")
    assert workspace.at_risk().equals(before)

    # A rollback from the form.
    workspace.load(shifted_bank())
    assert api.ended(api.trigger(OPERATIONS, action="rollback"))["state"] == "success"
    wait_for(lambda: version() == {"v1"}, "the list of the earlier champion")
    api.settle()
    titles = [message["title"] for message in webhook.received[alerts:]]
    assert [title for title in titles if "drift" not in title] == ["churn (demo bank): blocked"]

    # With the GPU worker gone, the list ships and an alert says that training waits.
    cluster.stop("gpu-worker")
    workspace.set("airflow", training_wait_minutes=0.1)
    before = workspace.at_risk()
    assert api.ended(api.trigger(SCORING, force_retraining=True))["state"] == "success"
    assert workspace.at_risk().run_id[0] != before.run_id[0]
    wait_for(lambda: "training waiting" in json.dumps(webhook.received), "the waiting alert")
    assert api.states(api.runs(TRAINING)[-1])["train"] == "queued"

    password = cluster.environment("postgres")["POSTGRES_PASSWORD"]
    assert not [file for file in cluster.home.rglob("*.log") if password in file.read_text()]
