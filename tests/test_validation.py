import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from churn_pipeline.checks.expectations import judge, screen
from churn_pipeline.checks.suite import expect
from churn_pipeline.connections import arrow_reader
from tests.conftest import on_both
from tests.support.workspace import bank, changed_bank, day


def edited(column, value, rows):
    frame = bank()
    frame[column] = frame[column].mask(frame.index < rows, value)
    return frame


BROKEN = {
    "an age of -5": (
        lambda: edited("Age", -5, 5),
        "Age: must not hold impossible values (5 of 4,000",
    ),
    "an age of 9999": (lambda: edited("Age", 9999, 5), "Age: must not hold impossible"),
    "60% gaps": (
        lambda: edited("Balance", np.nan, 2400),
        "Balance: must not lose many of its values (2,400",
    ),
    "40% of the rows": (lambda: bank().head(1600), "1,600 rows are 40% of the usual 4,000"),
    "no rows": (lambda: bank().head(1).assign(Exited=9), "row count"),
    "a column gone": (lambda: bank().drop(columns="Tenure"), "Tenure: is gone"),
    "another type": (lambda: bank().assign(Age="old"), "Age: 4,000 of 4,000 values cannot be read"),
    "cents": (lambda: bank().eval("Balance = Balance * 100"), "Balance: must keep its scale"),
    "thousands": (lambda: bank().eval("Balance = Balance / 1000"), "Balance: must keep its scale"),
    "swapped": (
        lambda: bank().rename(columns={"Age": "Tenure", "Tenure": "Age"}),
        "Age: must mostly",
    ),
    "swapped, and alike in range": (
        lambda: bank().rename(columns={"Balance": "EstimatedSalary", "EstimatedSalary": "Balance"}),
        "Balance: now looks as EstimatedSalary did",
    ),
    "recoded": (
        lambda: bank().replace({"Germany": "DE"}),
        "Geography: must not lose a main category",
    ),
    "inverted": (
        lambda: bank().eval("IsActiveMember = 1 - IsActiveMember"),
        "IsActiveMember: two of its values have traded places",
    ),
    "frozen": (lambda: bank().assign(IsActiveMember=1), "IsActiveMember: must not turn constant"),
    "labels reset": (lambda: bank().assign(Exited=0), "Exited: some customers must be marked"),
    "marks lost": (
        lambda: edited("Exited", np.nan, 3500),
        "customers are marked as having left, against the usual",
    ),
    "labels swapped": (lambda: bank().eval("Exited = 1 - Exited"), "leaver count"),
    "a default": (lambda: edited("Age", 0, 1200), "Age: must not fill up with zeros"),
    "a third label": (
        lambda: edited("Exited", 2, 3),
        "Exited: the label must keep to its known values (3 of",
    ),
    "a shared id": (
        lambda: edited("CustomerId", 7, 2),
        "CustomerId: different rows must not share an id (2 of",
    ),
    "a missing id": (
        lambda: edited("CustomerId", np.nan, 1),
        "CustomerId: every row needs an id (1 of",
    ),
}


@pytest.mark.parametrize("case", BROKEN)
def test_broken_data_blocks_with_one_alert_and_the_last_list_stands(live, case):
    make, cause = BROKEN[case]
    before = live.at_risk()
    live.load(make())
    if case == "no rows":
        live.sql("delete from customers")
    assert cause in live.churn("run", expect=1)
    assert live.at_risk().equals(before)
    assert live.statuses() == ["published", "blocked"]
    alerts = live.alerts()
    assert alerts[["kind", "severity"]].values.tolist() == [["blocked", "critical"]]
    assert cause in alerts.message[0]


@pytest.mark.parametrize("seed", [11, 12, 13])
def test_ordinary_new_data_passes_without_a_word(live, seed):
    tomorrow = changed_bank(seed)
    tomorrow.loc[0, ["Age", "Balance", "EstimatedSalary"]] = [101, 2e6, 9e7]
    tomorrow.loc[1:40, "Geography"] = "Italy"
    tomorrow["CreditScore"] = tomorrow.CreditScore.mask(tomorrow.index % 50 == 0)
    live.load(tomorrow.assign(Added=1).iloc[:, ::-1])
    live.churn("run")
    assert live.alerts().empty


@on_both
def test_repeated_rows_are_dropped_and_counted_across_parts(live, monkeypatch):
    monkeypatch.setattr(arrow_reader, "PART_CELLS", 12_000)
    before = live.scores()
    live.load(pd.concat([bank(), bank().head(27)]))
    assert "dropped 27 exactly repeated rows" in live.churn("run")
    assert live.scores().probability.tolist() == before.probability.tolist()


def test_validating_in_parts_gives_the_verdict_of_the_whole_table(live, monkeypatch):
    monkeypatch.setattr(arrow_reader, "PART_CELLS", 3_000)
    # Sorted, most parts lack a country or any leaver, and the first has only gaps.
    frame = bank().sort_values(["Exited", "Geography"], ignore_index=True)
    frame["Tenure"] = frame.Tenure.mask(frame.index < 250)
    live.load(frame)
    assert "every check passed" in live.churn("run")
    frame.loc[3999, "CustomerId"] = frame.CustomerId[0]
    live.load(frame)
    assert "must not share an id (2 of 4,000" in live.churn("run", expect=1)


def test_a_warning_alerts_when_it_begins_and_the_run_goes_on(live):
    for rows, alerts in [(600, 1), (650, 1), (0, 1), (600, 2)]:
        live.load(edited("Tenure", np.nan, rows))
        live.churn("run")
        assert live.alerts().kind.tolist().count("data_warning") == alerts
    assert set(live.statuses()) == {"published"}


def add_expectation(workspace, kind, **arguments):
    expectation = {
        "type": kind,
        "severity": arguments.pop("severity", "critical"),
        "kwargs": arguments,
    }
    suite = json.dumps({"name": "ours", "expectations": [expectation]})
    (workspace.folder / "expectations" / "ours.json").write_text(suite)


def test_a_users_own_expectation_is_enforced_without_quoting_a_value(live):
    add_expectation(live, "expect_column_max_to_be_between", column="Balance", max_value=10)
    said = live.churn("run", expect=1)
    assert "Balance: expect_column_max_to_be_between" in said
    assert str(int(bank().Balance.max())) not in said.replace(",", "")


def test_a_check_that_crashes_blocks_even_as_a_warning(live):
    add_expectation(
        live, "expect_column_values_to_be_between", column="Agee", min_value=0, severity="warning"
    )
    assert "Agee" in live.churn("run", expect=1)


def test_a_mistyped_expectation_is_a_usage_error(live):
    add_expectation(live, "expect_miracles", column="Age")
    assert "expect_miracles on Age" in live.churn("run", expect=2)


def test_the_written_suite_loads_in_plain_great_expectations(live):
    import great_expectations as gx

    gx.get_context(mode="ephemeral")
    written = json.loads((live.folder / "expectations" / "customers.json").read_text())
    assert len(gx.ExpectationSuite(**written).expectations) == len(written["expectations"])


def test_an_accepted_change_retrains_and_rules_out_the_old_champion(live):
    live.load(bank().eval("Balance = Balance * 100").head(2500))
    live.churn("run", expect=1)
    assert "Balance: must keep its scale" in live.churn("accept", "--yes")
    live.churn("run")
    assert live.models().status.tolist() == ["retired", "champion"]
    assert "Balance, whose meaning has changed" in live.churn("rollback", expect=2)
    assert json.loads(live.churn("status", "--json"))["open_alerts"] == []


def test_reset_labels_cannot_be_accepted(live):
    live.load(bank().assign(Exited=0))
    live.churn("run", expect=1)
    assert "cannot be accepted" in live.churn("accept", "--yes", expect=2)


def test_a_source_that_stands_still_beyond_its_rhythm_alerts_once(live):
    live.set("source", changes_every_days=1)
    for ahead, alerts in [(0, []), (1, []), (2, ["source_stale"]), (3, ["source_stale"])]:
        live.churn("run", on=day(ahead))
        assert live.alerts().kind.tolist() == alerts


def test_a_second_spelling_of_has_left_cannot_be_accepted(live):
    labels = bank().Exited.astype(str)
    live.load(bank().assign(Exited=labels.mask((labels == "1") & (labels.index < 500), "yes")))
    live.churn("run", expect=1)
    assert "spells yes in several ways" in live.churn("accept", "--yes", expect=2)


def test_accepting_an_outlier_stretches_the_limit_and_keeps_the_champion(live):
    live.load(edited("Age", 9999, 5))
    live.churn("run", expect=1)
    live.churn("accept", "--show")
    live.churn("run", expect=1)
    live.churn("accept", "--yes")
    assert "against the champion's" in live.churn("run")
    live.load(edited("Age", 999_999, 5))
    assert "impossible" in live.churn("run", expect=1)


def test_a_column_added_by_hand_is_pointed_out_until_it_has_checks(live):
    live.load(bank().assign(Calls=lambda rows: rows.RowNumber % 7))
    live.set(
        "columns",
        numbers=["Age", "NumOfProducts", "Calls"],
        ignore=["CreditScore", "Tenure", "Balance", "EstimatedSalary"],
    )
    assert "Calls: has no checks" in live.churn("run")
    live.churn("accept", "--yes")
    assert "every check passed" in live.churn("run", "--dry-run")


@settings(max_examples=15)
@given(st.lists(st.sampled_from([0.0, 1.0, 5.0, 100.0, None]), min_size=2, max_size=24), st.data())
def test_any_cut_into_shards_gives_the_verdict_of_the_whole_column(values, data):
    suite = [
        expect("values_to_not_be_null", "a", "x", mostly=0.7),
        expect("values_to_not_be_null", "b", "x", mostly=0.9),
        expect("values_to_be_between", "c", "x", min_value=1, mostly=0.6),
        expect("values_to_be_between", "d", "x", min_value=0, max_value=5),
        expect("unique_value_count_to_be_between", "e", "x", min_value=3),
        expect("distinct_values_to_contain_set", "f", "x", value_set=[0, 100]),
        expect(
            "quantile_values_to_be_between",
            "g",
            "x",
            quantile_ranges={"quantiles": [0.9], "value_ranges": [[1, 5]]},
        ),
    ]
    rows = pa.table({"x": pa.array(values, pa.float64())})
    cut = data.draw(st.integers(1, len(values) - 1))
    screened = [screen(suite, [part]) for part in (rows[:cut], rows[cut:])]
    assert judge(suite, screened, rows.select) == judge(suite, [[]], rows.select)


def test_traded_categories_can_be_accepted_and_then_retrain(live):
    live.load(bank().replace({"Germany": "Spain", "Spain": "Germany"}))
    assert "Geography: two of its values have traded places" in live.churn("run", expect=1)
    assert "as the last run read it" in live.churn("accept", "--yes")
    assert "v2 is the champion" in live.churn("run")
