import zipfile

import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

from tests.conftest import on_all
from tests.support.workspace import bank, day, history, month

NOT_OURS = {"in.parquet", "bank.db", "customers", "churn_contacts", "churn_suppressions"}


def traces(workspace, customer):
    found = []
    for file in workspace.folder.rglob("*"):
        if not file.is_file() or file.name in NOT_OURS:
            continue
        content = file.read_bytes()
        if file.suffix == ".parquet":
            content += pq.read_table(file).to_pandas().to_csv().encode()
        elif file.suffix == ".xlsx":
            with zipfile.ZipFile(file) as book:
                content = b"".join(map(book.read, book.namelist()))
        found += [file.name] * (str(customer).encode() in content)
    with workspace.connect() as connection:
        tables = set(sa.inspect(connection).get_table_names()) - NOT_OURS
    return found + [
        t for t in tables if str(customer) in workspace.sql(f"select * from {t}").to_csv()
    ]


@on_all
def test_no_trace_is_left_and_later_runs_leave_them_out(dated):
    rows = history()
    staying = rows.CustomerId[rows.Month == month(11)]
    customer = next(c for c in dated.at_risk().customer_id if c in staying.values)
    dated.churn("export", "list.csv")
    dated.churn("export", "list.xlsx")
    assert {"list.csv", "list.xlsx", "report.html", "v1-00000.parquet"} <= {
        *traces(dated, customer)
    }
    dated.churn("forget", "--yes", customer)
    assert traces(dated, customer) == []
    dated.churn("run", "--as-of", month(10))
    assert traces(dated, customer) == []
    assert len(dated.scores()) == 2999
    (dated.folder / "forget.key").unlink()
    assert "forgotten customers would come back" in dated.churn(
        "run", "--as-of", month(11), expect=2
    )


def test_a_text_id_is_gone_from_the_bytes_of_a_separate_database(empty, monkeypatch):
    monkeypatch.setenv("CHURN_OUTPUT_URL", "sqlite:///results.db")
    rows = bank().assign(CustomerId=[f"C-{n:05}-x" for n in range(4000)])
    customer = rows.query("Exited == 0 and NumOfProducts == 4").CustomerId.iloc[0]
    empty.load(rows)
    empty.init()
    empty.churn("run")
    empty.churn("export", "list.csv")
    with (empty.folder / "list.csv").open("a") as edited:
        edited.write("my own note\n")
    rows.loc[rows.CustomerId == customer, "Exited"] = 1
    empty.load(rows)
    empty.churn("run", on=day(1))
    assert "results.db" in traces(empty, customer)
    assert "has been edited, moved" in empty.churn("forget", "--yes", customer, expect=1)
    assert traces(empty, customer) == ["list.csv"]
    empty.churn("run", on=day(2))
    assert traces(empty, customer) == ["list.csv"]


@pytest.mark.parametrize("written", ["12", "abc"])
def test_an_unknown_id_is_refused(live, written):
    said = live.churn("forget", "--yes", written, expect=2)
    assert "add --unknown" in said or "not an id" in said
    assert live.sql("select * from churn_forgotten").empty


def test_an_unknown_id_can_be_kept_out_should_it_come(live):
    live.churn("forget", 12, "--unknown", "--yes")
    live.sql("update customers set CustomerId = 12, Exited = 0 where RowNumber = 1")
    live.churn("run")
    assert 12 not in {*live.scores().customer_id}
