import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from python_calamine import CalamineWorkbook

from churn_pipeline.campaign.control import in_control
from churn_pipeline.campaign.list_rules import Candidates, choose_at_risk
from churn_pipeline.domain.settings import AtRiskList
from churn_pipeline.features.labelled_rows import in_holdout
from tests.conftest import on_all
from tests.support.workspace import LISTED, bank, day


def with_source(at_risk, rows=None):
    rows = bank() if rows is None else rows
    return at_risk.merge(
        rows, left_on="customer_id", right_on="CustomerId", suffixes=("", "_source")
    )


def test_reasons_have_stable_codes_and_can_be_reworded_and_given_actions(live):
    before = live.at_risk()
    assert set(before.reason_1[before.reason_code_1 == "IS_ACTIVE_MEMBER_NO"]) == {
        "Inactive member"
    }
    live.set(
        "reasons",
        IsActiveMember={"no": "Has not logged in"},
        NumOfProducts={"label": "Holding", "unit": "{} items"},
    )
    live.set("actions", NUM_OF_PRODUCTS_HIGH="Review fees", IsActiveMember="Offer a check-up")
    live.churn("run")
    after = live.at_risk()
    assert after.reason_code_1.equals(before.reason_code_1)
    said = after.groupby("reason_code_1")[["reason_1", "action_1"]].first()
    assert [*said.loc["IS_ACTIVE_MEMBER_NO"]] == ["Has not logged in", "Offer a check-up"]
    assert said.reason_1["NUM_OF_PRODUCTS_HIGH"].startswith(
        ("Holding is 4 items", "Holding is 3 items")
    )
    assert said.action_1["NUM_OF_PRODUCTS_HIGH"] == "Review fees"
    assert pd.isna(said.action_1["GEOGRAPHY"])
    live.set("actions", NUM_OF_PRODUCT_HIGH="Mistyped")
    assert "Did you mean" in live.churn("run", expect=2)


def test_an_audit_only_column_is_reported_on_but_not_learned_from(live):
    live.set("columns", audit_only=["Gender"])
    live.churn("run")
    features = json.loads((live.folder / "models/v2/features.json").read_text())["features"]
    assert set(live.at_risk().model_version) == {"v2"}
    assert "Gender" not in [feature["name"] for feature in features]
    assert "Female" in (live.folder / "reports/report.html").read_text()


def test_ranking_by_value_and_the_best_size(live):
    live.set("list", value="EstimatedSalary", rank_by="value_at_risk", hold=0)
    live.churn("run")
    at_risk = (
        with_source(live.scores())
        .eval("probability * EstimatedSalary")
        .sort_values(ascending=False)
    )
    assert live.at_risk().value_at_risk.tolist() == pytest.approx(at_risk[:LISTED].tolist())
    said = live.churn("profit", "--contact-cost", 2000, "--save-rate", 0.1)
    assert f"Best {(at_risk * 0.1 > 2000).sum():,} customers" in said


def test_each_segment_has_its_own_capacity(live):
    live.set("list", per="Geography", size=40, sizes={"spain": 7})
    live.churn("run")
    listed, scored = with_source(live.at_risk()), with_source(live.scores())
    assert listed.Geography.value_counts().to_dict() == {"France": 40, "Germany": 40, "Spain": 7}
    best = scored[scored.Geography == "Spain"].nlargest(7, "probability").customer_id
    assert [*listed.customer_id[listed.Geography == "Spain"]] == [*best]
    assert listed["rank"].tolist() == [*range(1, 88)]


@on_all
def test_columns_are_carried_through_without_disturbing_a_users_view(live):
    rows = bank().assign(**{'Phone "%" no': "+007"})
    live.sql("create view calls as select customer_id from churn_at_risk")
    live.load(rows)
    live.set("list", carry=["Surname", "Balance", 'Phone "%" no'])
    live.churn("run")
    listed = with_source(live.at_risk(), rows)
    for name in ("Surname", "Balance", 'Phone "%" no'):
        assert listed[name].tolist() == listed[f"{name}_source"].tolist()
    assert len(live.sql("select * from calls")) == LISTED
    assert live.alerts().empty


@on_all
def test_contacted_customers_leave_at_once_and_the_list_is_refilled(live):
    first, second, third = live.at_risk().customer_id[:3]
    live.sql(
        f"insert into churn_contacts values ({first}, '{day(0)}'), ({second}, '{day(-29)}'), "
        f"({third}, '{day(-30)}')"
    )
    assert live.at_risk().customer_id[0] == third
    live.churn("run")
    assert (live.at_risk().customer_id[0], len(live.at_risk())) == (third, LISTED)
    assert "contacted within the last 30 days" in live.churn("explain", first)


@on_all
def test_an_unreadable_suppression_table_fails_the_run(live):
    live.sql("alter table churn_suppressions rename to elsewhere")
    assert "churn_suppressions" in live.churn("run", expect=1)
    assert live.statuses() == ["published", "failed"]


@on_all
def test_the_list_does_not_flicker_and_the_history_shows_who_dropped_off(live):
    before, rows = live.at_risk(), bank()
    rows["Balance"] *= np.random.default_rng(0).normal(1, 0.01, len(rows))
    rows.loc[rows.CustomerId == before.customer_id[0], "Exited"] = 1
    live.load(rows)
    live.churn("run", on=day(1))
    assert live.at_risk().is_new.sum() == 1
    dropped = live.sql("select * from churn_at_risk_history where dropped_on is not null")
    assert [(r.customer_id, str(r.dropped_on)) for r in dropped.itertuples()] == [
        (before.customer_id[0], str(day(1)))
    ]
    live.set("list", hold=0)
    live.churn("run", on=day(1))
    assert live.at_risk().is_new.sum() > 1


@on_all
def test_the_control_group_passes_the_same_cut_off_but_stays_off_the_list(live):
    live.set("list", control="10%")
    live.churn("run")
    at_risk, scores = live.at_risk(), live.scores()
    history = live.sql("select * from churn_at_risk_history").query("run_id == @at_risk.run_id[0]")
    controls = history[history.is_control == 1].customer_id
    assert at_risk["rank"].tolist() == [*range(1, LISTED + 1)]
    assert len(controls) == pytest.approx(LISTED / 9, rel=0.4)
    passed = scores.customer_id[scores.probability >= at_risk.probability.min()]
    assert set(passed) - set(at_risk.customer_id) == set(controls)
    assert "in the control group" in live.churn("explain", controls.iloc[0])


@pytest.mark.parametrize("kind", [int, str])
def test_control_is_a_stable_share_and_independent_of_the_holdout(kind):
    ids = pa.chunked_array([[kind(number) for number in range(100_000)]])
    chosen = in_control(ids, 0.1, "a")
    assert chosen[in_holdout(ids)].mean() == pytest.approx(0.1, abs=0.007)
    assert in_control(ids, 0.1, "b")[chosen].mean() == pytest.approx(0.1, abs=0.012)
    assert in_control(ids[500:], 0.2, "a")[chosen[500:]].all()


def test_explain_gives_scores_contributions_and_standing(live):
    top, low = live.at_risk().iloc[0], live.scores().nsmallest(1, "probability").iloc[0]
    said = live.churn("explain", top.customer_id)
    assert f"at rank 1 of {LISTED}" in said
    assert f"{day(0)} {top.probability:.1%} v1 rank 1" in said
    assert said.count("×") == 10
    assert f"{len(live.scores()) - 1:,} customers rank higher" in live.churn(
        "explain", low.customer_id
    )
    assert "they have left" in live.churn("explain", bank().query("Exited == 1").CustomerId.iloc[0])
    assert "No stored list" in live.churn("explain", 1, expect=2)
    assert "not an id" in live.churn("explain", "1; drop table x", expect=2)


@on_all
def test_an_export_keeps_formulas_as_text_and_overwrites_only_its_own(live):
    live.load(bank().assign(Surname='=HYPERLINK("x")'))
    live.set("list", carry=["Surname"])
    live.churn("run")
    for name in ("list.csv", "list.xlsx", "list.csv"):
        live.churn("export", name)
    text = pd.read_csv(live.folder / "list.csv")
    assert text.customer_id.tolist() == live.at_risk().customer_id.tolist()
    assert set(text.Surname) == {'\'=HYPERLINK("x")'}
    sheet = CalamineWorkbook.from_path(live.folder / "list.xlsx").get_sheet_by_index(
        0, load_merged_cells=False
    )
    assert {row[-1] for row in sheet.to_python()[1:]} == {'=HYPERLINK("x")'}
    (live.folder / "list.csv").write_text("my notes")
    assert "--replace" in live.churn("export", "list.csv", expect=2)


def test_a_head_start_never_shuts_out_a_far_riskier_newcomer():
    chances, nobody = np.array([0.95, 0.999, 0.951]), np.zeros(3, bool)
    everyone = Candidates(
        ids_at=pa.chunked_array([[1, 2, 3]]).take,
        probability=chances,
        priority=chances,
        is_excluded=nobody,
        was_listed=np.array([True, False, False]),
        is_control=nobody,
    )
    for size, places in ((1, [1]), (2, [1, 0])):
        assert choose_at_risk(everyone, AtRiskList(size=size), []).tolist() == places


def test_a_cell_that_is_too_long_for_excel_costs_its_row_nothing(tmp_path):
    import pyarrow as pa

    from churn_pipeline.delivery.exports import write_export

    write_export(pa.table({"note": ["x" * 40_000], "rank": [1]}), tmp_path / "list.xlsx")
    row = pd.read_excel(tmp_path / "list.xlsx", engine="calamine").iloc[0]
    assert (row.note, row["rank"]) == ("x" * 32_766 + "…", 1)
