"""Lists from event logs, through `churn init` and `churn run --as-of`, beside an analyst's.

python -m benchmarks.events ../shared [LOG ...]

The folder holds data/events.toml and peers/events.py. Each date gets a workspace of its own.
"""

import argparse
import runpy
import sqlite3
import sys
import tempfile
import tomllib
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.timing import timed

CHURN = Path(sys.executable).with_name("churn")


def init_options(spec):
    tables = {Path(table["file"]).stem: table for table in spec["events"]}
    options = ["--id", spec["events"][0]["id"], "--inactive-days", spec["days"]]
    for name, table in tables.items():
        options += ["--events" if table.get("activity", True) else "--signals", name]
        options += [
            "--time",
            table["time"],
            *(["--amount", table["amount"]] if "amount" in table else []),
        ]
    return options


def ours(database, spec, day, folder):
    folder.mkdir()
    prefix = f"on_{day:%Y%m%d}_"
    source = ("--db", f"sqlite:///{database}", "--prefix", prefix, *init_options(spec))
    timed(CHURN, "init", *source, cwd=folder)
    seconds, memory = timed(CHURN, "run", "--as-of", day, cwd=folder)
    query = f"select customer_id, probability from {prefix}scores"
    return pd.read_sql(query, sqlite3.connect(database), "customer_id").probability, seconds, memory


def compare(name, spec, data, peers, folder):
    database, log = folder / "log.db", peers["open_log"](data, spec)
    for table in spec["events"]:
        target = ("--db", f"sqlite:///{database}", "--table", Path(table["file"]).stem)
        timed(CHURN, "load", data / table["file"], *target, cwd=folder)
    for day in spec["dates"]:
        churned = peers["customers"](log, spec, day)
        scores, seconds, memory = ours(database, spec, day, folder / str(day))
        assert {*scores.index} == {*churned.index}
        row = {
            "log": name,
            "day": day,
            "ours": roc_auc_score(churned, scores[churned.index]),
            "analyst": roc_auc_score(churned, peers["analyst"](log, spec, day, churned.index)),
            "predicted to actual": scores.mean() / churned.mean(),
            "first run, s": seconds,
            "GB": memory,
        }
        print(*(f"{v:.4f}" if isinstance(v, float) else v for v in row.values()), flush=True)
        yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("logs", nargs="*")
    options = parser.parse_args()
    data, peers = (
        options.shared.resolve() / "data",
        runpy.run_path(options.shared / "peers/events.py"),
    )
    specs, rows = tomllib.loads((data / "events.toml").read_text()), []
    for name in options.logs or specs:
        with tempfile.TemporaryDirectory() as folder:
            rows += compare(name, specs[name], data, peers, Path(folder))
    means = pd.DataFrame(rows).drop(columns="day").groupby("log", sort=False).mean()
    print(pd.concat([means, means.mean().to_frame("mean").T]).round(4).to_string())
