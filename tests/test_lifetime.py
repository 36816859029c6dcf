"""A workspace stays right after edited settings, replays and lost files."""

import json
import shutil

import pandas as pd
import pytest

from tests.conftest import on_all
from tests.support.sources import INACTIVE_DAYS, MATURING, Source, night
from tests.support.steps import take
from tests.support.workspace import LISTED, bank, day, month
from tests.test_columns import training_rows

pytestmark = pytest.mark.slow


def stored(workspace):
    files = {
        path
        for folder in ("snapshots", "history")
        for path in workspace.folder.glob(f"{folder}/*/*")
    }
    return files, {*workspace.sql("select distinct run_number from churn_list_rows").run_number}


def test_a_shorter_history_waits_to_be_accepted(matured):
    files, lists = stored(matured)
    matured.set("output", history_days=100)
    for more in (["--dry-run"], []):
        assert "1,200 stays in force until `churn accept`" in matured.churn("run", *more)
    first = {file for file in files if f"{month(6):%Y%m%d}" in file.parent.name}
    assert first
    assert first <= stored(matured)[0]
    assert lists <= stored(matured)[1]
    assert "older than 100 days" in matured.churn("accept", "--yes")
    assert "every check passed" in matured.churn("run")
    assert not first & stored(matured)[0]
    assert min(lists) not in stored(matured)[1]


def test_a_limit_that_removes_nothing_yet_needs_no_accepting(matured):
    matured.set("output", history_days=130)
    assert "every check passed" in matured.churn("run")
    night(matured, 11)
    assert "every check passed" in matured.churn("run")
    assert not [*matured.folder.glob(f"snapshots/{month(6):%Y%m%d}-*")]


@pytest.mark.parametrize("trouble", ["horizon", "snapshots"])
def test_without_enough_history_it_falls_back_says_so_and_comes_back(matured, trouble, tmp_path):
    rows = training_rows(matured)
    if trouble == "horizon":
        matured.set("source", horizon="12m")
    else:
        (matured.folder / "snapshots").rename(tmp_path / "lost")
    night(matured, 10, days=1)
    assert "fall back to the table's own leavers" in matured.churn("run")
    assert {*matured.scores().customer_id} == MATURING.current_on(matured.today)
    assert matured.card(matured.scores().model_version[0])["definition"]["horizon"] is None
    assert "history" in {*matured.alerts().kind}
    assert not json.loads(matured.churn("status", "--json"))["learns_from_history"]

    matured.set("source", horizon="2m")
    if trouble == "snapshots":
        shutil.copytree(tmp_path / "lost", matured.folder / "snapshots", dirs_exist_ok=True)
    night(matured, 10, days=2)
    matured.churn("run")
    assert {*matured.scores().model_version} == {"v2"}
    pd.testing.assert_frame_equal(training_rows(matured), rows)
    assert not json.loads(matured.churn("status", "--json"))["open_alerts"]


def test_another_number_of_idle_days_leaves_nothing_behind(empty):
    source = Source("inactive", customers=3000)

    def run(days):
        night(empty, 8, days=days, source=source)
        empty.churn("run")
        return {*empty.sql("select * from churn_departures").customer_id}

    night(empty, 8, source=source)
    source.init(empty)
    run(0)
    honest = run(4)
    empty.set("source", inactive_days=INACTIVE_DAYS - 8)
    assert len(run(5) - source.left_by(empty.today)) > 10
    empty.set("source", inactive_days=INACTIVE_DAYS)
    assert run(6) == source.left_by(empty.today) - source.left_by(month(8)) > honest
    assert empty.models().status.tolist() == ["champion", "retired"]


def test_a_model_that_a_person_chose_is_not_replaced_by_an_undo(live):
    live.set("columns", ignore=["RowNumber", "Surname", "Tenure"])
    live.churn("run")
    live.set("columns", ignore=["RowNumber", "Surname"])
    assert "v1 again" in live.churn("run")
    live.churn("promote", "v2")
    live.churn("run")
    assert {*live.scores().model_version} == {"v2"}
    decisions = live.sql("select * from churn_decisions where subject like 'v%'")
    assert decisions.kind.tolist() == ["promoted", "promoted", "reinstated", "preferred"]


@on_all
def test_a_replay_that_goes_live_counts_as_a_list(live):
    live.set("list", size=LISTED + 100)
    live.churn("run", "--as-of", day(0), on=day(1))
    assert len(live.at_risk()) == LISTED + 100
    live.churn("run", on=day(1))
    assert not live.at_risk().is_new.any()
    with live.open() as opened:
        assert [run.listed for run in opened.store.runs.lists()] == [LISTED + 100] * 2 + [LISTED]


def test_a_damaged_file_of_old_scores_costs_neither_the_list_nor_the_other_figures(matured):
    (file,) = matured.folder.glob(f"snapshots/{month(9):%Y%m%d}-*.scores/*.parquet")
    whole = file.read_bytes()
    file.write_bytes(whole[:-20])
    for number in (11, 12):
        night(matured, number)
        said = matured.churn("run")
        assert f"{file} is damaged" in said
    assert f"Realised the list of {month(10)}" in said
    assert matured.alerts().kind.tolist()[-1:] == ["performance_failed"]
    assert "rank 1" in matured.churn("explain", matured.at_risk().customer_id[0])
    file.write_bytes(whole)
    assert f"Realised the list of {month(9)}" in matured.churn("run")
    assert matured.alerts().query("kind == 'performance_failed'").resolved_at.notna().all()


def test_a_list_is_judged_on_its_own_horizon_whatever_is_set_later(matured):
    before = matured.sql("select * from churn_performance")
    matured.set("source", horizon="20d")
    night(matured, 10, days=1)
    matured.churn("run")
    assert {*matured.sql("select * from churn_performance").as_of} == {*before.as_of}


def test_a_glitch_near_a_horizons_end_is_taken_back_from_realised_performance(matured):
    def glitch(table):
        return table.assign(Exited=table.Exited.mask(table.CustomerId % 50 == 0, 1))

    def leavers():
        matured.churn("run")
        return matured.sql(
            "select * from churn_performance where segment = 'all' order by as_of"
        ).leavers.iloc[-1]

    true = len(MATURING.left_by(month(11)) & MATURING.current_on(month(9)))
    night(matured, 11, glitch)
    assert leavers() > true + 30
    night(matured, 11, days=1)
    assert leavers() == pytest.approx(true, abs=1)


@pytest.mark.parametrize(
    "pattern", [f"snapshots/{month(9):%Y%m%d}-*/part-*", f"history/*/{month(10):%Y%m%d}-*"]
)
def test_damage_inside_an_old_file_costs_no_list(matured, pattern):
    file = max(matured.folder.glob(pattern), key=lambda file: file.stat().st_mtime)
    whole = file.read_bytes()
    file.write_bytes(whole[:4] + b"\xff" * 100 + whole[104:])
    night(matured, 11)
    assert f"{file} is damaged" in matured.churn("run")
    assert {*matured.scores().customer_id} == MATURING.current_on(month(11))
    assert str(month(11)) in (matured.folder / "reports/report.html").read_text()


def test_a_night_that_is_validated_late_leaves_no_false_leaver(live):
    live.load(bank().assign(Exited=lambda rows: rows.Exited.mask(rows.index < 100, 1)))
    with live.open(today=lambda: day(1)) as opened:
        late = take(opened, "extract")
    live.load(bank())
    live.churn("run", on=day(2))
    with live.open(today=lambda: day(2)) as opened:
        take(opened, "validate", handed=late)
    live.churn("run", on=day(30))
    with live.open() as opened:
        assert not len(opened.models().labels.history.departures())
