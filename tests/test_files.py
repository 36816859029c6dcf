import gzip
from datetime import date, datetime

import pytest
import xlsxwriter

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.settings import Spelling
from churn_pipeline.sources.files import FileOptions, read_file
from tests.conftest import on_all, on_postgres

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
    "German totals": CLEAN + "Summe,,1234.5,\n",
    "bare totals": CLEAN + ",,1234.5,\n",
    "subtotals": CLEAN.replace("\n7", "\nSubtotal,,1234.5,\n7"),
    "underline": CLEAN.replace("\n007", "\n--,--,--,--\n007"),
    "spaces": CLEAN.replace(",", ", "),
    "spreadsheet error": CLEAN.replace(",,", ",#DIV/0!,"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "separator after the rows": CLEAN.replace("13\n", "13,\n").replace("01\n", "01,\n"),
    "separator after one row": CLEAN.replace("13\n", "13,\n"),
    "separator after the header": CLEAN.replace("joined", "joined,"),
    "notes": CLEAN + ',,,\n"Members by plan",,,\nMade by,Ann,,\n',
    "bare notes": CLEAN + "\n(2 rows)\nFor internal use\n",
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.strip(),
    "reais": CLEAN.replace("1234.5", '"R$ 1.234,50"'),
    "zloty": CLEAN.replace("1234.5", '"1\u00a0234,50 zł"'),
    "coded": CLEAN.replace("1234.5", "USD 1234.50"),
    "francs": CLEAN.replace("1234.5", "CHF 1'234.50"),
    "rupees": CLEAN.replace("1234.5", '"Rs.1,234.50"'),
    "stray mark": CLEAN.replace(",,", ",*,"),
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
        ("id,name,,\n1,Al,5,0\n2,Bo,6,1\n", "Row 2 of in.csv would be its header"),
        ("a,b,\n1,x,\n2,y,\n3,Smith,John\n", "Row 3 under the header has more cells"),
        ("a,b\n1,24-02-13\n2,23-11-25\n", "could begin with its year"),
        ("a,b\n" + "".join(f"1,24/02/{n:02}\n" for n in range(1, 29)), "begin with its year"),
        ("a,A\n1,2\n", "Several columns are named"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 of in.csv has 3 cells"),
        ("a,b,c\n1,2,3\n4,5\n", "Line 3 of in.csv has 2 cells"),
        ("a,b,c\n1,2,3\nA note\n4,5,6\n", "Line 3 of in.csv has 1 cells"),
        ('a,b,c\n1,2,x\n2,2,"y\n3,2,z\n', "Line 3 of in.csv opens a quote"),
        ('a,b,c\n1,2,"x\n2,2,y\n3,2,z"\n4,2,w\n', "Line 2 of in.csv opens a quote"),
        ('a,b,c\n1,"x,2\n2,"y,2\n3,z,2\n', "Line 2 of in.csv opens a quote"),
        pytest.param('a,b\n1,"x\n' + "2,y\n" * 2_000_000, "Line 2 of in.csv opens", id="long"),
        (b"PK\x03\x04\x14\x00\xff", "a workbook"),
        ("a,b\n1,Müller\n".encode("cp1252"), "--encoding"),
        ("a,b\n1,13/01/2024\n2,01/13/2024\n", "mixes day-first and month-first"),
        (",".join(f"c{n}" for n in range(1001)), "the limit is 1,000"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("first", "last"), [("1", "C31,Bob,,"), ("Ann", "Acme Ltd,,,"), ("Ann", "Total,Paris,77,1")]
)
def test_a_last_customer_is_not_taken_for_a_note(tmp_path, first, last):
    rows = read(tmp_path, "a,b,c,d\n" + f"{first},Rome,5,0\n" * 5 + last)
    assert rows["a"] == [first] * 5 + [last.partition(",")[0]]


def column(tmp_path, *cells, name="x"):
    lines = "".join(f'{n};"{cell}"\n' for n, cell in enumerate(cells))
    return read(tmp_path, f"id;{name}\n{lines}")[name]


@pytest.mark.parametrize(
    ("cells", "meaning"),
    [
        (["1,62,336.90", "12,34,567"], [162336.9, 1234567]),
        (["($5.50)", "-$2", "$-3", "4-"], [-5.5, -2, -3, -4]),
        (["12%", "7,5 %"], [12, 7.5]),
        (["3", "~", "4"], [3, None, 4]),
        (["0000-00-00 00:00:00", "2025-07-15 00:00:00"], [None, date(2025, 7, 15)]),
        (["No", "No", "2025-07-15"], [None, None, date(2025, 7, 15)]),
        (["13/01/48", "17/02/97"], [date(1948, 1, 13), date(1997, 2, 17)]),
        (["2/13/2024 1:05 PM"], [datetime(2024, 2, 13, 13, 5)]),
    ],
)
def test_a_spelling_gets_its_meaning(tmp_path, cells, meaning):
    assert column(tmp_path, *cells) == meaning


@pytest.mark.parametrize(
    "cells",
    [
        ["12.1", "12.10"],
        ["1.23457E+12", "1.26598E+12"],
        ["R1001", "R1002"],
        ["12K", "3K"],
        ["USD 5", "JPY 500"],
        ["Cancelled", "Cancelled", "2025-07-15", None, None],
        ["Main St 1\nBerlin; DE", "a\n\nb"],
    ],
)
def test_what_would_lose_its_meaning_stays_as_it_is_written(tmp_path, cells):
    assert column(tmp_path, *(cell or "" for cell in cells)) == cells


def test_a_short_year_just_ahead_is_in_the_future_unless_it_is_a_birth(tmp_path):
    soon = date.today().year + 3
    assert column(tmp_path, f"13/01/{soon % 100}", name="Ends") == [date(soon, 1, 13)]
    assert column(tmp_path, f"13/01/{soon % 100}", name="Born") == [date(soon - 100, 1, 13)]


def test_the_last_part_of_a_file_counts_as_much_as_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr("churn_pipeline.sources.text_files._BLOCK_BYTES", 4096)
    lines = "".join(f"{n};{n};01/02/2024;1.250\n" for n in range(2000))
    rows = read(tmp_path, f"id;fee;day;sum\n{lines}0042;0,5;13/02/2024;1.250,5\nTotal;1;;\n")
    assert [values[1] for values in rows.values()] == ["1", 1, date(2024, 2, 1), 1250]
    assert [values[-1] for values in rows.values()] == ["0042", 0.5, date(2024, 2, 13), 1250.5]
    assert len(rows["id"]) == 2001


@on_postgres
def test_names_that_are_too_long_are_loaded_under_shorter_ones(empty):
    (empty.folder / "in.csv").write_text(f"id,{'ü' * 40}a,{'ü' * 40}b\n1,2,3\n")
    assert "Renamed" in empty.churn("load", "in.csv", "--db", empty.url, "--table", "t")
    assert empty.sql("select * from t").iloc[0].tolist() == [1, 2, 3]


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
