import gzip
from datetime import date

import pytest
import xlsxwriter

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.sources.files import FileOptions, read_file
from churn_pipeline.sources.spellings import Spelling
from tests.conftest import on_all

CLEAN = "id,country,balance,joined\n007,NA,1234.5,2024-02-13\n7,FR,,2024-03-01\n"
EXPECTED = {
    "id": ["007", "7"],
    "country": ["NA", "FR"],
    "balance": [1234.5, None],
    "joined": [date(2024, 2, 13), date(2024, 3, 1)],
}
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Customers, all regions\n\n" + CLEAN,
    "padded title": "Customers,,,\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n7", "\n\n,,,\n  \n7") + ",,,\n",
    "totals": CLEAN + "Total,,1234.5,\n",
    "spaces": CLEAN.replace(",", ", "),
    "spreadsheet error": CLEAN.replace(",,", ",#DIV/0!,"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "german": "id;country;balance;joined\n007;NA;1.234,50;13.02.2024\n7;FR;;01.03.2024\n",
    "american": 'id,country,balance,joined\n007,NA,"$1,234.50",2/13/2024\n7,FR,N/A,3/1/2024\n',
    "month names": CLEAN.replace("2024-02-13", "13-Feb-24").replace("2024-03-01", "1 March 2024"),
}


def read(tmp_path, text, **options):
    (tmp_path / "in.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_file(tmp_path / "in.csv", FileOptions(**options)).to_pydict()


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, form):
    assert read(tmp_path, SAVED[form]) == EXPECTED


def test_gzip_and_excel_read_like_the_clean_file(tmp_path):
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    with xlsxwriter.Workbook(tmp_path / "in.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "Customers")
        for place, (name, values) in enumerate(EXPECTED.items()):
            sheet.write_column(2, place, [name, *values])
    for name in ("in.csv.gz", "in.xlsx"):
        assert read_file(tmp_path / name, FileOptions()).to_pydict() == EXPECTED


@pytest.mark.parametrize(
    ("value", "question", "answer", "meaning"),
    [
        ("01/02/2024", "--dates", Spelling(dates="day-first"), date(2024, 2, 1)),
        ("01/02/2024", "--dates", Spelling(dates="month-first"), date(2024, 1, 2)),
        ("1.234", "--decimal", Spelling(decimal="comma"), 1234),
        ("1.234", "--decimal", Spelling(decimal="point"), 1.234),
    ],
)
def test_an_ambiguous_spelling_gets_a_question(tmp_path, value, question, answer, meaning):
    with pytest.raises(UsageError, match=question):
        read(tmp_path, f"id;x\n1;{value}\n")
    assert read(tmp_path, f"id;x\n1;{value}\n", spelling=answer)["x"] == [meaning]


def test_one_odd_cell_is_kept_and_does_not_spoil_its_column(tmp_path):
    rows = read(tmp_path, "fee,joined\n" + "$45.50,13/02/2026\n" * 30 + "TBC,31/02/2026\n")
    assert rows == {"fee": ["45.5"] * 30 + ["TBC"], "joined": ["2026-02-13"] * 30 + ["31/02/2026"]}


def test_load_does_not_overwrite_the_pipelines_own_tables(live):
    command = ("load", "in.parquet", "--db", live.url, "--table", "churn_runs", "--replace")
    assert "the pipeline's own" in live.churn(*command, expect=2)
    assert live.statuses() == ["published"]


def test_long_numbers_keep_every_digit(tmp_path):
    rows = read(tmp_path, f"a,b\n{2**53 + 1},{10**25 + 1}\n,2\n")
    assert rows == {"a": [2**53 + 1, None], "b": [str(10**25 + 1), "2"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no table"),
        ("a,b\n", "no rows"),
        ("a,b\nkg,EUR\n1,2\n3,4\n", "a row of units"),
        ("a,A\n1,2\n", "Several columns are named"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Row 3 of in.csv has 3 cells"),
        ("a,b\n1,Müller\n".encode("cp1252"), "--encoding"),
        ("a,b\n1,13/01/2024\n2,01/13/2024\n", "mixes day-first and month-first"),
        (",".join(f"c{n}" for n in range(1001)), "the limit is 1,000"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, text)


@on_all
def test_load_overwrites_only_when_told_and_keeps_views(empty):
    (empty.folder / "in.csv").write_text('id,50% "off"\n1,x\';--\n')
    command = ("load", "in.csv", "--db", empty.url, "--table", "My Customers")
    empty.churn(*command)
    empty.sql('create view mine as select * from "My Customers"')
    (empty.folder / "in.csv").write_text('id,50% "off"\n2,y\n')
    assert "--replace" in empty.churn(*command, expect=2)
    assert empty.sql("select * from mine").to_dict("list") == {"id": [1], '50% "off"': ["x';--"]}
    empty.churn(*command, "--replace")
    assert empty.sql("select * from mine").id.tolist() == [2]
