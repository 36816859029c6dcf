"""The list as a file that is safe to open in a spreadsheet."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from churn_pipeline.connections.folders import replacing
from churn_pipeline.delivery.workbooks import write_workbook
from churn_pipeline.domain.errors import UsageError

MOST_WORKBOOK_ROWS = 1_048_575
_EXACT_DIGITS = 15  # a spreadsheet rounds longer numbers


def write_export(rows: pa.Table, file: Path) -> None:
    form = file.suffix.lower()
    if form not in {".csv", ".xlsx"}:
        raise UsageError(f"{file.name} must end in .csv or .xlsx.")
    if form == ".xlsx" and len(rows) > MOST_WORKBOOK_ROWS:
        raise UsageError(f"A sheet holds {MOST_WORKBOOK_ROWS:,} rows at most. Export to .csv.")
    with replacing(file) as partial:
        (_write_csv if form == ".csv" else _write_xlsx)(rows, partial)


def _inert(values: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray:
    """CSV has no types, so an apostrophe goes before text that would be taken for a formula."""
    if not pa.types.is_string(values.type):
        return values
    return pc.replace_substring_regex(values, r"^(\s*[=+\-@]|[\t\r])", r"'\1")


def _write_csv(rows: pa.Table, file: Path) -> None:
    names = _inert(pa.array(rows.column_names)).to_pylist()
    with file.open("wb") as stream:
        stream.write("\ufeff".encode())  # or Excel would not read it as UTF-8
        pyarrow.csv.write_csv(pa.table([_inert(c) for c in rows.columns], names=names), stream)


def _write_xlsx(rows: pa.Table, file: Path) -> None:
    def exact(values: pa.ChunkedArray) -> pa.ChunkedArray:
        is_long = (
            pa.types.is_integer(values.type)
            and (pc.max(pc.abs(values)).as_py() or 0) >= 10**_EXACT_DIGITS
        )
        return values.cast(pa.string()) if is_long else values

    batches = pa.table([*map(exact, rows.columns)], names=rows.column_names).to_batches(10_000)
    records = (
        record for batch in batches for record in zip(*batch.to_pydict().values(), strict=True)
    )
    write_workbook(file, {"At risk": (rows.column_names, records)})
