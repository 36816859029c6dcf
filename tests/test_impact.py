import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from churn_pipeline.campaign.effect import Entrants
from tests.conftest import on_both
from tests.support.workspace import history, month

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("arm", "rate"), [("Mens E-Mail", 0.1828), ("Womens E-Mail", 0.1514)])
def test_the_estimator_repeats_hillstroms_trial(shared_data, arm, rate):
    rows = pd.read_csv(shared_data / "hillstrom.csv.gz").query("segment in (@arm, 'No E-Mail')")
    is_control = (rows.segment != arm).to_numpy()
    found = Entrants(
        left=rows.visit.to_numpy(bool),
        is_control=is_control,
        control_share=np.full(len(rows), 0.5),
        value=np.full(len(rows), np.nan),
    ).effect()
    assert [round(r.value, 4) for r in (found.listed_rate, found.control_rate)] == [rate, 0.1062]
    mailed, unmailed = ((rows.visit[side].sum(), side.sum()) for side in (~is_control, is_control))
    expected = proportion_confint(*mailed, method="wilson")
    assert (found.listed_rate.low, found.listed_rate.high) == pytest.approx(expected)
    expected = confint_proportions_2indep(*unmailed, *mailed, method="newcomb")
    assert (found.difference.low, found.difference.high) == pytest.approx(expected)


def campaign(dated, control):
    """Everyone on the list of month 7 is contacted, and none of them leaves."""
    dated.sql("update churn_runs set status = 'failed', went_live = false")
    dated.sql("update churn_state set workspace = 'fixed'")  # whose hash draws the control group
    text = (dated.folder / "churn.toml").read_text()
    (dated.folder / "churn.toml").write_text(re.sub(r'id = "\w+"', 'id = "fixed"', text, count=1))
    dated.set("list", control=control, value="EstimatedSalary")
    dated.churn("run", "--as-of", month(7))
    listed, rows = dated.at_risk().customer_id, history()
    dated.append(
        pa.table({"customer_id": listed, "contacted_on": [month(7)] * len(listed)}),
        "churn_contacts",
    )
    is_kept = rows.CustomerId.isin(listed)
    then = rows[is_kept & (rows.Month == month(7))].assign(LeftOn=None)
    later = [then.assign(Month=month(number)) for number in range(7, 12)]
    dated.load(pd.concat([rows[~is_kept | (rows.Month < month(7))], *later]))
    return listed


@on_both
def test_impact_waits_and_then_counts_each_customer_once(dated):
    listed = campaign(dated, "30%")
    assert "too early to say" in dated.churn("impact")
    dated.churn("run", "--as-of", month(8))
    dated.churn("run", "--as-of", month(10))
    found = json.loads(dated.churn("impact", "--json"))
    controls = dated.sql(
        f"select * from churn_at_risk_history where is_control and as_of = '{month(7)}'"
    )
    gone = history().dropna().query("LeftOn <= @month(10)").CustomerId
    overall = found["overall"]
    assert (overall["listed"], overall["controls"]) == (len(listed), len(controls))
    assert overall["difference"]["value"] == pytest.approx(controls.customer_id.isin(gone).mean())
    assert overall["value_saved"]["low"] > 0
    assert sum(tier["listed"] for tier in found["by_segment"]["Gender"].values()) == len(listed)
    assert "The list helps" in dated.churn("impact")
    assert "The list helps" in (dated.folder / "reports/report.html").read_text()


def test_saved_customers_neither_teach_the_model_nor_count_against_it(dated):
    listed = campaign(dated, "30%")
    dated.churn("run", "--as-of", month(10))
    (realised,) = dated.sql("select * from churn_performance where segment = 'all'").itertuples()
    # Had nobody been called. The estimate rests on the controls, and its standard error is 0.06.
    chosen = dated.sql(f"select * from churn_at_risk_history where as_of = '{month(7)}'")
    chosen = chosen.nlargest(len(listed), "probability")
    then = history().query("Month == @month(7)").CustomerId  # noqa: F841
    gone = history().query("@month(7) < LeftOn <= @month(10) and CustomerId in @then").CustomerId
    assert realised.recall == pytest.approx(gone.isin(chosen.customer_id).mean(), abs=0.12)
    assert not realised.is_biased
    assert "decay" not in dated.alerts().kind.tolist()
    with dated.open() as opened:
        training, _ = opened.models().labels.training()
    latest = training.where(training.days == np.datetime64(month(7)))
    assert not np.isin(latest.rows["CustomerId"], listed).any()
    assert latest.weights.sum() == pytest.approx(0.8 * 3000, rel=0.1)


def test_without_a_control_group_recall_is_marked_biased_and_triggers_nothing(dated):
    campaign(dated, 0)
    assert "held 0% of" in dated.churn("run", "--as-of", month(10))
    assert dated.sql("select is_biased from churn_performance").is_biased.all()
    assert "decay" not in dated.alerts().kind.tolist()
    assert len(dated.models()) == 1
    assert "nothing to compare" in dated.churn("impact")


@on_both
def test_old_lists_expire_and_a_return_is_still_no_first_arrival(dated):
    listed = campaign(dated, "30%")
    dated.set("list", cool_down_days=45)
    dated.set("output", history_days=121)
    for number in (8, 9, 11):
        dated.churn("run", "--as-of", month(number))
    rows = dated.sql("select * from churn_list_rows")
    assert str(dated.sql("select min(as_of) as day from churn_at_risk_history").day[0]) == str(
        month(8)
    )
    returned = rows[rows.customer_id.isin(listed) & (rows.is_new == 1)]
    assert len(returned) > 100
    assert returned.was_listed_before.all()
