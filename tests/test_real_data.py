"""Tables as they really come."""

import numpy as np
import pandas as pd
import pytest

from churn_pipeline.connections import arrow_reader
from tests.conftest import on_all, on_postgres
from tests.support.workspace import LISTED, SCORED, bank

pytestmark = pytest.mark.slow


def test_a_blank_charge_is_a_missing_number(empty, shared_data):
    empty.churn("load", shared_data / "telco_churn.csv", "--db", empty.url, "--table", "customers")
    empty.init(id="customerID", label="Churn")
    with empty.open() as opened:
        assert "TotalCharges" in opened.settings.columns.numbers
    assert len(empty.sql("select * from customers where TotalCharges is null")) == 11


def test_the_dirty_bank_gives_a_list_and_says_what_it_dropped(empty, shared_data):
    file = shared_data / "bank_churn_dirty.csv"
    empty.churn("load", file, "--db", empty.url, "--table", "customers")
    empty.init()
    rows = pd.read_csv(file)
    assert f"dropped {rows.duplicated().sum()} exactly repeated rows" in empty.churn("run")
    assert {*empty.scores().customer_id} == {*rows.query("Exited == 0").CustomerId}


@on_all
def test_awkward_names_and_a_first_batch_without_values(empty, monkeypatch):
    monkeypatch.setattr(arrow_reader, "_FETCH_ROWS", 300)
    names = {"Age": "Order", "Geography": "国 100%", "Balance": "select `it`", "Tenure": 'a "b": c'}
    rows = bank().replace({"Germany": "NA"})
    rows.loc[:400, ["Age", "Geography"]] = None
    empty.load(rows.rename(columns=names))
    empty.init()
    empty.set("list", carry=[names["Geography"]], value=names["Balance"])
    empty.churn("run")
    assert "NA" in {*empty.at_risk()[names["Geography"]]}
    assert len(empty.scores()) == SCORED


@on_postgres
def test_a_table_in_a_schema_with_numerics_that_are_not_numbers_and_endless_dates(empty):
    empty.load(bank(), "raw")
    empty.sql(
        'create schema "CRM"',
        """create table "CRM"."Our Customers" as select "CustomerId"::numeric + 1e20 as id,
            case "RowNumber" when 1 then 'NaN' when 2 then 'Infinity' else "Age"::numeric end age,
            case "RowNumber" when 3 then '-Infinity' else "Balance" end balance,
            case when "RowNumber" < 400 then 'infinity'
                else date '2020-01-01' + "Tenure"::int end ends,
            case when "RowNumber" = 5 then '-infinity'
                else timestamptz '2020-01-01 23:30-08' + "Tenure" * interval '1 day' end seen,
            "NumOfProducts", "IsActiveMember", "Exited" from raw""",
    )
    assert "Numbers age, balance" in empty.init("--table", "CRM.Our Customers", id="id")
    assert "balance: 1 of 4,000 values cannot be read" in empty.churn("run")
    stayers = bank().query("Exited == 0").CustomerId
    assert {*map(int, empty.scores().customer_id)} == {10**20 + int(n) for n in stayers}
    assert np.isfinite(empty.scores().probability).all()


def test_any_sqlalchemy_source_can_be_read_with_results_sent_elsewhere(empty):
    import duckdb

    with duckdb.connect(empty.folder / "bank.duckdb") as connection:
        connection.from_df(bank()).create("customers")
    results, empty.url = empty.url, "duckdb:///bank.duckdb"
    empty.init()
    assert "Set CHURN_OUTPUT_URL" in empty.churn("run", expect=2)
    empty.churn("run", env={"CHURN_OUTPUT_URL": results})
    empty.churn("check", env={"CHURN_OUTPUT_URL": results})
    empty.url = results
    assert len(empty.at_risk()) == LISTED


@pytest.mark.parametrize("dialect", ["mariadb"], indirect=True)
def test_mysql_bits_and_decimals_are_read_and_half_made_tables_are_made_again(empty):
    empty.load(bank())
    empty.sql(
        "alter table customers modify IsActiveMember bit(1), modify Exited bit(1),"
        " modify Balance decimal(12, 2), modify CustomerId int unsigned",
        "create table churn_alembic_version (version_num varchar(32))",
        "create table churn_state (workspace text)",
    )
    assert "Booleans HasCrCard, IsActiveMember" in empty.init()
    empty.churn("run")
    assert len(empty.at_risk()) == LISTED
