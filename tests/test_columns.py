"""Columns that are renamed, added, removed or given a new meaning."""

import json
import tomllib
from datetime import timedelta

import pandas as pd
import pytest

from tests.conftest import on_all, on_postgres
from tests.support.sources import Source, night
from tests.support.workspace import bank, day, history, month

pytestmark = pytest.mark.slow


def settings_of(workspace):
    return tomllib.loads((workspace.folder / "churn.toml").read_text())


def training_rows(workspace):
    with workspace.open() as opened:
        training, _ = opened.models().labels.training()
    return training.rows.to_pandas().assign(left=training.left, day=training.days)


def edit_text(workspace, old, new):
    file = workspace.folder / "churn.toml"
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_renamed_column_keeps_its_history_its_champion_and_its_settings(matured, by_hand):
    names = {"Balance": "Savings", "Gender": "Sex"}
    matured.set("actions", BALANCE_FALLING="Call today")
    matured.set("reasons", Balance={"unit": "€{}"})
    edit_text(matured, "[gate]", "# my own note\n[gate]")
    rows, scores = training_rows(matured), matured.scores()
    night(matured, 10, lambda table: table.rename(columns=names))
    if by_hand:
        edit_text(matured, '"Balance"', '"Savings"')
    assert "Balance: seems to have been renamed to Savings" in matured.churn("run", expect=1)
    assert "Balance is now Savings" in matured.churn("accept", "--yes")
    assert "Run `churn run` first" in matured.churn("accept", "--yes", expect=2)
    assert "every check passed" in matured.churn("run")

    settings = settings_of(matured)
    assert "Sex" in settings["columns"]["protected"]
    assert (settings["actions"], [*settings["reasons"]]) == (
        {"SAVINGS_FALLING": "Call today"},
        ["Savings"],
    )
    assert "# my own note" in (matured.folder / "churn.toml").read_text()
    assert matured.scores().drop(columns="run_id").equals(scores.drop(columns="run_id"))
    assert matured.at_risk().reason_code_1.str.startswith("SAVINGS_").any()
    renamed = rows.rename(
        columns=lambda name: name.replace("Balance", "Savings").replace("Gender", "Sex")
    )
    pd.testing.assert_frame_equal(training_rows(matured), renamed)


def test_the_id_and_the_label_can_be_renamed_and_renamed_back(matured):
    rows = training_rows(matured)
    for names in ({"CustomerId": "Client", "Exited": "Gone"}, {}):
        night(matured, 10, lambda table, names=names: table.rename(columns=names))
        matured.churn("run", expect=1)
        matured.churn("accept", "--yes")
        matured.churn("run")
        assert {*matured.scores().model_version} == {"v2"}
        pd.testing.assert_frame_equal(training_rows(matured), rows.rename(columns=names))


@pytest.mark.parametrize(
    "names", [{"Balance": "Other"}, {"Month": "Period", "LeftOn": "Ended"}, str.lower]
)
def test_a_dated_source_can_have_its_columns_renamed(dated, names):
    before = dated.scores()
    dated.load(history().rename(columns=names))
    assert "have been renamed to" in dated.churn("run", "--as-of", month(7), expect=1)
    dated.churn("accept", "--yes")
    dated.churn("run", "--as-of", month(7))
    assert dated.scores().drop(columns="run_id").equals(before.drop(columns="run_id"))


def test_another_column_is_not_taken_for_one_that_is_gone(live):
    live.load(bank().drop(columns="Balance").assign(Calls=lambda rows: rows.RowNumber % 7))
    assert "Balance: is gone" in live.churn("run", expect=1)
    live.load(bank().drop(columns="IsActiveMember").assign(HasApp=lambda rows: rows.RowNumber % 2))
    assert "IsActiveMember: is gone" in live.churn("run", expect=1)
    assert "expected OLD=NEW" in live.churn("accept", "--yes", "--rename", "Age=HasApp", expect=2)
    assert "is now HasApp" in live.churn("accept", "--yes", "--rename", "IsActiveMember=hasapp")
    assert "HasApp" in settings_of(live)["columns"]["booleans"]


def test_the_leaving_date_in_a_second_table_can_be_renamed(empty):
    source = Source("table")
    night(empty, 8, source=source)
    source.init(empty)
    empty.churn("run")
    empty.sql("alter table leavers rename LeftOn to EndedOn")
    assert "LeftOn: seems to have been renamed to EndedOn" in empty.churn("run", expect=1)
    empty.churn("accept", "--yes")
    assert "with v1" in empty.churn("run")


def test_a_column_that_is_removed_from_the_settings_is_no_longer_missed(matured):
    numbers = settings_of(matured)["columns"]["numbers"]
    matured.set("actions", AGE_HIGH="Mention pensions")
    matured.set("columns", numbers=[name for name in numbers if name != "Age"])
    night(matured, 10, lambda table: table.drop(columns="Age"))
    assert "every check passed" in matured.churn("run")
    assert {*matured.scores().model_version} == {"v3"}

    matured.set("columns", numbers=numbers)
    night(matured, 10, days=1)
    assert "v2 again" in matured.churn("run")
    assert matured.models().status.tolist() == ["retired", "champion", "retired"]


def test_a_new_column_is_named_with_its_date_and_is_then_learned_from(matured):
    def with_calls(table):
        return table.assign(Calls=table.CustomerId % 7)

    matured.set("columns", numbers=[*settings_of(matured)["columns"]["numbers"], "Calls"])
    night(matured, 10, with_calls, days=5)
    said = matured.churn("run")
    assert "Calls is too new to learn from" in said
    assert f"from about {month(13)}" in said
    assert json.loads(matured.churn("status", "--json"))["too_new"] == {"Calls": str(month(13))}
    assert len(matured.models()) == 2
    for number in (11, 12, 13):
        night(matured, number, with_calls)
        matured.churn("run")
    assert "Calls" in matured.card("v3")["definition"]["features"]
    assert matured.alerts().query("kind == 'history'").resolved_at.notna().tolist() == [True]


def test_a_flag_that_is_inverted_in_a_dated_source_starts_afresh(dated):
    rows = history()
    rows.loc[rows.Month >= month(8), "IsActiveMember"] ^= 1
    dated.load(rows)
    assert "traded places" in dated.churn("run", "--as-of", month(8), expect=1)
    dated.churn("accept", "--yes")
    assert "IsActiveMember is too new" in dated.churn("run", "--as-of", month(8))
    assert "IsActiveMember" not in dated.card("v2")["definition"]["features"]

    assert "changed its meaning" in dated.churn("run", "--as-of", month(7), expect=2)

    dated.churn("run", "--as-of", month(11))
    learned = training_rows(dated)
    assert learned.IsActiveMember.notna().equals(learned.day >= pd.Timestamp(month(8)))
    assert "IsActiveMember" in dated.card("v3")["definition"]["features"]


@on_all
@pytest.mark.parametrize("accepted", [True, False])
def test_init_never_lets_a_model_serve_on_other_units(live, accepted):
    live.load(bank().eval("Age = Age * 12"))
    live.churn("run", expect=1)
    if accepted:
        live.churn("accept", "--yes")
        live.churn("run")
    (live.folder / "expectations/customers.json").unlink()
    live.init("--force", "--yes", quick=False)
    if not accepted:
        assert "Age: must mostly stay in its known range" in live.churn("run", expect=1)
        live.churn("accept", "--yes")
    live.churn("run")
    assert {*live.scores().model_version} == {"v2"}
    assert "relies on Age" in live.churn("promote", "v1", expect=1)


@pytest.mark.parametrize("route", ["renamed", "put back"])
def test_new_units_are_noticed_in_a_column_whose_checks_were_lost(live, route):
    rows, ignored = bank().eval("CreditScore = CreditScore * 12"), ["RowNumber", "Surname"]
    if route == "renamed":
        live.load(rows.rename(columns={"CreditScore": "Rating"}))
        live.init("--force", "--yes", quick=False)
        live.churn("run", expect=1)
        live.churn("accept", "--yes")
    else:
        numbers = settings_of(live)["columns"]["numbers"]
        live.set("columns", ignore=[*ignored, "CreditScore"])
        live.churn("run", on=day(1))
        live.load(rows)
        live.init("--force", "--yes", quick=False)
        live.set("columns", ignore=ignored, numbers=numbers)
    assert "must keep its scale, against its values of" in live.churn("run", expect=1, on=day(2))


def test_init_does_not_drop_the_protection_of_a_renamed_column(live):
    live.load(bank().rename(columns={"Gender": "Gx"}))
    assert "Gender is gone from the source, and Gx is new" in live.init(
        "--force", "--yes", expect=2
    )
    assert "Gender" in settings_of(live)["columns"]["protected"]


def test_a_column_that_was_left_out_of_a_days_last_run_keeps_its_history(matured):
    matured.set("columns", ignore=["Surname", "Balance"])
    matured.churn("run")
    matured.set("columns", ignore=["Surname"])
    for number, days in ((10, 1), (10, 2), (11, 0), (12, 0)):
        night(matured, number, days=days)
        matured.churn("run")
    rows = training_rows(matured)
    assert rows.day.max() == pd.Timestamp(month(10))
    assert rows.Balance.notna().all()


def test_init_keeps_every_setting_that_it_is_not_given(live):
    live.set("list", control="10%", size=300, carry=["Surname"], value="Balance")
    live.set("gate", approval=True)
    live.set(
        "columns",
        audit_only=["Gender"],
        ignore=["RowNumber", "Surname", "Tenure"],
        protected=["Geography"],
    )
    live.set("output", history_days=2000)
    live.set("source", horizon="6m", changes_every_days=2)
    edit_text(live, "[gate]", "# my own note\n[gate]")
    expected = settings_of(live)
    live.load(bank().drop(columns="Surname").assign(Calls=lambda rows: rows.RowNumber % 7))
    assert "Surname from list.carry" in live.init(
        "--force", "--yes", "--list-size", "5%", quick=False
    )
    expected["list"] |= {"size": "5%", "carry": []}
    found = settings_of(live)
    assert "Calls" in found["columns"]["numbers"]
    assert {*found["columns"]["ignore"]} == {"RowNumber", "Tenure"}
    for role in ("audit_only", "protected"):
        assert found["columns"][role] == expected["columns"][role]
    assert found | {"columns": None} == expected | {"columns": None}
    assert "# my own note" in (live.folder / "churn.toml").read_text()


@on_postgres
def test_a_moment_is_the_day_on_which_it_fell_in_the_workspaces_time_zone(empty):
    empty.load(history(), "raw")
    others = ", ".join(f'"{name}"' for name in history().columns if name != "Month")
    empty.sql(
        f"create table customers as select {others},"
        """ "Month"::timestamp at time zone 'Europe/Berlin' as "Month" from raw"""
    )
    said = empty.init_dated()
    assert "Month: every value falls just off midnight in UTC" in said
    assert f"up to {month(11) - timedelta(1)}" in said
    said = empty.init_dated("--force", "--yes", "--timezone", "Europe/Berlin")
    assert "midnight" not in said
    assert "every check passed" in empty.churn("run", "--as-of", month(7))
    assert empty.sql("select data_date from churn_runs").data_date.tolist() == [month(7)]


def test_a_files_times_keep_their_zone_until_the_run_reads_them(empty):
    rows = history(500, 4)
    rows["Month"] = pd.to_datetime(rows.Month).dt.tz_localize("Asia/Tokyo")
    rows.to_csv(empty.folder / "in.csv", index=False)
    empty.churn("load", "in.csv", "--db", empty.url, "--table", "customers")
    assert "just off midnight" in empty.init_dated()
    assert f"up to {month(3)}" in empty.init_dated("--force", "--yes", "--timezone", "Asia/Tokyo")
