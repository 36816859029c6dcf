"""Parts, shards and object storage give the list that one part on one disk gives."""

import shutil

import psutil
import pytest
from upath import UPath

from churn_pipeline.features import labelled_rows as labels
from churn_pipeline.history import extraction
from tests.conftest import on_all
from tests.support.airflow import wait_for
from tests.support.compose import prepared_cluster
from tests.support.steps import take
from tests.support.workspace import Workspace, bank


def listed(workspace):
    return workspace.at_risk().drop(columns="run_id")


@on_all
def test_shards_that_are_repeated_or_missed_give_the_same_list(live):
    whole = listed(live)
    live.set("airflow", shards=3)
    with live.open() as opened:
        handed = take(opened, "extract")
        assert len(opened.archive.snapshot(handed.run_id).manifest.parts) == 3
        checked = [take(opened, "check_shard", handed=handed, shard=(n, 3)) for n in (0, 2)]
        screenings = [found.screenings[0] for found in checked]
        handed = take(opened, "validate", "choose_model", handed=handed, screenings=screenings)
        for shard in (2, 0, 2):
            take(opened, "score_shard", handed=handed, shard=(shard, 3))
        assert take(opened, "publish", handed=handed)
    assert listed(live).equals(whole)


def test_shards_of_a_log_give_the_same_list(shop, monkeypatch):
    whole = listed(shop)
    monkeypatch.setattr(extraction, "MOST_PART_ROWS", 300)
    monkeypatch.setattr("churn_pipeline.history.log.history._ROWS_AT_ONCE", 2000)
    with shop.open() as opened:
        handed = take(opened, "extract", "validate", "choose_model")
        for shard in range(2):
            take(opened, "score_shard", handed=handed, shard=(shard, 2))
        assert take(opened, "publish", handed=handed)
    assert listed(shop).equals(whole)


@pytest.mark.slow
def test_a_log_in_a_bucket_gives_the_same_list(shop, bucket):
    whole = listed(shop)
    for folder in ("models", "snapshots"):
        UPath(bucket).fs.put(str(shop.folder / folder), f"{bucket}/{folder}", recursive=True)
        shutil.rmtree(shop.folder / folder)
    shop.set("output", storage=bucket)
    shop.churn("run")
    assert listed(shop).equals(whole)


@pytest.mark.parametrize("ids", ["numbers", "text"])
def test_an_id_that_two_shards_share_blocks(empty, ids):
    rows = (
        bank()
        if ids == "numbers"
        else bank()
        .astype({"CustomerId": str})
        .assign(CustomerId=lambda rows: "C" + rows.CustomerId)
    )
    empty.load(rows)
    empty.init()
    empty.set("airflow", shards=3)
    rows.loc[3999, "CustomerId"] = rows.CustomerId[0]
    empty.load(rows)
    assert "must not share an id (2 of 4,000" in empty.churn("run", expect=1)


def test_a_large_table_is_sampled_by_a_rule_that_keeps_its_churn_rate(live, monkeypatch):
    monkeypatch.setattr(extraction, "SAMPLE_ROWS", 1000)
    monkeypatch.setattr(extraction, "MOST_PART_ROWS", 700)
    monkeypatch.setattr(labels, "MOST_ROWS", 1500)
    live.churn("run")
    with live.open() as opened:
        snapshot = opened.archive.latest()
        sample, training = (
            snapshot.sample.to_pandas(),
            labels.labelled_rows(snapshot, ["Balance", "EstimatedSalary"]).side(held_out=False),
        )
    assert len(sample) == pytest.approx(1000, rel=0.1)
    assert {*sample.CustomerId} < {*bank().query("Exited == 0").CustomerId}
    assert len(training.left) == pytest.approx(1200, rel=0.1)
    rate = training.weights @ training.left / training.weights.sum()
    assert rate == pytest.approx(bank().Exited.mean(), abs=0.02)


@pytest.mark.slow
def test_machines_that_share_only_a_bucket_work_as_one(empty, bucket, tmp_path):
    empty.url = f"sqlite:///{tmp_path}/bank.db"
    empty.load(bank())
    empty.init()
    empty.set("output", storage=bucket)
    other = Workspace(shutil.copytree(empty.folder, tmp_path / "other"), empty.url)
    empty.churn("run")
    customer = empty.at_risk().customer_id[0]
    assert "at rank 1" in other.churn("explain", customer)
    other.churn("claim", "--yes")
    other.churn("forget", "--yes", customer)
    empty.churn("run")
    assert customer not in {*empty.scores().customer_id}
    assert str(customer) not in UPath(bucket, "reports/report.html").read_text()

    empty.load(bank().eval("Balance = Balance * 100"))
    empty.churn("run", expect=1)
    other.churn("accept", "--yes")
    assert "v2 is the champion" in empty.churn("run")
    for workspace in (empty, other):
        assert {path.name for path in workspace.folder.iterdir() if path.is_dir()} == {
            "expectations"
        }

    before = empty.at_risk()
    empty.set("output", storage="s3://churn/elsewhere")
    assert "is output.storage right?" in empty.churn("run", expect=2)
    empty.set("output", storage="s3://mistyped/churn")
    assert "There is no bucket" in empty.churn("run", expect=2)
    assert empty.at_risk().equals(before)


@pytest.mark.slow
@pytest.mark.xdist_group("airflow")
def test_two_workers_share_no_disk_and_one_that_is_killed_costs_one_shard(tmp_path, bucket):
    with prepared_cluster(tmp_path, CHURN_PUBLISHER="bank") as (cluster, workspace):
        workspace.set("output", storage=bucket)
        workspace.set("airflow", retry_seconds=1)
        workspace.churn("run", env={"CHURN_DATABASE_URL": workspace.url, "CHURN_PUBLISHER": "bank"})
        whole = listed(workspace)
        workspace.set("airflow", shards=2)
        cluster.use_two_workers_apart(tmp_path)
        api = cluster.up()

        with workspace.connect() as blocker:  # which holds both shards as they begin to load
            blocker.exec_driver_sql("lock table churn_loads in exclusive mode")
            api.pause("churn_scoring", False)
            waiting = "select * from pg_stat_activity where wait_event_type = 'Lock'"
            wait_for(lambda: len(workspace.sql(waiting)) == 2, "both shards to load", 400)
            victim = psutil.Process(cluster.processes["worker-1"].pid)
            for process in [victim, *victim.children(recursive=True)]:
                process.kill()

        run = api.ended(api.runs("churn_scoring")[0], 400)
        tasks = api.call("GET", f"{api.path(run)}/taskInstances")["task_instances"]
        assert run["state"] == "success"
        assert [t["task_id"] for t in tasks if t["try_number"] > 1] == ["score_shard"]
        assert workspace.statuses() == ["published", "published"]
        assert listed(workspace).equals(whole)
        assert not [*tmp_path.glob("worker-*/**/*.parquet")]
