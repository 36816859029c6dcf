"""A database's columns of text, spelt as in the files that they came from."""

import tomllib
from datetime import date, timedelta

import pandas as pd
import pytest

from tests.conftest import on_postgres
from tests.support.steps import take
from tests.support.workspace import bank, day

ROWS = bank(600)
JOINED = pd.Series([date(2020, 1, 1) + timedelta(7 * n % 900) for n in range(600)])


def german(number):
    return f"{number:,.2f} €".translate(str.maketrans(",.", ".,"))


def read(workspace):
    with workspace.open() as opened:
        take(opened, "extract", "validate")
        snapshot = opened.archive.latest()
        return snapshot.read(snapshot.manifest.columns).to_pandas()


def settings(workspace):
    return tomllib.loads((workspace.folder / "churn.toml").read_text())


def test_money_dates_and_marks_read_as_the_clean_values_and_stay_so(empty):
    written = ROWS.assign(
        Balance=ROWS.Balance.map(german),
        Joined=[f"{joined:%d/%m/%y}" for joined in JOINED],
        Age=ROWS.Age.astype(str).mask(ROWS.index % 9 == 0, "*"),
        CreditScore=ROWS.CreditScore.astype(str).mask(ROWS.index % 7 == 0, "k.A."),
    )
    empty.load(written)
    assert "Gaps 11% of Age" in empty.init()
    assert settings(empty)["spellings"] == {
        "CreditScore": {"gaps": ["k.a."]},
        "Balance": {"decimal": "comma"},
        "Joined": {"dates": "day-first"},
    }
    rows = read(empty)
    assert rows.Balance.tolist() == ROWS.Balance.round(2).tolist()
    assert rows.Joined.tolist() == JOINED.tolist()
    assert rows.Age.equals(ROWS.Age.mask(ROWS.index % 9 == 0).astype(float))
    assert rows.CreditScore.isna().sum() == 86
    assert empty.alerts().empty

    empty.load(written.assign(Joined=[f"{joined:%m/%d/%y}" for joined in JOINED]))
    assert "cannot be read as a date" in empty.churn("run", expect=1)

    empty.load(written.rename(columns={"Joined": "Since"}))
    empty.churn("run", expect=1)
    empty.churn("accept", "--yes")
    assert settings(empty)["spellings"]["Since"] == {"dates": "day-first"}


def test_dates_with_two_readings_get_a_question_whose_answer_is_kept(empty):
    empty.load(ROWS.assign(Joined=[f"01/{joined:%m/%Y}" for joined in JOINED]))
    assert "--dates day-first" in empty.init(expect=2)
    empty.init("--dates", "day-first")
    empty.init("--force", "--yes")
    assert read(empty).Joined.tolist() == [joined.replace(day=1) for joined in JOINED]


@pytest.mark.parametrize("none", ["No", "laufend", "0000-00-00 00:00:00"])
def test_a_word_in_place_of_a_leaving_date_means_that_they_stay(empty, none):
    ended = [str(day(-1 - n % 80)) if left else none for n, left in enumerate(ROWS.Exited)]
    empty.load(ROWS.drop(columns="Exited").assign(Ended=ended))
    empty.init("--left-on", "Ended", label=None)
    assert read(empty)["has left"].astype(int).tolist() == ROWS.Exited.tolist()


def test_a_word_beside_empty_leaving_dates_is_not_guessed_at(empty):
    ended = [(str(day(-9)) if n % 2 else "Cancelled") * left for n, left in enumerate(ROWS.Exited)]
    empty.load(ROWS.drop(columns="Exited").assign(Ended=ended))
    assert "NULLIF(Ended" in empty.init("--left-on", "Ended", label=None, expect=2)


@pytest.mark.parametrize("form", ["{:.5E}", "{}0"])
def test_ids_that_a_spreadsheet_has_rounded_are_refused(empty, form):
    ids = [form.format(123456789012345 + 987654321987 * n) for n in range(600)]
    ROWS.assign(CustomerId=ids).to_csv(empty.folder / "in.csv", index=False)
    empty.churn("load", "in.csv", "--db", empty.url, "--table", "customers")
    assert "a spreadsheet has rounded it" in empty.init(expect=2)


@on_postgres
def test_an_interval_is_a_number_of_days_and_a_numeric_is_never_asked_about(empty):
    empty.load(ROWS)
    query = """select *, "CreditScore" * interval '36 hours' as waited,
        round(1 + "Age" / 1000.0, 3) as ratio from customers"""
    empty.init("--query", query, "--ignore", "CreditScore", "--ignore", "Age")
    rows = read(empty)
    assert rows.waited.tolist() == (1.5 * ROWS.CreditScore).tolist()
    assert rows.ratio.tolist() == pytest.approx((1 + ROWS.Age / 1000).tolist())
