import json
import sys

import pandas as pd
import pytest

from tests.conftest import on_all
from tests.support.workspace import CHURN, LISTED, SCORED, bank, day

SCORE_COLUMNS = [
    "customer_id",
    "probability",
    "tier",
    "horizon",
    "as_of",
    "run_id",
    "model_version",
]
LIST_COLUMNS = [
    *SCORE_COLUMNS,
    *["rank", "reason_1", "reason_2", "reason_3", "value_at_risk", "is_new"],
    *[f"{name}_{slot}" for name in ("reason_code", "action") for slot in (1, 2, 3)],
]


@on_all
def test_every_current_customer_and_no_leaver_is_scored(live):
    scores, stayers = live.scores(), bank().query("Exited == 0")
    assert list(scores.columns) == SCORE_COLUMNS
    assert scores.customer_id.tolist() == sorted(stayers.CustomerId)
    assert scores.probability.between(0, 1).all()
    assert scores.horizon.isna().all()
    lowest = scores.groupby("tier").probability.min()
    assert lowest["low"] < lowest["medium"] < lowest["high"]


@on_all
def test_the_list_is_the_top_fifth_in_rank_order_with_reasons(live):
    scores, at_risk = live.scores(), live.at_risk()
    assert list(at_risk.columns) == LIST_COLUMNS
    top = scores.nlargest(round(len(scores) / 5), "probability")
    assert at_risk.customer_id.tolist() == top.customer_id.tolist()
    assert at_risk["rank"].tolist() == list(range(1, len(top) + 1))
    assert at_risk.reason_1.notna().all()
    reasons = pd.concat([at_risk.reason_1, at_risk.reason_2, at_risk.reason_3]).dropna()
    assert not reasons.str.contains("Gender|Age").any()
    four_products = at_risk[at_risk.customer_id.isin(bank().query("NumOfProducts == 4").CustomerId)]
    assert four_products.reason_1.eq("4 products; most customers have 1 or 2").mean() > 0.7
    history = live.sql("select * from churn_at_risk_history")
    assert list(history.columns) == [*LIST_COLUMNS, "is_control", "dropped_on"]


@on_all
def test_a_second_run_on_unchanged_data_trains_nothing_and_scores_the_same(live):
    before, listed = live.scores(), len(live.at_risk())
    live.load(bank().sample(frac=1, random_state=0))
    live.churn("run")
    after = live.scores()
    assert after.probability.tolist() == before.probability.tolist()
    assert after.run_id[0] != before.run_id[0]
    assert len(live.models()) == 1
    assert len(live.sql("select * from churn_at_risk_history")) == 2 * listed
    assert live.alerts().empty


def test_unlabelled_customers_are_scored_and_arrivals_are_marked_new(live):
    newcomers = bank(300, seed=2).assign(CustomerId=range(300), Exited=pd.NA)
    live.load(pd.concat([bank(), newcomers]).astype({"Exited": "Int64"}))
    before = set(live.at_risk().customer_id)
    live.churn("run", on=day(1))
    assert set(range(300)) <= set(live.scores().customer_id)
    at_risk = live.at_risk()
    assert at_risk.is_new.any()
    assert at_risk.is_new.astype(bool).tolist() == [c not in before for c in at_risk.customer_id]


@pytest.mark.parametrize(
    ("size", "listed"), [(50, 50), ("10%", round(SCORED / 10)), (10**6, SCORED)]
)
def test_the_list_can_be_a_count_or_a_share(live, size, listed):
    live.set("list", size=size)
    live.churn("run")
    assert (len(live.scores()), len(live.at_risk())) == (SCORED, listed)


def test_a_target_recall_list_catches_that_share_of_unseen_leavers(live):
    future = bank(6000, seed=3).assign(CustomerId=range(6000))
    live.load(pd.concat([bank(), future.assign(Exited=pd.NA)]).astype({"Exited": "Int64"}))
    live.set("list", size="recall 75%")
    live.churn("run")
    caught = future.query("Exited == 1").CustomerId.isin(live.at_risk().customer_id)
    assert caught.mean() == pytest.approx(0.75, abs=0.1)


def test_value_at_risk_is_the_value_times_the_probability(live):
    live.set("list", value="Balance")
    live.churn("run")
    rows = live.at_risk().merge(bank(), left_on="customer_id", right_on="CustomerId")
    assert rows.value_at_risk.tolist() == pytest.approx((rows.Balance * rows.probability).tolist())


def test_a_dry_run_leaves_no_trace(live):
    before = live.at_risk()
    assert "would have listed" in live.churn("run", "--dry-run", "--retrain")
    assert live.at_risk().equals(before)
    assert live.statuses() == ["published"]
    assert len(list((live.folder / "snapshots").iterdir())) == 2
    live.churn("run")
    assert len(live.models()) == 1


def test_status_and_check_report_on_the_list(live):
    status = json.loads(live.churn("status", "--json"))
    assert status["last_run"]["status"] == "published"
    assert status["champion"]["model_version"] == "v1"
    assert not status["list_is_stale"]
    assert f"{LISTED} of {SCORED:,} customers" in live.churn("status")
    live.churn("check")
    live.sql("update churn_runs set started_at = '2020-01-01 00:00:00'")
    assert "stale" in live.churn("check", expect=1)


def imported_by(workspace, *arguments):
    done = workspace.process(sys.executable, "-X", "importtime", CHURN, *arguments)
    assert done.returncode == 0, done.stdout
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_no_heavy_library(empty):
    heavy = {
        "tensorflow",
        "keras",
        "great_expectations",
        "pandas",
        "numpy",
        "pyarrow",
        "sqlalchemy",
    }
    imported = imported_by(empty, "--help")
    assert "typer" in imported
    assert not imported & heavy


def test_a_night_without_training_does_not_import_tensorflow(live):
    imported = imported_by(live, "run")
    assert "onnxruntime" in imported
    assert not imported & {"tensorflow", "keras", "sklearn"}


WATCHED_IMPORT = """
import sys, threading
from churn_pipeline.__main__ import main
def report(event, arguments):
    if event == "import" and arguments[0] == "sqlalchemy.orm.base":
        print(threading.current_thread().name, file=sys.stderr)
sys.addaudithook(report)
main()
"""


def test_the_orm_is_not_imported_beside_running_statements(live):
    done = live.process(sys.executable, "-c", WATCHED_IMPORT, "run")
    assert (done.returncode, done.stderr) == (0, "MainThread\n")


@pytest.mark.parametrize("more", [(), ("--dry-run",)])
def test_an_as_of_date_after_today_is_refused(live, more):
    assert "is later than today" in live.churn("run", "--as-of", day(1), *more, expect=2)
    assert live.statuses() == ["published"]
