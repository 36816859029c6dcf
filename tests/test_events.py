"""From a log of events to a list."""

import json
import shutil
from datetime import date, datetime, timedelta
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from churn_pipeline.campaign.event_wording import EventPhrasing
from churn_pipeline.domain.feature_spec import Operation
from churn_pipeline.domain.schema import Usual
from churn_pipeline.domain.settings import Wording
from churn_pipeline.features.blocks import Features
from churn_pipeline.sources.event_times import days_of
from churn_pipeline.sources.table import SourceTable
from tests.conftest import on_all
from tests.support.shop import ORDERS, TODAY, init_shop, later, night, orders, since, tickets
from tests.test_forget import traces


def active(rows, day, days=60):
    is_recent = since(rows, day - timedelta(days)) & ~since(rows, day)
    return {*rows.customer_id[is_recent & (rows.total >= 0)]}


def features(workspace, day=None, *, afresh=False):
    """Everyone's features on a date, read as a night would read them or from nothing."""
    with workspace.open() as opened:
        before = None if afresh else next(opened.archive.validated(), None)
        snapshot = opened.read_source(workspace.today, Path(mkdtemp(dir=workspace.folder)), before)
        history, specs = opened.archive.history(snapshot), opened.settings.source.event_specs
        rows = history.customers(day or history.today)
        return Features(history, specs).of(rows, day), specs


@on_all
def test_the_first_night_gives_a_list_with_reasons_and_value(shop):
    scores, listed, everything = shop.scores(), shop.at_risk(), orders(later(60))
    assert {*scores.customer_id} == active(everything, TODAY)
    left = ~scores.customer_id.isin(active(everything, later(60)))
    assert left[scores.customer_id.isin(listed.customer_id)].mean() > 2 * left.mean()
    assert scores.probability.mean() == pytest.approx(left.mean(), rel=0.3)
    assert (listed.value_at_risk > 0).all()
    assert listed.reason_1.str.match(r"No order for \d+ days; usually orders every \d+$").any()
    assert "the expected spend came to" in (shop.folder / "reports/report.html").read_text()
    assert "at rank 1 " in shop.churn("explain", listed.customer_id[0])
    assert shop.alerts().empty
    shop.churn("check")


def test_one_customers_features_and_reasons_are_as_worked_out_by_hand(empty):
    ages = {47: 30.0, 59: 10.0, 71: 0.0, 95: 60.0, 107: 40.0, 50: -8.0, 0: 999.0}
    own = pd.DataFrame({"total": ages.values(), "customer_id": 1, "channel": "app"})
    own["ordered_at"] = pd.Timestamp(TODAY) - pd.to_timedelta([*ages], "D")  # each at midnight
    init_shop(empty, rows=pd.concat([orders(), own]))
    rows, specs = features(empty)
    row = rows[:1]
    found = {(s.operation, s.window): row[s.name][0].as_py() for s in specs if not s.category}
    expected = {
        (Operation.RECENCY, 0): 47,
        (Operation.TENURE, 0): 107,
        (Operation.USUAL_GAP, 0): 15,
        (Operation.LAST_GAP, 0): 12,
        (Operation.LONGEST_GAP, 0): 24,
        (Operation.COUNT, 90): 3,
        (Operation.COUNT_BEFORE, 90): 2,
        (Operation.TOTAL, 90): 40,
        (Operation.TOTAL_BEFORE, 90): 100,
        (Operation.MEAN, 0): 28,
        (Operation.REFUNDS, 365): 1,
        (Operation.SEASON, 0): None,
    }
    assert {key: found[key] for key in expected} == expected
    usual = {spec.name: Usual(quantiles=(1, 9, 30), mean=0.4) for spec in specs}
    said = {
        EventPhrasing(spec=spec, siblings=specs, usual=usual, noun="order", wording=Wording())
        .describe(row)[0][0]
        .as_py()
        for spec in specs
    }
    assert said > {
        "No order for 47 days; usually orders every 15",
        "Spent 60% less than in the 90 days before",
        "5 orders in the last year; typical is 9",
        "1 refund in the last year, worth 6% of what was spent",
        "Channel is app in every recent order; the average is 40%",
    }


@pytest.mark.slow
def test_no_later_event_changes_an_earlier_score(shop):
    before = shop.scores()
    rows = orders(later(40))
    rows.loc[since(rows, TODAY), "total"] *= -3
    shop.load(rows, "orders")
    shop.churn("run", "--as-of", TODAY, "--retrain", on=later(40))
    shop.churn("promote", "v2", "--force", expect={0, 2})
    assert shop.scores().probability.equals(before.probability)


@on_all
@pytest.mark.slow
def test_a_night_reads_only_recent_rows_and_misses_no_late_or_corrected_one(shop, monkeypatch):
    read, real = [], SourceTable.parts

    def counted(*given, **named):
        for part in real(*given, **named):
            read.append(len(part))
            yield part

    def late(rows):
        return pd.concat([rows, rows[since(rows, later(-9))][:5].assign(customer_id=7)])

    def corrected(rows):
        return late(rows).assign(total=lambda r: r.total.mask(r.index == 500, 77.0))

    monkeypatch.setattr(SourceTable, "parts", counted)
    for days, edit, is_whole in ((1, late, False), (2, corrected, True)):
        read.clear()
        night(shop, days, edit)
        assert (sum(read) > len(orders()) / 5) == is_whole
        assert 7 in {*shop.scores().customer_id}
        assert features(shop)[0].equals(features(shop, afresh=True)[0])


@pytest.mark.slow
def test_a_forgotten_customer_leaves_no_trace_and_is_not_read_again(shop):
    customer = shop.at_risk().customer_id[0]
    shop.churn("forget", "--yes", customer)
    assert traces(shop, customer) == ["orders"]
    night(shop, 1)
    assert traces(shop, customer) == ["orders"]


@pytest.mark.slow
def test_only_the_latest_snapshots_keep_the_log_and_a_retraction_still_works(shop):
    for days in range(1, 5):
        night(shop, days)
    assert len([*shop.folder.glob("snapshots/*/log-is-whole")]) == 3
    shop.churn("retract", "--from", later(1), "--yes")
    assert {*shop.at_risk().as_of} == {str(TODAY)}
    night(shop, 5)
    assert {*shop.scores().customer_id} == active(orders(later(5)), later(5))
    assert {*shop.scores().model_version} == {"v1"}


@pytest.mark.slow
def test_lists_are_measured_and_an_edit_that_is_undone_restores_the_champion(shop):
    night(shop, 61)
    (realised,) = shop.sql("select * from churn_performance where segment_by = 'all'").itertuples()
    everything = orders(later(61))
    assert realised.leavers == len(active(everything, TODAY) - active(everything, later(60)))
    assert json.loads(shop.churn("impact", "--json"))["overall"]["controls"]
    for days, version in ((45, "v2"), (60, "v1")):
        shop.set("source", inactive_days=days)
        shop.churn("run")
        assert {*shop.scores().model_version} == {version}
        assert {*shop.scores().customer_id} == active(everything, later(61), days)


@pytest.mark.slow
def test_with_a_shorter_horizon_those_who_cannot_lapse_score_nothing(shop):
    shop.set("source", horizon="20d")
    shop.set("list", size="50%")
    shop.churn("run")
    scores, safe = shop.scores(), active(orders(), TODAY, 40)
    assert {*scores.customer_id[scores.probability == 0]} == safe
    assert not safe & {*shop.at_risk().customer_id}
    metrics = shop.card("v2")["metrics"]
    assert metrics["roc_auc_of_those_who_can_leave"]["value"] < metrics["roc_auc"]["value"]
    assert "too recently" in shop.churn("explain", min(safe))


@pytest.mark.slow
def test_a_backtest_replays_the_log(shop):
    said = shop.churn("backtest", "--from", "2024-11-01", "--to", "2024-12-01")
    assert "2024-12-01 recall" in said


@pytest.mark.slow
def test_a_customer_table_tells_of_the_past_only_where_it_is_fixed(empty):
    everything = orders()
    people = everything.groupby("customer_id").ordered_at.agg(signed_up="min", last_seen="max")
    empty.load(people.reset_index().rename(columns={"customer_id": "id"}))
    empty.load(tickets(), "tickets")
    more = ("--signals", "tickets", "--time", "opened_at", "--table", "customers")
    more += ("--event-id", "customer_id", "--id", "id")
    assert "if signed_up can never change" in init_shop(empty, *more)
    init_shop(empty, *more, "--fixed", "signed_up", "--force", "--yes")
    assert "last_seen is too new" in empty.churn("run")
    learned = {spec["origin"] for spec in empty.card("v1")["features"]}
    assert learned & {"signed_up", "last_seen", "tickets frequency"} == {
        "signed_up",
        "tickets frequency",
    }
    assert {*empty.scores().customer_id} == active(everything, TODAY)


def test_a_table_from_which_leavers_are_purged_has_no_fixed_column(empty):
    ids = sorted(active(orders(), TODAY, 90))
    empty.load(pd.DataFrame({"customer_id": ids, "region": [f"r{n % 3}" for n in ids]}))
    assert "lacks many past" in init_shop(empty, "--table", "customers", "--fixed", "region")
    with empty.open() as opened, opened.some_snapshot() as snapshot:
        assert opened.labels(snapshot).columns == {}


def test_a_large_customers_own_value_is_not_written_down(empty):
    rows = orders().assign(account=lambda rows: "firm " + (rows.customer_id % 3).astype(str))
    rows.loc[rows.index % 10 == 0, ["customer_id", "account"]] = 5, "MARKER"
    init_shop(empty, rows=rows)
    written = [
        (empty.folder / f).read_text() for f in ("churn.toml", "expectations/customers.json")
    ]
    assert ("firm 1" in written[0], "marker" in "".join(written).lower()) == (True, False)


def test_invoice_lines_count_as_one_order(empty):
    whole = (
        orders().reset_index(names="invoice").assign(invoice=lambda r: "A" + r.invoice.astype(str))
    )
    lines = pd.concat(whole.assign(total=whole.total / 2, item=f"{n}") for n in range(2))
    assert "same invoice are one order" in init_shop(empty, "--ignore", "item", rows=lines)
    counts = features(empty)[0]["orders (count, 90 days)"]
    recent = whole[since(whole, later(-90)) & (whole.total >= 0)].groupby("customer_id").size()
    assert counts.to_pylist() == recent[sorted(active(whole, TODAY))].tolist()


@pytest.mark.parametrize(("usual_gap", "proposals"), [(7, {30, 60}), (70, {180, 270})])
@pytest.mark.slow
def test_init_proposes_a_silence_that_suits_the_rhythm(empty, usual_gap, proposals):
    empty.today = later(320)
    said = init_shop(empty, rows=orders(empty.today, 600, usual_gap), days=())
    assert "of cases after 180 days" in said
    assert any(f"Proposed {days} days" in said for days in proposals)


MOMENT = datetime(2025, 3, 4, 23, 30)
SECONDS = int((MOMENT - datetime(1970, 1, 1)).total_seconds())


@pytest.mark.parametrize(
    ("written", "day"),
    [
        *((SECONDS * 1000**power, 5) for power in range(4)),
        (SECONDS + 0.5, 5),
        (str(SECONDS), 5),
        ("2025-03-04T23:30:00Z", 5),
        ("2025-03-04 23:30:00", 4),
        ("4 March 2025", 4),
        (MOMENT, 4),
        (20250304, 4),
        (45720.98, 4),
    ],
)
def test_a_time_in_any_form_falls_on_its_local_day(written, day):
    found = days_of(pa.chunked_array([[written, None]]), "Europe/Berlin")
    assert found.to_pylist() == [date(2025, 3, day), None]


@pytest.mark.parametrize(
    "spelt",
    [
        lambda times: times.astype("datetime64[ms]").astype("int64"),
        lambda times: times.dt.strftime("on %d/%m/%Y %H:%M:%S"),
    ],
    ids=["epoch", "text"],
)
@pytest.mark.slow
def test_other_times_and_rows_without_a_customer_or_in_the_future_change_nothing(shop, spelt):
    expected, rows = features(shop)[0], orders(later(30))
    rows = pd.concat([rows, rows[::9].assign(customer_id=np.nan)])
    shop.load(rows.assign(ordered_at=spelt(rows.ordered_at)), "orders")
    shop.sql("update orders set ordered_at = substr(ordered_at, 4) where ordered_at like 'on %'")
    said = shop.churn("init", "--db", shop.url, *ORDERS, "--force", "--yes")
    assert ("have no customer" in said, "dated after today" in said) == (True, True)
    shop.churn("run")
    assert features(shop)[0].equals(expected)


@pytest.mark.parametrize(
    ("edit", "options", "cause"),
    [
        (lambda rows: rows.drop(columns="ordered_at"), (), "Name its column of times with --time"),
        (lambda rows: rows.drop(columns="total"), (), 'No table of events has "total"'),
        (lambda rows: rows.assign(ordered_at="soon"), (), "must hold times"),
        (lambda rows: rows.assign(total=-rows.total), (), "--negatives activity"),
        (lambda rows: rows[since(rows, later(-50))], (), "The log is too short"),
        (lambda rows: rows, ("--label", "total"), "leave out --label"),
        (lambda rows: rows, ("--signals", "ticket"), 'no table "ticket"'),
    ],
)
def test_bad_input_names_its_cause(empty, edit, options, cause):
    assert cause in init_shop(empty, *options, rows=edit(orders(customers=200)), expect=2)
    assert not (empty.folder / "churn.toml").exists()


def test_a_ledgers_debits_are_activity_if_the_user_says_so(empty):
    rows = orders(customers=200)
    init_shop(empty, "--negatives", "activity", rows=rows.assign(total=-rows.total.abs()))
    assert {*features(empty)[0][0].to_pylist()} == active(rows.assign(total=1), TODAY)


@pytest.mark.slow
def test_a_log_moves_with_its_backup(shop, tmp_path):
    shop.churn("backup", tmp_path / "shop.zip")
    before = shop.scores()
    shutil.rmtree(shop.folder)
    shop.folder.mkdir()
    shop.churn("restore", tmp_path / "shop.zip", "--yes")
    shop.churn("run")
    assert shop.scores().probability.equals(before.probability)
