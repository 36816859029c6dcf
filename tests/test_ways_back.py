"""The runbook's drills, and the rules on who may publish."""

import shutil
from datetime import timedelta

import pandas as pd
import pytest

from tests.conftest import on_postgres
from tests.support.sources import MATURING, night
from tests.support.workspace import Workspace, bank, day, month
from tests.test_docs import commands_under


def drill(workspace, heading, **words):
    """Follows the runbook's commands, with `words` in place of its examples."""
    said = ""
    for name, *arguments in commands_under("docs/runbook.md", heading):
        yes = ["--yes"] * (name in {"retract", "restore", "claim"})
        said += workspace.churn(name, *(words.get(word, word) for word in arguments), *yes)
    return said


def elsewhere(workspace, name, url=None):
    other = Workspace(workspace.folder.with_name(name), url or workspace.url)
    other.today = workspace.today
    return other


def copy(workspace, name="copy", ignore=()):
    other = elsewhere(workspace, name)
    patterns = shutil.ignore_patterns(*ignore)
    shutil.copytree(workspace.folder, other.folder, dirs_exist_ok=True, ignore=patterns)
    return other


def conclusions(workspace):
    with workspace.open() as opened:
        models = opened.models()
        training = models.labels.training()[0]
        rows = training.rows.to_pandas().assign(left=training.left)
    return [
        rows,
        workspace.sql("select * from churn_departures order by customer_id, left_on"),
        workspace.sql("select as_of, leavers, recall from churn_performance order by 1, 2, 3"),
        workspace.scores()[["customer_id", "probability"]],
    ]


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        pd.testing.assert_frame_equal(one, other)


def is_in_a_file(workspace, customer):
    files = workspace.folder.glob("*/*/*.parquet")
    return any(customer in pd.read_parquet(file).iloc[:, 0].to_numpy() for file in files)


def wave(rows):
    return rows.assign(Exited=rows.Exited | (rows.CustomerId % 7 == 0))


def test_a_bad_night_is_retracted_as_if_it_had_never_been_and_can_be_put_back(matured):
    twin, sound = copy(matured, "twin"), matured.at_risk()
    night(matured, 11, wave)
    matured.churn("run", expect=1)
    matured.churn("accept", "--yes")
    matured.churn("run", "--retrain")
    matured.churn("promote", "v3", "--force")
    matured.churn("run")
    bad, bad_list = conclusions(matured), matured.at_risk()

    said = matured.churn("retract", "--from", month(11), expect=2)
    assert "v3 learned from them, and will be barred" in said
    assert "Add --yes" in said
    matured.churn("retract", "--from", month(11), "--yes")
    assert matured.at_risk().equals(sound)
    assert_same(conclusions(matured), conclusions(twin))
    assert "was retracted" in matured.churn("promote", "v3", expect=1)

    matured.churn("retract", "--undo", "--yes")
    assert matured.at_risk().equals(bad_list)
    assert_same(conclusions(matured), bad)
    assert matured.models().status.tolist()[1:] == ["retired", "champion"]

    for workspace in (matured, twin):
        night(workspace, 11, days=2)
    drill(matured, "A bad night", **{"2027-03-02": month(11), "2027-03-17": month(11)})
    twin.churn("run")
    assert_same(conclusions(matured), conclusions(twin))


def test_leavers_of_retracted_nights_are_found_again_though_the_snapshots_are_gone(matured):
    expected = {*matured.sql("select * from churn_departures").customer_id}
    for folder in matured.folder.glob(f"snapshots/{month(9):%Y%m%d}*"):
        shutil.rmtree(folder)
    matured.churn("retract", "--from", month(8), "--to", month(8), "--yes")
    found = matured.sql("select * from churn_departures")
    assert str(month(8)) not in {*found.left_on}
    # Who both came and left between the two sound nights was never seen as a customer there.
    assert expected >= {*found.customer_id} >= expected & MATURING.current_on(month(7))
    assert found.customer_id.is_unique


def test_retracting_every_night_leaves_no_list_and_says_so(live):
    assert "No run of" in live.churn("retract", "--from", day(-9), "--to", day(-8), expect=2)
    assert "no sound list is left" in live.churn("retract", "--from", day(0), "--yes")
    assert live.at_risk().empty
    assert "none, as v1 learned from retracted nights" in live.churn("status")
    assert "v2 is the champion" in live.churn("run")


def tables(workspace, prefix="churn_"):
    queries = {
        "at_risk": "customer_id, probability, reason_1, run_id",
        "scores": "customer_id, probability, tier",
        "at_risk_history": "run_id, customer_id, probability",
        "models": "model_version, status, checksum",
        "performance": "run_id, segment_by, segment, leavers",
        "departures": "customer_id",
    }
    return [
        workspace.sql(f"select {columns} from {prefix}{name}").pipe(
            lambda rows: rows.sort_values([*rows], ignore_index=True)
        )
        for name, columns in queries.items()
    ]


@pytest.mark.parametrize("target", ["postgres", "mariadb"])
def test_a_move_to_a_server_and_back_loses_nothing(matured, target, request, tmp_path):
    matured.set("list", carry=["Surname", "HasCrCard"])
    matured.churn("run")
    opted_out, odd, forgotten = matured.at_risk().customer_id[:3]
    matured.sql(
        f"insert into churn_suppressions values ({opted_out}, null, 'Ünal''s wish'),"
        f" ({odd}, 46600, null), ('', null, null)"
    )
    matured.churn("forget", forgotten, "--yes")
    archive = tmp_path / "churn.zip"
    matured.churn("backup", archive)

    moved = elsewhere(matured, "moved", request.getfixturevalue(f"new_{target}")())
    moved.churn("restore", archive, "--db", moved.url, "--yes")
    assert_same(tables(moved), tables(matured))
    for workspace in (matured, moved):
        night(workspace, 11)
        workspace.churn("run")
    assert moved.at_risk().customer_id.tolist() == matured.at_risk().customer_id.tolist()
    assert not {opted_out, odd, forgotten} & {*moved.at_risk().customer_id}

    moved.churn("backup", archive)
    back = elsewhere(matured, "back", "sqlite:///again.db")
    back.churn("restore", archive, "--db", back.url, "--prefix", "crm_", "--yes")
    assert_same(tables(back, "crm_"), tables(moved))
    assert back.sql("select * from crm_suppressions").reason.tolist()[0] == "Ünal's wish"


def test_a_folder_with_its_own_database_comes_back_whole(live, tmp_path):
    live.churn("backup", archive := tmp_path / "churn.zip")
    assert "is no backup" in live.churn("backup", "churn.toml", expect=2)
    assert "is not empty" in live.churn("restore", archive, "--yes", expect=2)
    new = elsewhere(live, "new")
    (tmp_path / "cut.zip").write_bytes(archive.read_bytes()[:-500])
    assert "not a whole archive" in new.churn("restore", tmp_path / "cut.zip", "--yes", expect=2)
    said = new.churn("restore", archive, expect=2)
    assert f"the archive is of {day(0)}" in said
    assert "erasures since" in said
    assert not [*new.folder.iterdir()]
    new.churn("restore", archive, "--yes")
    (new.folder / ".restoring").touch()  # as if it had been killed at its last step
    new.churn("restore", archive, "--yes")
    assert_same(tables(new), tables(live))
    assert "Healthy" in new.churn("check")


@on_postgres
def test_the_drills_for_a_lost_disk_a_lost_database_and_a_move(live, new_postgres, tmp_path):
    words = {"/backups/churn.zip": tmp_path / "churn.zip"}
    drill(live, "Backups", **words)
    opted_out, forgotten = live.at_risk().customer_id[:2]
    live.sql(f"insert into churn_suppressions values ({opted_out})")
    live.churn("forget", forgotten, "--yes")
    shutil.rmtree(live.folder)

    new = elsewhere(live, "new")
    said = new.churn("restore", words["/backups/churn.zip"], "--prefix", "crm_", expect=2)
    assert "1 in churn_suppressions, 1 in churn_forgotten" in said
    assert "stay as they are" in drill(new, "A lost disk", **words)
    assert not {opted_out, forgotten} & {*new.at_risk().customer_id}
    assert new.models().model_version.tolist() == ["v1"]
    assert not is_in_a_file(new, forgotten)

    new.sql("drop schema public cascade", "create schema public")
    new.load(bank())
    assert "`churn restore`" in new.churn("run", expect=2)
    third = elsewhere(live, "third")
    third.churn("restore", words["/backups/churn.zip"], "--yes")
    shutil.copy(new.folder / "forgotten.json", third.folder)
    third.churn("status")
    assert forgotten not in {*third.scores().customer_id}

    moved = elsewhere(live, "moved", new_postgres())
    moved.load(bank())
    (moved.folder / "in.parquet").unlink()
    drill(moved, "A move", **words, **{"postgresql://me@new-host/bank": moved.url})
    assert moved.statuses() == ["published"] * 2


@on_postgres
def test_a_copy_can_only_look_until_it_claims(live):
    before, customer = live.at_risk(), live.at_risk().customer_id[0]
    clone = copy(live, "clone", ignore=("models", "snapshots", "history", "forget.key"))
    for command in ("run", "accept", "rollback", f"forget {customer}", "check"):
        assert "`churn claim`" in clone.churn(*command.split(), expect=2)
    assert "lacks the champion v1" in clone.churn("run", "--dry-run", expect=2)
    assert "650 of 3,252" in clone.churn("status")
    assert "On the list" in clone.churn("explain", customer)
    assert "promotes it unopposed" in clone.churn("claim", expect=2)

    whole = copy(live)
    assert "would have listed 650" in whole.churn("run", "--dry-run")
    whole.churn("run", expect=2)
    assert live.at_risk().equals(before)
    assert (live.statuses(), len(live.alerts())) == (["published"], 0)
    whole.churn("claim", "--yes")
    whole.churn("run")
    live.churn("run", expect=2)

    named = {"CHURN_PUBLISHER": "nightly"}
    whole.churn("run", env=named)
    live.churn("run", env=named)


def test_a_bare_clone_at_the_same_path_is_no_publisher(live):
    for name in ("models", "snapshots"):
        shutil.rmtree(live.folder / name)
    assert "one that lacks them" in live.churn("run", expect=2)
    live.churn("claim", "--yes")
    with live.open() as opened:
        assert opened.publishers.admit_us()


def test_a_new_prefix_does_not_start_afresh_unless_it_is_claimed(live):
    live.set("output", prefix="new_")
    for command in ("run", "status"):
        assert "`churn restore`" in live.churn(command, expect=2)
    assert "To start afresh" in live.churn("claim", expect=2)
    assert live.sql("select * from sqlite_master where name like 'new_%'").empty
    live.churn("claim", "--yes")
    assert "none yet" in live.churn("status")


@pytest.mark.parametrize("restored", ["database", "folder", "snapshots"])
def test_an_erasure_outlives_the_restoring_of_yesterdays(live, restored):
    yesterday, customer = copy(live), live.at_risk().customer_id[0]
    live.churn("forget", customer, "--yes")
    source, workspace = (live, yesterday) if restored == "folder" else (yesterday, live)
    if restored == "snapshots":
        shutil.rmtree(live.folder / restored)
        shutil.copytree(yesterday.folder / restored, live.folder / restored)
    else:
        shutil.copy(source.folder / "bank.db", workspace.folder)
    workspace.churn("status")
    assert not is_in_a_file(workspace, customer)
    assert customer not in {*workspace.scores().customer_id, *workspace.at_risk().customer_id}
    workspace.churn("run", "--as-of", day(0), on=day(0) + timedelta(1))
    assert customer not in {*workspace.sql("select * from churn_at_risk_history").customer_id}


def test_a_lost_key_is_replaced_by_giving_the_ids_again(live):
    first, second, third = live.at_risk().customer_id[:3]
    live.churn("forget", first, second, third, "--yes")
    key = (live.folder / "forget.key").rename(live.folder / "mislaid")
    for command in ("check", "run"):
        assert "give their ids again" in live.churn(command, expect=2)
    assert "this is a new one" in live.churn("forget", live.at_risk().customer_id[0], expect=2)
    assert "2 are still to be given" in live.churn("forget", first, "--yes")
    assert "1 have been given again" in live.churn("run", expect=2)
    found_again = copy(live)
    shutil.copy(key, found_again.folder / "forget.key")
    assert "Healthy" in found_again.churn("check", "--quick")
    live.churn("forget", second, third, "--yes")
    live.churn("run")
    assert not {first, second, third} & {*live.scores().customer_id}
    (live.folder / "forget.key").unlink()
    assert "can be listed again" in live.churn("forget", first, "--no-more", "--yes")
    live.churn("run")
    assert {first, second} & {*live.scores().customer_id} == {second}


def test_with_no_terminal_nothing_is_destroyed_or_overridden_without_yes(live):
    customer, written = live.at_risk().customer_id[0], (live.folder / "churn.toml").read_text()
    assert "cannot be undone" in live.churn("forget", customer, expect=2)
    assert "list.size goes from 20% to 5%" in live.init("--force", "--list-size", "5%", expect=2)
    live.load(bank().eval("Balance = Balance * 100"))
    live.churn("run", expect=1)
    assert "Balance starts afresh" in live.churn("accept", expect=2)
    live.churn("run", expect=1)
    assert live.at_risk().customer_id[0] == customer
    assert (live.folder / "churn.toml").read_text() == written


@on_postgres
def test_check_fails_for_a_user_who_may_not_write(live):
    user = f"reader_{live.url[-8:]}"
    live.sql(
        f"create role {user} login password 'x'",
        f"grant select on all tables in schema public to {user}",
    )
    url = f"postgresql://{user}:x@{live.url.rpartition('@')[2]}"
    assert "permission denied" in live.churn("check", env={"CHURN_DATABASE_URL": url}, expect=1)
    assert "Healthy" in live.churn("check")
