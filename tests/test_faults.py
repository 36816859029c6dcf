"""Whatever breaks, the CRM sees the last good list or the new one, and somebody is told."""

import resource
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from churn_pipeline.connections import arrow_reader
from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.history import extraction
from churn_pipeline.pipeline import running
from churn_pipeline.workflows import cycle
from tests.conftest import on_all, on_both
from tests.support.kills import watching
from tests.support.servers import postgres_server
from tests.support.steps import take
from tests.support.workspace import CHURN, LISTED, SCORED, Workspace, bank, day

WHOLE = {(LISTED, SCORED, True)}


@pytest.mark.slow
def test_a_restart_of_the_database_at_any_stage_costs_one_run_at_most(tmp_path, monkeypatch):
    with postgres_server() as server:
        workspace = Workspace(tmp_path, f"{server}/postgres")
        workspace.load(bank())
        workspace.init()
        workspace.churn("run")
        for stage in ("extract", "validate", "drift", "publish", "finish"):
            restart = threading.Thread(target=server.restart)

            def perform(step, *arguments, stage=stage, restart=restart):
                if step.name == stage:
                    restart.start()
                result = running.perform(step, *arguments)
                if (step.name, stage) == ("publish", "finish"):
                    restart.start()
                return result

            with monkeypatch.context() as patch:
                patch.setattr(cycle, "perform", perform)
                try:
                    cycle.run_workspace(tmp_path)
                except ChurnError as error:
                    assert str(error).startswith("Database postgresql://")
            restart.join()
            assert (len(workspace.at_risk()), len(workspace.scores())) == (LISTED, SCORED)
            workspace.churn("run")
            assert "running" not in workspace.statuses()
        assert len(workspace.alerts()) == workspace.statuses().count("failed")


@on_both
def test_a_full_disk_is_named_and_the_last_list_stands(live, webhook, monkeypatch):
    def fill():  # no file may grow, as on a disk with no room
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    before = live.at_risk()
    monkeypatch.setenv("CHURN_ALERT_URLS", webhook.url)
    done = live.process(CHURN, "run", preexec_fn=fill)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "disk" in done.stderr
    assert "disk" in webhook.received[0]["message"]
    assert live.at_risk().equals(before)
    live.churn("run")
    assert "running" not in live.statuses()
    assert not [*live.folder.rglob("*.partial")]


@pytest.mark.parametrize("name", ["model.onnx", "features.json", "explainer.npz", "card.json"])
def test_a_pinned_champion_with_a_lost_or_damaged_file_publishes_nothing(live, name):
    before, file = live.at_risk(), live.folder / "models" / "v1" / name
    live.sql("update churn_state set pinned = true")
    for spoil in (lambda: file.write_bytes(file.read_bytes()[:-9]), file.unlink):
        spoil()
        assert "gone or damaged" in live.churn("run", expect=1)
        assert live.at_risk().equals(before)
    assert {*live.alerts().kind} == {"champion_unusable", "failed"}


def test_a_damaged_snapshot_is_named_with_its_remedy_and_costs_no_list(live):
    (part,) = live.folder.glob("snapshots/*/part-*.parquet")
    part.write_bytes(b"damaged")
    assert f"History does without {part.parent.name}" in live.churn("run", on=day(1))
    assert live.alerts().kind.tolist() == ["history"]
    shutil.rmtree(part.parent)
    live.churn("run", on=day(1))
    assert live.alerts().resolved_at.notna().all()


@on_all
def test_a_source_that_changes_while_it_is_read_is_seen_as_it_was(live, monkeypatch):
    monkeypatch.setattr(arrow_reader, "PART_CELLS", 6000)
    before, write = live.scores(), extraction._write_part

    def meddle(*arguments):
        live.sql("delete from customers")
        write(*arguments)

    monkeypatch.setattr(extraction, "_write_part", meddle)
    live.churn("run")
    assert live.scores().customer_id.equals(before.customer_id)


@on_all
def test_of_two_runs_that_race_the_later_one_is_live_and_whole(live):
    def finish(handed):
        with live.open() as opened:
            take(opened, "score", "publish", handed=handed)

    with live.open() as opened:
        runs = [take(opened, "extract", "validate") for _ in range(2)]
    with watching(live) as seen, ThreadPoolExecutor(2) as pool:
        list(pool.map(finish, runs))
    assert seen == WHOLE
    assert {*live.at_risk().run_id} == {runs[1].run_id}


@on_all
def test_of_two_promotions_that_race_one_wins_and_the_other_is_told(live):
    with live.open() as opened, ThreadPoolExecutor(2) as pool:
        for version in ("v2", "v3"):
            opened.store.registry.add(version, trigger="manual", as_of=day(0), checksum="")
        seen = opened.store.tables.state()
        tries = [
            pool.submit(opened.store.registry.crown, v, seen=seen, how="promoted")
            for v in ("v2", "v3")
        ]
        (lost,) = filter(None, (attempt.exception() for attempt in tries))
        champion = opened.store.tables.state().champion
    assert f"The champion changed to {champion}" in str(lost)
    assert live.models().query("status == 'champion'").model_version.tolist() == [champion]


@on_all
def test_a_long_read_stalls_neither_publishing_nor_other_readers(live):
    with live.connect() as slow_reader, watching(live) as seen:
        if live.url.startswith("sqlite"):
            slow_reader.exec_driver_sql("begin")
        slow_reader.exec_driver_sql("select count(*) from churn_scores, churn_state").all()
        for _ in range(3):
            live.churn("run")
    assert seen == WHOLE
    assert live.statuses() == ["published"] * 4


def test_check_says_when_no_run_has_come(live):
    live.sql("update churn_runs set started_at = datetime('now', '-2 days')")
    assert "The list is stale" in live.churn("check", expect=1)
