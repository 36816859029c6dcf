"""No model looks better than it is."""

import tomllib
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from churn_pipeline.checks.leakage import why_leaky
from churn_pipeline.checks.leaky_pairs import leaky_pairs
from churn_pipeline.domain.gate import Evidence, Rival, judge
from churn_pipeline.domain.intervals import Estimate, wilson
from churn_pipeline.domain.schema import Kind
from churn_pipeline.features.copies import is_original
from churn_pipeline.modeling.metrics import roc_auc_lead
from tests.support.sources import MATURING, night
from tests.support.workspace import QUICK_RECIPE, bank, day, month


@pytest.fixture
def case(empty, shared_data):
    def load(name, *options):
        file = shared_data.parent / "cases" / f"{name}.csv"
        empty.churn("load", file, "--db", empty.url, "--table", "customers", *options)
        return empty

    return load


def columns(workspace):
    return tomllib.loads((workspace.folder / "churn.toml").read_text())["columns"]


def test_the_card_and_the_report_show_the_baselines(live):
    column, regression = live.card("v1")["baselines"]
    assert (column["name"], regression["name"]) == ("sorting by Age", "a logistic regression")
    ours = live.card("v1")["metrics"]["roc_auc"]["value"]
    assert column["roc_auc"] + column["lead"]["value"] == pytest.approx(ours, abs=1e-4)
    assert "Sorting by Age" in (live.folder / "reports/report.html").read_text()


def test_a_model_that_loses_to_a_baseline_serves_with_an_alert_only_if_there_is_no_other(live):
    feeble = QUICK_RECIPE | {"epochs": 1, "learning_rate": 1.5e-3}
    live.set("recipes", quick=feeble)
    said = live.churn("run")
    assert "clearly worse than" in said, said
    assert live.models().status.tolist() == ["champion", "refused"]
    (live.folder / "models/v1/model.onnx").unlink()
    live.churn("run", "--retrain")
    assert live.scores().model_version[0] == "v3"
    assert "weak_model" in {*live.alerts().query("resolved_at.isna()").kind}


@pytest.mark.parametrize(
    ("lead", "promoted"),
    [(Estimate(-0.02, -0.05, 0.01), True), (Estimate(-0.06, -0.09, -0.03), False)],
)
def test_the_first_honest_model_wins_unless_it_is_clearly_worse(lead, promoted):
    evidence = Evidence(
        list_share=0.2,
        customers=2000,
        leavers=140,
        churn_rate=0.07,
        challenger_recall=wilson(58, 140),
        champion_recall=wilson(64, 140),
        cross_validated_recall=None,
        baselines=(Rival(name="x", roc_auc=0.7, recall=0.4, lead=Estimate(-0.02, -0.05, 0.01)),),
        first_honest_lead=lead,
    )
    assert judge(evidence, None).promote == promoted


def test_the_interval_of_a_lead_holds_the_truth_though_customers_repeat():
    random, held = np.random.default_rng(0), []
    for _ in range(200):
        left = random.random(400) < 0.2
        ours, theirs = (np.tile(left + random.normal(size=400), 3) for _ in range(2))
        lead = roc_auc_lead(np.tile(left, 3), ours, theirs, np.ones(1200), np.tile(range(400), 3))
        held.append(lead.low < 0 < lead.high)
    assert np.mean(held) == pytest.approx(0.95, abs=0.04)
    truth = [roc_auc_score(np.tile(left, 3), scores) for scores in (ours, theirs)]
    assert lead.value == pytest.approx(truth[0] - truth[1])


def test_a_duration_that_stops_counting_is_left_out(case):
    workspace = case("start_and_tenure")
    assert "together with StartDate" in workspace.init(id="Member", label="Gone")
    assert columns(workspace)["ignore"] == ["MonthsBilled"]
    workspace.set("columns", ignore=[], numbers=["MonthsBilled", "Fee"])
    assert "together with StartDate" in workspace.churn("run", expect=1)


@pytest.mark.parametrize("sibling", ["years", "two clocks", "codes", "honest"])
def test_other_pairs_that_give_the_label_away(sibling):
    random = np.random.default_rng(0)
    age, left = random.integers(30, 3000, 3000), random.random(3000) < 0.2
    stayed = np.where(left, age * random.random(3000), age)
    plan = random.integers(0, 2, 3000)
    pair = {
        "years": (2027 - age // 365, stayed // 30),
        "two clocks": (age, stayed // 7),
        "codes": (plan, plan ^ left),
        "honest": (2 * left + random.normal(size=3000), 2 * left + random.normal(size=3000)),
    }[sibling]
    rows = pa.table(dict(zip("ab", (side.astype(float) for side in pair), strict=True)))
    found = leaky_pairs(rows, left, dict.fromkeys("ab", Kind.NUMBER))
    # Neither of two codes tells anything alone, so either may go.
    assert [*found] in {"honest": [[]], "codes": [["a"], ["b"]]}.get(sibling, [["b"]])


def test_a_steady_predictor_is_kept_with_a_note_and_a_sudden_one_is_not(case):
    workspace = case("steady_predictor")
    assert "some values of Complaints mark only leavers" in workspace.init(
        id="Member", label="Gone"
    )
    assert "Complaints" in columns(workspace)["numbers"]
    random = np.random.default_rng(0)
    left = random.random(3000) < 0.2
    fee = np.where(left & (random.random(3000) < 0.5), 50.0, 0) + random.integers(0, 5, 3000)
    assert "gives the label away" in why_leaky(pa.chunked_array([fee]), left)


@pytest.mark.slow
def test_copies_with_random_labels_earn_nothing(case):
    workspace = case("copies")
    assert "75% of the rows are copies" in workspace.init(id="Member", label="Gone")
    workspace.set("recipes", quick=QUICK_RECIPE | {"epochs": 30, "patience": 0})
    assert "not clearly above chance" in workspace.churn("run", expect=1)
    card = workspace.card("v1")
    assert card["data"]["rows"] + card["evidence"]["customers"] == pytest.approx(400, abs=3)


def test_near_copies_count_once_and_customers_who_are_merely_alike_all_count():
    rows = bank(1500).drop(columns=["RowNumber", "CustomerId", "Surname"])
    twice = pd.concat([rows, rows.eval("Tenure = Tenure + 1").eval("Balance = Balance + 5")])
    assert is_original(pa.table(twice.drop(columns="Exited")), twice.Exited.values).sum() < 1550
    for names in (rows.columns[:-1], ["Geography", "Gender", "NumOfProducts", "Tenure"]):
        assert is_original(pa.table(rows[names]), rows.Exited.values).mean() > 0.995


def test_a_placeholder_date_means_never(case):
    workspace = case("placeholder_date")
    workspace.init("--left-on", "Ended", id="Member", label=None)
    assert "of whom 80 have left" in workspace.churn("run", "--dry-run", expect=1)
    workspace.sql("update customers set Ended = '2000-01-01' where Ended = '1970-01-01'")
    workspace.init("--left-on", "Ended", "--force", "--yes", id="Member", label=None)
    assert "of whom 80 have left" in workspace.churn("run", "--dry-run", expect=1)
    workspace.sql("update customers set Ended = date(Started, '-9 days') where Member % 20 = 0")
    said = workspace.init("--left-on", "Ended", "--force", id="Member", label=None, expect=2)
    assert "Ended is before Started" in said


def test_leaving_dates_before_their_own_rows_stop_init(case):
    workspace = case("swapped_days")
    options = ("--snapshot-date", "Month", "--left-on", "Ended")
    assert "Ended is earlier than rows" in workspace.init(
        *options, id="Member", label=None, expect=2
    )


@pytest.mark.parametrize(
    ("file", "id", "time", "today"),
    [
        ("retail_lines", "CustomerID", "InvoiceDate", "2011-09-01"),
        pytest.param(
            "cdnow_purchases", "customer_id", "date", "1998-01-01", marks=pytest.mark.slow
        ),
    ],
)
def test_a_table_of_last_orders_is_ranked_by_days_idle(empty, shared_data, file, id, time, today):
    orders = pd.read_parquet(
        shared_data / "events" / f"{file}.parquet", columns=[id, time]
    ).dropna()
    orders = orders.assign(
        day=pd.to_datetime(orders[time]).dt.normalize(), id=orders[id].astype(int)
    )
    today = pd.Timestamp(today)
    rows = (
        orders.query("day < @today")
        .groupby("id")
        .day.agg(first_order="min", last_order="max", orders="size")
    )
    end = today + timedelta(90)
    lapsed = (end - orders.query("day < @end").groupby("id").day.max()).dt.days >= 180
    empty.today = today.date()
    empty.load(rows.reset_index())
    rule = ("--last-active", "last_order", "--inactive-days", 180, "--horizon", "90d")
    empty.init(*rule, id="id", label=None)
    assert f"A model takes over once history has matured, on {end.date()}" in empty.churn("run")
    scores = empty.scores().set_index("customer_id").probability
    truth, idle = lapsed[scores.index], (today - rows.last_order[scores.index]).dt.days
    assert roc_auc_score(truth, scores) == pytest.approx(roc_auc_score(truth, idle), abs=1e-6)
    assert scores.mean() == pytest.approx(truth.mean(), abs=0.2)
    assert empty.sql("select * from churn_runs").expected_precision.isna().all()
    assert "no precision is promised" in empty.churn("status")
    assert "no precision is promised" in (empty.folder / "reports/report.html").read_text()


@pytest.mark.slow
def test_a_rate_that_is_far_off_alerts_and_is_mended_by_a_new_version_that_lasts(empty):
    for number in (9, 10, 11):
        night(empty, number)
        if number == 9:
            MATURING.init(empty)
            empty.set("training", every_days=1000, history_leavers=10_000, drift_threshold=9)
        before = empty.scores() if number > 9 else None
        said = empty.churn("run")
    assert "would leave, and" in said
    assert empty.models().trigger.tolist() == ["no_champion", "recalibration"]
    actual = empty.sql("select * from churn_performance where segment_by = 'all'").actual_rate[0]
    assert before.probability.mean() > 2.5 * actual
    assert empty.scores().probability.mean() == pytest.approx(actual, rel=0.2)
    for retrain in ([], ["--retrain"]):
        night(empty, 12)
        empty.churn("run", *retrain)
    assert empty.card("v3")["level"]["shift"] == pytest.approx(empty.card("v2")["level"]["shift"])
    assert "miscalibrated" not in {*empty.alerts().query("resolved_at.isna()").kind}
    assert "v2, v3 learned from them" in empty.churn(
        "retract", "--from", month(11), "--to", month(11), expect=2
    )


def test_a_list_that_contacts_have_biased_recalibrates_nothing(live):
    live.set("training", every_days=1000)
    live.sql(f"insert into churn_contacts values (1, '{day(1)}')")
    live.load(bank().eval("EstimatedSalary = EstimatedSalary + 1"))
    live.churn("run", on=day(91))
    everyone = live.sql("select * from churn_performance where segment_by = 'all'")
    assert (everyone.is_biased[0], everyone.actual_rate[0]) == (True, 0)
    assert len(live.models()) == 1
    assert "miscalibrated" not in {*live.alerts().kind}
