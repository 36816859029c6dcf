"""The whole pipeline on a simulated bank."""

import logging
import shutil
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from dateutil.relativedelta import relativedelta

from churn_pipeline.domain.errors import BlockedError, UsageError
from churn_pipeline.simulation.bank import ID, VALUE, simulate_bank
from churn_pipeline.simulation.history import DATE, LEFT_ON, Bank, Events, simulate_history
from churn_pipeline.simulation.shop import Shop, simulate_shop
from churn_pipeline.workflows.cycle import run_cycle
from churn_pipeline.workflows.initialise import initialise
from churn_pipeline.workflows.load import TableExistsError, load_rows
from churn_pipeline.workflows.log_options import LogOptions
from churn_pipeline.workflows.survey import InitOptions
from churn_pipeline.workflows.wiring import Environment, open_workspace

log = logging.getLogger(__name__)

CUSTOMERS, MONTHS, SHOPPERS = 4000, 36, 4000
EVENTS = Events(broken=10, new_cause=28, shift=33)
_STORY = {
    9: "a first model learns from nine months of history",
    10: "the extract arrives with balances in cents",
    31: "a card fee has changed why customers leave, but no column shows it",
    MONTHS - 1: "today. The bank has bought older, German customers, and the last list has matured",
}
_MARKER = ".churn-demo"


def run_demo(folder: Path) -> list[dict[str, Any]]:
    """Make a workspace in `folder`, run it, and return the top of its list."""
    folder = _emptied(folder)
    today = date.today()
    months = [today.replace(day=1) - relativedelta(months=MONTHS - 1 - m) for m in range(MONTHS)]
    log.info("Simulated: three years of a bank with %s customers", f"{CUSTOMERS:,}")
    history = simulate_history(Bank(CUSTOMERS, months[0], 0, EVENTS), MONTHS)
    load_rows(history, f"sqlite:///{folder / 'bank.db'}", "customers")
    options = InitOptions(
        url="sqlite:///bank.db",
        table="customers",
        id=ID,
        snapshot_date=DATE,
        left_on=LEFT_ON,
        horizon="3m",
        value=VALUE,
        control="10%",
    )
    initialise(folder, options)
    # Blank, so that a shell set up for production sends nothing there.
    with open_workspace(folder, Environment.model_construct()) as workspace:
        # With no schedule, each training in the story has a cause of its own.
        settings = workspace.settings
        training = settings.training.model_copy(update={"every_days": 10_000})
        settings = settings.model_copy(update={"training": training})
        workspace = replace(workspace, archive=replace(workspace.archive, settings=settings))
        for month, event in _STORY.items():
            log.info("== %s: %s", f"{months[month]:%b %Y}", event)
            try:
                run_cycle(workspace, as_of=months[month] if month < MONTHS - 1 else None)
            except BlockedError as error:
                log.info(" ".join(str(error).splitlines()[:-1]).replace(" - ", " "))
        return workspace.store.outreach.top(10)


def run_shop_demo(folder: Path) -> list[dict[str, Any]]:
    """The same for a shop that has only its orders and its tickets, on its first night."""
    folder, today = _emptied(folder), date.today()
    log.info("Simulated: two years of a shop's orders and support tickets")
    for name, rows in simulate_shop(Shop(SHOPPERS, today - timedelta(730), 730)).items():
        load_rows(rows, f"sqlite:///{folder / 'shop.db'}", name)
    tables = LogOptions(
        events=("orders",),
        signals=("tickets",),
        times=("ordered_at", "opened_at"),
        amounts=("total",),
    )
    options = InitOptions(url="sqlite:///shop.db", id="customer_id", inactive_days=90, log=tables)
    initialise(folder, options, lambda: today)
    with open_workspace(folder, Environment.model_construct(), lambda: today) as workspace:
        run_cycle(workspace)
        return workspace.store.outreach.top(10)


def _emptied(folder: Path) -> Path:
    folder = folder.resolve()
    if (folder / _MARKER).exists():
        shutil.rmtree(folder)
    elif folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} holds files that are not the demo's. Choose another --folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    return folder


def load_simulated_bank(url: str, table: str, customers: int) -> None:
    log.info("Simulated: a bank of %s customers", f"{customers:,}")
    try:
        load_rows(simulate_bank(customers, seed=0), url, table)
    except TableExistsError:
        log.info("Loaded: nothing, as %s exists already", table)
