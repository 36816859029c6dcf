"""The whole pipeline on a simulated bank."""

import logging
import shutil
from pathlib import Path
from typing import Any

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.simulation.bank import ID, LABEL, VALUE, simulate_bank
from churn_pipeline.workflows.cycle import run_cycle
from churn_pipeline.workflows.initialise import InitOptions, initialise
from churn_pipeline.workflows.load import TableExistsError, load_rows
from churn_pipeline.workflows.status import top_of_list
from churn_pipeline.workflows.wiring import Environment, open_workspace

log = logging.getLogger(__name__)

CUSTOMERS = 10_000
_MARKER = ".churn-demo"


def run_demo(folder: Path) -> list[dict[str, Any]]:
    """Make a workspace in `folder`, run it, and return the top of its list."""
    folder = folder.resolve()
    if (folder / _MARKER).exists():
        shutil.rmtree(folder)
    elif folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} holds files that are not the demo's. Choose another --folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()

    load_simulated_bank(f"sqlite:///{folder / 'bank.db'}", "customers", CUSTOMERS)
    options = InitOptions(
        url="sqlite:///bank.db", table="customers", id=ID, label=LABEL, horizon="6m", value=VALUE
    )
    initialise(folder, options)
    # Blank, so that a shell set up for production sends nothing there.
    with open_workspace(folder, Environment.model_construct()) as context:
        run_cycle(context)
        return top_of_list(context, 10)


def load_simulated_bank(url: str, table: str, customers: int) -> None:
    log.info("Simulated: a bank of %s customers", f"{customers:,}")
    try:
        load_rows(simulate_bank(customers, seed=0), url, table)
    except TableExistsError:
        log.info("Loaded: nothing, as %s exists already", table)
