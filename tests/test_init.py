import tomllib

import numpy as np
import pandas as pd
import pytest

from tests.conftest import on_both
from tests.support.workspace import bank


def written(workspace):
    return tomllib.loads((workspace.folder / "churn.toml").read_text())


@on_both
def test_init_works_out_kinds_and_says_what_it_leaves_out(empty):
    frame, random = bank(), np.random.default_rng(0)
    left = frame.Exited == 1
    dates = pd.Series(
        pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, 4000), "D")
    )
    frame = frame.assign(
        Joined=dates,
        Paperless=random.choice(["Yes", "No"], 4000),
        Charges=np.where(frame.Tenure == 0, " ", frame.Balance.astype(str)),
        Branch=random.choice(["007", "012", "300"], 4000),
        Email=[f"{n}@example.org" for n in range(4000)],
        Currency="EUR",
        ClosedOn=dates.where(left),
        Complained=left ^ (random.random(4000) < 0.005),
        ExitSurvey=np.where(left & (random.random(4000) < 0.5), "price", None),
    )
    empty.load(frame)
    said = empty.init("--ignore", "tenure", id="customerid")
    columns = written(empty)["columns"]
    assert columns["numbers"] == [
        "CreditScore",
        "Age",
        "Balance",
        "NumOfProducts",
        "EstimatedSalary",
        "Charges",
    ]
    assert columns["categories"] == ["Geography", "Gender", "Branch"]
    assert columns["booleans"] == ["HasCrCard", "IsActiveMember", "Paperless"]
    assert columns["dates"] == ["Joined"]
    for why in [
        "Tenure (as asked", "RowNumber (a row number", "Surname (names", "Email (names",
        "Currency (constant", "ClosedOn (gives the label away", "Complained (gives the label away",
        "ExitSurvey (gives the label away",
    ]:  # fmt: skip
        assert why in said


@pytest.mark.parametrize(
    ("stayed", "left", "positive"),
    [(0.0, 1.0, "1"), (False, True, "1"), ("No", "YES ", "yes"), ("false", "True", "true")],
)
def test_common_labels_need_no_positive(empty, stayed, left, positive):
    empty.load(bank(300).assign(Exited=lambda rows: rows.Exited.map({0: stayed, 1: left})))
    empty.init()
    assert written(empty)["source"]["positive"] == positive


def test_other_labels_ask_for_the_positive_value(empty):
    empty.load(bank(300).assign(Exited=lambda rows: rows.Exited.map({0: "Active", 1: "Closed"})))
    assert "active, closed. Say which means 'has left' with --positive" in empty.init(expect=2)
    assert not (empty.folder / "churn.toml").exists()
    empty.init("--positive", "Closed")
    assert written(empty)["source"]["positive"] == "closed"


def test_mistakes_name_the_cause_and_the_fix(empty):
    assert "There is no database" in empty.init(expect=2)
    assert "churn init" in empty.churn("run", expect=2)
    empty.load(bank(300))
    assert 'Did you mean "customers"' in empty.init("--table", "customer", expect=2)
    assert 'Did you mean "Exited"' in empty.init(label="Exitted", expect=2)
    assert "a label has a few" in empty.init(label="Balance", expect=2)
    assert "expected a count (500)" in empty.init("--list-size", "0.2", expect=2)
    empty.init()
    assert "--force" in empty.init(expect=2)
    empty.set("columns", protected=["gender"])
    assert 'no column "gender". Did you mean "Gender"' in empty.churn("run", expect=2)
    empty.set("gate", min_recal=0.5)
    assert 'no setting "min_recal". Did you mean "min_recall"' in empty.churn("run", expect=2)


def test_a_password_in_the_settings_is_refused_without_repeating_it(live):
    live.set("source", url="postgresql://me:MARKER@127.0.0.1/bank")
    said = live.churn("run", expect=2)
    assert "holds a password" in said
    assert "MARKER" not in said
