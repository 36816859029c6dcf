"""Each command, and a night on other kinds of table, at a usual size and at ten times that.

python -m benchmarks.commands ../shared/data [commands] [shapes] [history]

Models have the default's network, briefly taught: these figures are of the work around training.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import churn_on, timed
from tests.support.servers import postgres_server
from tests.support.workspace import Workspace, bank, day, history, month

LABELLED = 5000
NEXT_NIGHT = ["run"]


def ready(workspace, *run):
    workspace.set("recipes", quick={"epochs": 1})
    workspace.set("training", recipe="quick", every_days=1000)
    workspace.churn("run", *run)


def commands(workspace, times, _):
    rows = bank(50_000 * times)
    rows.assign(Exited=rows.Exited.where(rows.index < LABELLED * times)).to_csv(
        workspace.folder / "bank.csv", index=False
    )
    where = ("--db", "sqlite:///bank.db", "--table", "customers")
    workspace.url = where[1]
    yield "load", ("load", "bank.csv", *where)
    yield "init", ("init", *where, "--id", "CustomerId", "--label", "Exited", "--control", "10%")
    yield "profile", ("profile", "bank.csv", "--label", "Exited")
    yield "compare", ("compare", "bank.csv", "--label", "Exited", "--recipe", "logistic,lightgbm")
    ready(workspace)
    yield "run, SQLite", NEXT_NIGHT
    customer = workspace.at_risk().customer_id[0]
    for command in (["status"], ["explain", customer], ["report"], ["export", "list.csv"]):
        yield command[0], command
    yield "export, Excel", ("export", "list.xlsx")
    yield "forget", ("forget", customer, "--yes")


def shapes(workspace, times, data):
    count, random = 50_000 * times, np.random.default_rng(0)
    real = pd.read_csv(next(data.glob("cell2cell*")))
    wide = real.sample(count, replace=True, random_state=0).reset_index(drop=True)
    wide = wide.assign(CustomerID=random.permutation(count), Churn=wide.Churn[:LABELLED])
    text = bank(count).pipe(lambda rows: rows.assign(Exited=rows.Exited[:LABELLED]))
    text["CustomerId"] = [random.bytes(16).hex() for _ in range(count)]
    for name, rows, keys in (
        ("58 columns", wide, {"id": "CustomerID", "label": "Churn"}),
        ("text ids", text, {}),
    ):
        workspace.load(rows)
        workspace.init("--force", "--yes", "--prefix", f"{name[-3:]}_", **keys)
        ready(workspace)
        yield f"run, {name}", NEXT_NIGHT


def dated(workspace, times, _):
    workspace.load(history(3000 * times, 12))
    workspace.init_dated()
    ready(workspace, "--as-of", month(10))
    yield "run, dated history", ("run", "--as-of", month(11))
    yield "backtest of two months", ("backtest", "--from", month(7))


if __name__ == "__main__":
    studies = {"commands": commands, "shapes": shapes, "history": dated}
    for name in sys.argv[2:] or studies:
        for times in (1, 10):
            with postgres_server(durable=True) as server, tempfile.TemporaryDirectory() as folder:
                workspace = Workspace(Path(folder), f"{server}/postgres")
                for label, command in studies[name](workspace, times, Path(sys.argv[1])):
                    seconds, _ = timed(*churn_on(day(command is NEXT_NIGHT)), *command, cwd=folder)
                    print(f"{label}, x{times}: {seconds:.1f} s", flush=True)
