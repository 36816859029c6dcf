import json
from datetime import timedelta
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from churn_pipeline.features.blocks import Features
from tests.conftest import on_both
from tests.support.pages import text_of
from tests.support.workspace import history, month

pytestmark = pytest.mark.slow


def seen_on(workspace, as_of):
    """Everything that a model is given on that date: training rows, holdout and today's rows."""
    with workspace.open() as opened:
        snapshot = opened.read_source(as_of, Path(mkdtemp(dir=workspace.folder)), None)
        labels = opened.labels(snapshot)
        training, specs = labels.training()
        today = Features(labels.history, specs).of(snapshot.read(None)).to_pandas()
        labelled = [
            part.rows.to_pandas().assign(left=part.left, weight=part.weights, day=part.days)
            for part in (training, labels.holdout(specs))
        ]
    return [*labelled, today]


def with_another_future(rows, as_of, seed):
    random, later = np.random.default_rng(seed), rows.Month > as_of
    rows = rows.copy()
    rows.loc[later, "Balance"] = random.normal(size=later.sum())
    rows.loc[later, "Geography"] = "Atlantis"
    undecided = rows.LeftOn.isna() | (rows.LeftOn.fillna(as_of) > as_of)
    leaves = undecided & (random.random(len(rows)) < 0.3)
    rows.loc[undecided, "LeftOn"] = None
    rows.loc[leaves, "LeftOn"] = as_of + timedelta(int(random.integers(1, 99)))
    rows.loc[later & leaves, "LeftOn"] = as_of - timedelta(40)  # reported only afterwards
    added = rows.sample(200, random_state=random).assign(Month=as_of + timedelta(1))
    return pd.concat([rows[~later | (random.random(len(rows)) < 0.5)], added]).sample(frac=1)


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(days=st.integers(130, 320), seed=st.integers(0, 99))
def test_nothing_dated_later_changes_a_feature_or_a_label(dated, days, seed):
    as_of = month(0) + timedelta(days)
    dated.load(history())
    before = seen_on(dated, as_of)
    dated.load(with_another_future(history(), as_of, seed))
    for was, now in zip(before, seen_on(dated, as_of), strict=True):
        pd.testing.assert_frame_equal(was, now)


def test_nothing_dated_later_changes_a_model_or_a_score(dated):
    before = dated.scores()
    dated.load(with_another_future(history(), month(7), seed=0))
    dated.churn("run", "--as-of", month(7), "--retrain")
    assert set(dated.scores().model_version) == {"v2"}
    assert dated.scores().probability.tolist() == before.probability.tolist()


def test_rows_are_labelled_by_the_horizon_and_carry_their_changes(dated):
    rows = history()
    training, holdout, _ = seen_on(dated, month(7))
    assert training.day.max() == holdout.day.max() == pd.Timestamp(month(4))
    assert not set(training.CustomerId) & set(holdout.CustomerId)
    left_on = pd.to_datetime(rows.dropna().set_index("CustomerId").LeftOn)
    gone = training.CustomerId.map(left_on)
    assert training.left.equals(
        (gone > training.day) & (gone <= training.day + pd.DateOffset(months=3))
    )
    balances = rows.pivot(index="CustomerId", columns="Month", values="Balance")
    latest = holdout[holdout.day == pd.Timestamp(month(4))].set_index("CustomerId")
    recent = balances.loc[latest.index, [month(m) for m in range(1, 5)]].dropna()
    latest = latest.loc[recent.index]
    assert np.allclose(latest["Balance (change)"], recent[month(4)] - recent[month(3)])
    periods = [(day - month(4)).days / 30 for day in recent]
    assert np.allclose(latest["Balance (trend)"], np.polyfit(periods, recent.T, 1)[0], atol=1e-4)


@on_both
def test_those_who_have_not_left_are_scored_on_their_latest_row(dated):
    rows, as_of = history(), month(8) + timedelta(14)
    current = rows[(rows.Month == month(8)) & ~(rows.LeftOn.fillna(month(99)) <= as_of)]
    late = current[current.CustomerId.isin(rows.CustomerId[rows.Month == month(7)])].index[:20]
    dated.load(rows.drop(late))
    dated.churn("run", "--as-of", as_of)
    scores = dated.scores()
    assert scores.customer_id.tolist() == sorted(current.CustomerId)
    assert set(scores.horizon) == {"3m"}


@pytest.mark.parametrize("form", ["every row", "second table", "flag", "rows end"])
def test_the_leaving_date_may_be_kept_in_several_ways(dated, form):
    rows, expected = history(), seen_on(dated, month(9))
    left_on = rows.dropna()[["CustomerId", "LeftOn"]]
    plain, options = rows.drop(columns="LeftOn"), ["--left-on", "LeftOn"]
    if form == "every row":
        plain = plain.merge(left_on, how="left")
    elif form == "second table":
        dated.load(left_on, "leavers")
        options += ["--left-table", "leavers"]
    elif form == "flag":
        last = rows.dropna().drop(columns="LeftOn")
        after = last.assign(Gone=1, Month=[(d + timedelta(31)).replace(day=1) for d in last.Month])
        plain, options = pd.concat([plain.assign(Gone=0), after]), ["--label", "Gone"]
    else:
        options = ["--leavers-deleted"]
    dated.load(plain)
    dated.init(
        "--force", "--yes", "--snapshot-date", "Month", "--horizon", "3m", *options, label=None
    )
    for was, now in zip(expected, seen_on(dated, month(9)), strict=True):
        pd.testing.assert_frame_equal(was, now.rename(columns={"Gone": "has left"}))


def test_old_or_conflicting_rows_block_the_run(dated):
    before, rows = dated.at_risk(), history()
    assert f"the newest rows are of {month(11)}" in dated.churn("run", expect=1)
    dated.load(rows[(rows.Month <= month(8)) | (rows.CustomerId % 2 == 0)])
    assert "have no row in the last" in dated.churn("run", "--as-of", month(11), expect=1)
    dated.load(pd.concat([rows, rows[:3], rows[3:5].assign(Age=30)]))
    said = dated.churn("run", "--as-of", month(8), expect=1)
    assert "dropped 3 exactly repeated rows" in said
    assert "must not share an id and a date (2 do)" in said
    assert dated.at_risk().equals(before)


def test_a_broken_month_blocks_once_and_is_then_not_learned_from(dated):
    dated.load(history(broken=8))
    assert "Balance: must keep its scale" in dated.churn("run", "--as-of", month(8), expect=1)
    assert "counts as missing there" in dated.churn("run", "--as-of", month(11))
    with dated.open() as opened:
        training, _ = opened.models().labels.training()
    rows = training.rows.to_pandas()
    assert rows.Balance.isna().tolist() == (training.days == np.datetime64(month(8))).tolist()


def test_an_overtaken_date_never_uses_a_later_model_or_replaces_the_list(dated):
    dated.churn("run", "--as-of", month(10), "--retrain")
    before = dated.at_risk()
    assert "with v1" in dated.churn("run", "--as-of", month(8))
    assert "churn backtest" in dated.churn("run", "--as-of", month(6), expect=2)
    assert dated.at_risk().equals(before)


@on_both
def test_a_matured_list_is_measured_against_who_really_left(dated):
    listed, rows = set(dated.at_risk().customer_id), history()
    assert "Realised" not in dated.churn("run", "--as-of", month(9))
    assert "Realised" in dated.churn("run", "--as-of", month(10))
    then = rows[rows.Month == month(7)]
    gone = rows.dropna().query("LeftOn <= @month(10)").CustomerId
    leavers = then[then.CustomerId.isin(gone)]
    stored = dated.sql("select * from churn_performance").set_index(["segment_by", "segment"])
    assert stored.recall["all", "all"] == pytest.approx(leavers.CustomerId.isin(listed).mean())
    women = leavers[leavers.Gender == "Female"]
    assert stored.recall["Gender", "Female"] == pytest.approx(women.CustomerId.isin(listed).mean())
    assert stored.leavers["risk tenth"].sum() == len(leavers)
    estimate = dated.sql("select expected_recall from churn_runs order by 1").expected_recall[0]
    assert estimate == pytest.approx(stored.recall["all", "all"], abs=0.12)
    assert dated.alerts().empty


def test_decay_alerts_and_retrains_though_nothing_has_drifted(dated):
    dated.load(history(new_cause=7))
    said = dated.churn("run", "--as-of", month(10))
    assert "Drift none" in said
    assert dated.models().trigger.tolist() == ["no_champion", "decay"]
    dated.churn("run", "--as-of", month(10) + timedelta(5))
    assert (dated.alerts().kind.tolist().count("decay"), len(dated.models())) == (1, 2)


def test_clocks_and_unused_columns_do_not_count_as_drift(dated):
    rows = history()
    later = rows.Month >= month(8)
    rows.loc[later, "Tenure"] += 3
    rows.loc[later, "EstimatedSalary"] *= 1.25
    dated.load(rows)
    assert "Drift none" in dated.churn("run", "--as-of", month(8))
    rows.loc[later, "Age"] += 6
    dated.load(rows)
    assert "Drift Age" in dated.churn("run", "--as-of", month(8), "--dry-run")


def test_a_backtest_plots_three_contenders_and_leaves_the_live_tables_alone(dated, page):
    dated.load(history(new_cause=5))
    before = dated.sql("select * from churn_runs"), sorted(dated.folder.glob("*/*"))
    dated.churn("backtest", "--from", month(5), "--out", dated.folder.parent)
    days = json.loads((dated.folder.parent / "backtest.json").read_text())["days"]
    assert [day["as_of"] for day in days] == [str(month(m)) for m in range(5, 9)]
    assert "decay alert" in days[-1]["events"]
    assert days[-1]["events"][0].startswith("v2 (decay)")
    assert days[0]["recall"]["pipeline"] == days[0]["recall"]["never retrained"]
    assert days[-1]["recall"]["logistic regression"] > days[-1]["recall"]["never retrained"] + 0.1
    assert "logistic regression" in text_of(page, dated.folder.parent / "backtest.html")
    assert dated.sql("select * from churn_runs").equals(before[0])
    assert sorted(dated.folder.glob("*/*")) == before[1]


def test_the_lab_works_on_dated_history(dated):
    assert "logistic" in dated.churn("compare", "--recipe", "logistic", "--jobs", 1)
    dated.churn("profile")
    assert "Balance (trend)" in (dated.folder / "reports/profile.html").read_text()


def test_without_leaving_dates_a_horizon_in_days_ends_on_the_nearest_date(dated):
    dated.load(history().drop(columns="LeftOn"))
    rates = []
    for horizon in ("3m", "90d"):
        dated.init(
            "--force",
            "--yes",
            "--snapshot-date",
            "Month",
            "--leavers-deleted",
            "--horizon",
            horizon,
            label=None,
        )
        training = seen_on(dated, month(11))[0]
        rates.append(training[training.day <= pd.Timestamp(month(7))].left.sum())
    assert rates[0] == rates[1] > 0


def test_customers_with_billing_dates_of_their_own_are_all_scored(dated):
    rows = history().drop(columns="LeftOn")
    rows["Month"] = [
        m + timedelta(int(c) % 28) for m, c in zip(rows.Month, rows.CustomerId, strict=True)
    ]
    dated.load(rows)
    dated.init("--force", "--yes", "--snapshot-date", "Month", "--leavers-deleted", label=None)
    today = seen_on(dated, month(9) + timedelta(27))[2]
    current = set(history().query("Month == @month(9)").CustomerId)
    assert current <= set(today.CustomerId)
    assert len(today) < 1.02 * len(current)
