"""The terminal: one line for each outcome, a spinner for what takes time, and plain errors."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import typer
from rich.console import Console
from rich.status import Status
from rich.table import Table
from rich.text import Text

from churn_pipeline.domain.errors import ChurnError, safe_message

out = Console(highlight=False, markup=False, emoji=False)
err = Console(highlight=False, markup=False, emoji=False, stderr=True)

_HEADING_WIDTH = 12

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


@dataclass
class Options:
    debug: bool = False
    today: Callable[[], date] | None = None  # the clock of a simulation or a test


options = Options()


def say(heading: str, text: str, style: str = "bold") -> None:
    if not out.is_terminal:  # a log file wants whole lines
        out.print(f"{heading:<{_HEADING_WIDTH - 1}} {text}", soft_wrap=True)
        return
    line = Table.grid()
    line.add_column(width=_HEADING_WIDTH, style=style)
    line.add_column(overflow="fold")
    line.add_row(Text(heading), Text(text))
    out.print(line)


def confirm(effects: Iterable[str], question: str, *, yes: bool) -> None:
    """Show what a command would destroy or override, and go on only if a person says so."""
    for effect in effects:
        say("Effect", effect)
    if yes:
        return
    if not sys.stdin.isatty():
        err.print("Nothing was changed, as there is no terminal to ask at. Add --yes.", style="red")
        raise typer.Exit(2)
    typer.confirm(question, abort=True)


class _Narrator(logging.Handler):
    """Stages log progress as DEBUG, and outcomes as INFO in the form "Heading: text"."""

    def __init__(self, spinner: Status) -> None:
        super().__init__()
        self._spinner = spinner

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno == logging.DEBUG:
            self._spinner.update(Text(message))
        elif message.startswith("== "):
            out.print(f"\n{message[3:]}", style="bold cyan")
        elif record.levelno == logging.INFO:
            heading, colon, text = message.partition(": ")
            say(*((heading, text) if colon else ("", message)))
        else:
            say("Warning", message, "bold yellow")


@contextmanager
def reported() -> Iterator[None]:
    """Narrate the block, and turn its error into a message and an exit status."""
    log = logging.getLogger("churn_pipeline")
    os.umask(os.umask(0) | 0o007)  # what a command writes may be customer data
    try:
        with out.status("Starting") as spinner:
            narrator = _Narrator(spinner)
            log.addHandler(narrator)
            log.setLevel(logging.DEBUG)
            log.propagate = False  # TensorFlow's converter adds a handler of its own to the root
            try:
                yield
            finally:
                log.removeHandler(narrator)
                log.propagate = True
    except Exception as error:
        if options.debug:
            raise
        err.print(safe_message(error), style="red", soft_wrap=True)
        raise typer.Exit(error.exit_status if isinstance(error, ChurnError) else 1) from None
