"""Bad nights are noticed customer by customer, and ordinary ones pass."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from benchmarks.false_alarms import blocked_by_the_limits
from churn_pipeline.domain.rhythm import Move, Movement, days_of_patience, most_moves
from tests.support.sources import Source, night
from tests.support.steps import take
from tests.support.workspace import SCORED, bank, day, history, month
from tests.support.years import Business

LEAVERS, STAYERS = (bank().index[bank().Exited == label] for label in (1, 0))


def relabelled(rows, label):
    frame = bank().astype({"Exited": "Int64"})
    frame.loc[rows, "Exited"] = label
    return frame


def kinds(workspace):
    return workspace.alerts().query("resolved_at.isna()").kind.tolist()


def observe(workspace):
    """A night's reading and its checks, without the list."""
    with workspace.open() as opened:
        take(opened, "extract", "validate", origin="cli")
    workspace.sql("update churn_runs set status = 'blocked' where status = 'running'")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: relabelled(LEAVERS[::5], 0), "150 of 748 known leavers have lost their mark"),
        (lambda: relabelled(LEAVERS[::5], None), "150 of 748 known leavers have lost their mark"),
        (lambda: relabelled(STAYERS[::8], 1), "407 of 3,252 current customers have left"),
        (lambda: bank().head(2840), "current customers are missing"),
        (lambda: bank().eval("CustomerId = CustomerId + 1000000"), "have the ids changed?"),
    ],
)
def test_a_bad_night_blocks_however_long_it_lasts_and_its_repair_passes(live, make, cause):
    before = live.at_risk()
    live.load(make())
    for ahead in (1, 300):
        assert cause in live.churn("run", expect=1, on=day(ahead))
    assert "The next run would be blocked" in live.churn("check", expect=1, on=day(300))
    assert live.at_risk().equals(before)
    live.load(bank())
    live.set("training", every_days=1000)
    live.churn("run", on=day(301))
    assert "blocked" not in kinds(live)


def test_a_real_wave_is_accepted_without_barring_the_model_and_its_undoing_is_noticed(live):
    live.load(relabelled(STAYERS[::8], 1))
    live.churn("run", expect=1, on=day(1))
    assert "no model is barred" in live.churn("accept", "--yes", on=day(1))
    live.churn("run", on=day(2))
    assert (len(live.scores()), live.models().status.tolist()) == (SCORED - 407, ["champion"])

    live.load(bank())
    advice = f"`churn retract --from {day(1)} --to {day(2)}`"
    assert advice in live.churn("run", on=day(3))
    live.churn("run", on=day(4))
    assert kinds(live) == ["retraction_advised"]
    wrongly_marked = {*bank().CustomerId[STAYERS[::8]]}
    assert not wrongly_marked & {*live.at_risk().customer_id}
    live.churn("retract", "--from", day(1), "--to", day(2), "--yes", on=day(4))
    live.churn("run", on=day(4))
    assert wrongly_marked & {*live.at_risk().customer_id}
    assert kinds(live) == []
    assert live.sql("select * from churn_departures").empty


def test_a_few_leavers_who_lose_their_mark_stay_off_the_list_for_a_month(live):
    live.set("training", every_days=1000)
    live.load(relabelled(LEAVERS[:40], 0))
    back = {*bank().CustomerId[LEAVERS[:40]]}
    for ahead in (0, 0, 29):
        live.churn("run", on=day(ahead))
        assert back <= {*live.scores().customer_id}
        assert not back & {*live.at_risk().customer_id}
    assert "not been back for long enough" in live.churn("explain", min(back), on=day(29))
    live.churn("run", on=day(30))
    assert len(back & {*live.at_risk().customer_id}) > 10


def test_returns_stay_in_doubt_after_an_absence_and_after_a_retraction(live):
    live.load(bank().drop(LEAVERS[:40]))
    live.churn("run", on=day(1))
    live.load(relabelled(LEAVERS[:60], 0))
    back = {*bank().CustomerId[LEAVERS[:60]]}
    assert "60 known leavers have lost their mark" in live.churn("run", on=day(2))
    assert not back & {*live.at_risk().customer_id}
    live.churn("retract", "--from", day(1), "--to", day(1), "--yes", on=day(2))
    live.churn("run", on=day(3))
    assert not back & {*live.at_risk().customer_id}


def test_marks_that_are_lost_a_few_each_night_add_up(live):
    for nights, expect in ((1, 0), (2, 0), (3, 1)):
        live.load(relabelled(LEAVERS[: 60 * nights], 0))
        assert "have lost their mark" in live.churn("run", expect=expect, on=day(nights))


def test_another_column_as_the_id_is_a_turnover(live):
    live.load(bank().eval("Account = CustomerId + 1000000"))
    live.set("source", id="Account")
    assert "most ids of CustomerId" in live.churn("run", expect=1)


def test_a_fault_that_creeps_in_does_not_raise_its_own_limit():
    def night_of(number, leavers):
        on = date(2025, 1, 1) + timedelta(number)
        return Movement(on=on, days=1, current=10_000, leavers=0, counts={Move.LEFT: leavers})

    past = [night_of(number, 7) for number in range(100)]
    while most_moves(Move.LEFT, tonight := night_of(len(past), 200), past) >= 200:
        past.append(tonight)
    assert 100 < len(past) <= 104


def test_swapped_labels_cannot_be_accepted(live):
    live.load(bank().eval("Exited = 1 - Exited"))
    assert "traded places" in live.churn("run", expect=1)
    assert "cannot be accepted" in live.churn("accept", "--yes", expect=2)


def test_ids_that_change_their_spelling_block_and_cannot_be_accepted(empty):
    rows = bank(1000).assign(CustomerId=lambda rows: "C" + rows.CustomerId.astype(str))
    empty.load(rows)
    empty.init()
    observe(empty)
    lowered = rows.assign(CustomerId=rows.CustomerId.str.lower())
    assert "differs only in case" in empty.churn(
        "forget", lowered.CustomerId[99], "--unknown", expect=2
    )
    empty.churn("forget", rows.CustomerId[99], "--yes")
    empty.load(pd.concat([rows.drop(99), lowered[99:100]]))
    (empty.folder / "look").mkdir()
    with empty.open() as opened:
        assert opened.read_source(day(0), empty.folder / "look", None).manifest.rows == 999
    for others in (rows[20:], rows):  # in place of the old ones, or beside them
        empty.load(pd.concat([lowered[:20], others]))
        assert "20 ids have changed their case" in empty.churn("run", expect=1)
    assert "cannot be accepted" in empty.churn("accept", "--yes", expect=2)


def test_a_lesser_shortfall_stays_open_until_it_is_repaired(live):
    live.load(bank().drop(LEAVERS[:250]))
    for ahead in range(1, 6):
        observe(live) if ahead < 5 else live.churn("run")
        assert "data_warning" in kinds(live)
    live.load(bank())
    live.churn("run")
    assert kinds(live) == []


def test_a_dated_source_whose_newest_date_is_partly_loaded_is_blocked(dated):
    rows = history()
    dated.load(rows[(rows.Month < month(8)) | (rows.CustomerId % 20 == 0)])
    assert "current customers are missing" in dated.churn("run", "--as-of", month(8), expect=1)
    dated.load(rows[rows.Month < month(7)])
    assert "current customers are missing" in dated.churn("run", "--as-of", month(7), expect=1)
    dated.load(rows[(rows.Month < month(8)) | (rows.CustomerId % 20 == 0)])
    dated.sql("update churn_runs set validated = false")  # as on a first night
    assert "on the newest date" in dated.churn("run", "--as-of", month(8), expect=1)


def test_a_dated_source_that_loses_its_leaving_dates_is_blocked(dated):
    dated.load(history().assign(LeftOn=lambda rows: rows.LeftOn.mask(rows.Month >= month(5))))
    assert "have lost their mark" in dated.churn("run", "--as-of", month(7), expect=1)


def test_deleted_rows_beyond_the_rhythm_are_not_leavers_and_nor_is_an_old_copy(empty):
    source = Source("deleted")
    for number in range(6, 10):
        night(empty, number, source=source)
        if number == 6:
            source.init(empty)
        observe(empty)
    night(empty, 10, lambda rows: rows[rows.CustomerId % 12 > 0], source=source)
    assert "this workspace's rhythm allows" in empty.churn("run", expect=1)
    empty.load(source.table_on(month(6)))
    assert "come back" in empty.churn("run", expect=1)


def test_a_frozen_source_of_activity_is_noticed_and_makes_no_leavers(empty):
    source = Source("inactive")
    for days in range(5):
        night(empty, 6, days=days, source=source)
        if not days:
            source.init(empty)
        observe(empty)
    departures = empty.sql("select * from churn_departures order by 1")
    for days, alerts in ((7, []), (9, ["source_stale"]), (67, ["source_stale"])):
        empty.today = month(6) + timedelta(days)
        empty.sql(  # sign-ups and deletions go on
            f"update customers set CustomerId = {days}, LastSeen = '{empty.today}' where CustomerId"
            f" = (select max(CustomerId) from customers where LastSeen > '{month(6)}')"
        )
        observe(empty)
        assert kinds(empty) == alerts
    assert empty.sql("select leavers from churn_runs").leavers[4:].nunique() == 1
    assert empty.sql("select * from churn_departures order by 1").equals(departures)
    night(empty, 6, days=68, source=source)
    observe(empty)
    assert kinds(empty) == []
    gone = {*empty.sql("select * from churn_departures").customer_id}
    assert gone == source.left_by(empty.today) - source.left_by(month(6))


def test_a_table_that_never_changes_is_noticed_after_the_stated_limit(live):
    live.set("training", every_days=1000)
    for ahead, alerts in ((35, []), (36, ["source_stale"])):
        live.churn("run", on=day(ahead))
        assert kinds(live) == alerts


@pytest.mark.parametrize(
    ("gaps", "patience"), [([1, 1, 1, 1, 3] * 8, 6), ([7] * 5, 14), ([1] * 50 + [63], 4), ([1], 35)]
)
def test_patience_follows_the_sources_own_rhythm(gaps, patience):
    days = [date(2025, 1, 1) + timedelta(int(n)) for n in np.cumsum([0, *gaps])]
    assert days_of_patience([(day, str(day)) for day in days]) == patience


def test_a_few_impossible_values_become_gaps_and_accepting_them_lifts_the_limit(live):
    def run(*balances, expect=0):
        rows = bank()
        rows.loc[STAYERS[: len(balances)], "Balance"] = balances
        live.load(rows)
        return live.churn("run", expect=expect)

    run(np.nan)
    with_a_gap = live.scores().probability
    assert "Balance: 1 of 4,000 values are impossible" in run(-12.5)
    pd.testing.assert_series_equal(live.scores().probability, with_a_gap)
    run(*[-12.5] * 5, expect=1)
    live.churn("accept", "--yes")
    live.sql("delete from churn_training_requests")
    assert "every check passed" in run(*[-14] * 9)


@pytest.mark.parametrize("batched", [0, 1])
def test_the_first_year_of_ordinary_nights_blocks_none(batched):
    assert blocked_by_the_limits(Business(2000, batched), nights=400) == []


def test_a_batch_is_expected_at_the_end_of_the_month_and_not_in_its_middle():
    def night_of(day, leavers):
        return Movement(on=day, days=1, current=100_000, leavers=0, counts={Move.LEFT: leavers})

    days = [date(2025, 1, 1) + timedelta(n) for n in range(100)]
    past = [night_of(day, 2000 * ((day + timedelta(1)).day == 1)) for day in days]
    limits = [most_moves(Move.LEFT, night_of(date(2025, 4, d), 0), past) for d in (15, 30)]
    assert 2000 < limits[0] < 3500
    assert 6000 < limits[1] < 7000


def test_clearing_an_old_blocked_validation_alerts_nobody(live):
    live.load(bank().assign(Age=-5))
    with live.open() as opened:
        handed = take(opened, "extract")
        opened.store.runs.end_unpublished(handed.run_id, "blocked", "")
    live.load(bank())
    live.churn("run")
    with live.open() as opened, pytest.raises(Exception, match="Blocked"):
        take(opened, "validate", handed=handed)
    assert live.alerts().empty
