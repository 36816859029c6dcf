"""History that builds itself, from a plain table that is run month after month."""

import json
from datetime import timedelta

import pandas as pd
import pyarrow as pa
import pytest

from churn_pipeline.domain.errors import BlockedError, ChurnError
from churn_pipeline.domain.run_kind import RunKind
from churn_pipeline.workflows.cycle import run_cycle
from tests.conftest import on_postgres
from tests.support.workspace import bank, day, history, month

pytestmark = pytest.mark.slow

PAST_MONTHS = 8


def table_in(number):
    """Everyone so far, on their latest row. A leaver's balance has been zeroed."""
    rows = history(4000, 16)
    today = month(PAST_MONTHS + number)
    rows = rows[rows.Month <= today].drop_duplicates("CustomerId", keep="last")
    gone = rows.LeftOn.fillna(month(99)) <= today
    return rows.assign(Exited=gone.astype(int), Balance=rows.Balance.mask(gone, 0)).drop(
        columns="Month"
    )


def run_in(workspace, number, rows):
    workspace.load(rows)
    with workspace.open(today=lambda: month(PAST_MONTHS + number)) as opened:
        run_cycle(opened)


def status(workspace):
    return json.loads(workspace.churn("status", "--json"))


@on_postgres
def test_a_leak_is_held_back_until_the_stored_snapshots_have_matured(empty):
    empty.load(table_in(0))
    assert "Warning Balance has one value for 100% of leavers" in empty.init("--ignore", "LeftOn")
    empty.set("training", every_days=1000, history_leavers=300)
    for number in range(2):
        run_in(empty, number, table_in(number))
    expected = pd.Timestamp(status(empty)["history_expected_on"]).date()
    assert month(PAST_MONTHS + 3) < expected < month(PAST_MONTHS + 5)
    assert empty.scores().horizon.isna().all()

    for number in range(2, 7):
        run_in(empty, number, table_in(number))
    assert status(empty)["learns_from_history"]
    assert empty.models().trigger.tolist()[:3] == ["no_champion", "recalibration", "history"]
    with empty.open() as opened:
        first, second = (opened.models().open(name) for name in ("v1", "v3"))
    assert "Balance" not in first.features
    assert {"Balance", "Balance (change)"} <= {*second.features}
    assert second.card.evidence.champion_recall
    assert second.card.data.churn_rate < 0.1
    rows = bank(500).assign(**dict.fromkeys(set(second.features) - set(bank()), 0.0))
    funded, emptied = (
        second.model.predict(pa.table(rows.assign(Balance=balance)), day(0)).mean()
        for balance in (100_000.0, 0.0)
    )
    assert emptied < 1.5 * funded
    assert len(empty.sql("select * from churn_performance where segment_by = 'all'")) == 4


def test_where_leavers_are_deleted_it_says_once_that_it_waits_and_then_learns(empty):
    def current(number):
        return table_in(number).query("Exited == 0").drop(columns=["Exited", "LeftOn"])

    empty.load(current(0))
    empty.init("--leavers-deleted", "--horizon", "2m", label=None)
    for number in range(2):
        with pytest.raises(ChurnError, match=str(month(PAST_MONTHS + 2))):
            run_in(empty, number, current(number))
    run_in(empty, 2, current(2))
    assert empty.scores().customer_id.tolist() == sorted(current(2).CustomerId)
    assert set(empty.scores().horizon) == {"2m"}
    gone = set(empty.sql("select * from churn_departures").customer_id)
    assert gone == {*current(0).CustomerId, *current(1).CustomerId} - {*current(2).CustomerId}
    assert empty.alerts().kind.tolist() == ["no_list"]


def test_churn_can_be_a_spell_without_activity(empty):
    rows = bank()
    idle = rows.pop("Exited") * 60 + rows.index % 60
    empty.load(rows.assign(LastSeen=[day(-days) for days in idle]))
    said = empty.init("--last-active", "lastseen", "--inactive-days", 60, label=None)
    assert "LastSeen says who has left" in said
    empty.churn("run")
    assert empty.scores().customer_id.tolist() == sorted(rows.CustomerId[idle < 60])
    empty.load(rows.assign(LastSeen=[day(-days if days else 2) for days in idle]))
    empty.churn("run", on=day(2))
    gone = empty.sql("select * from churn_departures").customer_id
    assert set(gone) == set(rows.CustomerId[idle.between(58, 59)])


def test_old_snapshots_and_scores_are_thinned_to_one_a_month(live):
    days = [day(ahead) for ahead in (10, 20, 50, 55, 400, 1300, 1310, 1320)]
    for as_of in days:
        with live.open(today=lambda as_of=as_of: as_of) as opened:
            run_cycle(opened)
    firsts = {d.replace(day=1): d for d in reversed([day(0), *days])}.values()
    expected = {d for d in firsts if days[-1] - d < timedelta(1200)} | {*days[-3:]}
    kept = [path.name[:8] for path in (live.folder / "snapshots").iterdir()]
    assert sorted(kept) == sorted(2 * [f"{d:%Y%m%d}" for d in expected])


def test_a_glitch_makes_no_leavers(live):
    rows = bank()
    live.load(rows.assign(Exited=rows.Exited.mask(rows.index < 100, 1)))
    live.churn("run", on=day(1))
    assert len(live.sql("select * from churn_departures")) == (rows.Exited[:100] == 0).sum()
    live.load(rows)
    for ahead in (2, 3):
        live.churn("run", on=day(ahead))
    assert live.sql("select * from churn_departures").empty
    assert len(list(live.folder.glob("snapshots/*/manifest.json"))) == 4


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_dry_or_blocked_run_removes_nothing(live, dry_run):
    for ahead in range(40, 240, 40):
        with live.open(today=lambda ahead=ahead: day(ahead)) as opened:
            run_cycle(opened)
    before = {*live.folder.glob("snapshots/*")}, live.sql("select * from churn_list_rows")
    live.set("source", snapshot_date="Nowhere")
    live.set("output", history_days=120)
    with live.open(today=lambda: day(201)) as opened, pytest.raises(BlockedError):
        run_cycle(opened, kind=RunKind.DRY if dry_run else RunKind.LIVE)
    assert before[0] <= {*live.folder.glob("snapshots/*")}
    assert live.sql("select * from churn_list_rows").equals(before[1])
