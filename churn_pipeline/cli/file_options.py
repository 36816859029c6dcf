"""The options of every command that reads a file."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from churn_pipeline.sources.files import FileOptions

_PANEL = "Reading text"

Encoding = Annotated[
    str,
    typer.Option(help="Of a text file, if not UTF-8.", show_default=False, rich_help_panel=_PANEL),
]
Sheet = Annotated[
    str | None, typer.Option(help="Of a workbook with several tables.", rich_help_panel=_PANEL)
]
Decimal = Annotated[
    Literal["point", "comma"] | None,
    typer.Option(help="Where 1.234 could be read both ways.", rich_help_panel=_PANEL),
]
Dates = Annotated[
    Literal["day-first", "month-first"] | None,
    typer.Option(help="Where 01/02/2024 could be read both ways.", rich_help_panel=_PANEL),
]


def file_options(encoding: Encoding, sheet: Sheet, decimal: Decimal, dates: Dates) -> "FileOptions":
    from churn_pipeline.domain.settings import Spelling
    from churn_pipeline.sources.files import FileOptions

    spelling = Spelling(decimal=decimal, dates=dates)
    return FileOptions(encoding=encoding, sheet=sheet, spelling=spelling)
