"""The default recipe against the peers, on the same folds in the same run.

python benchmarks/quality.py ../shared [TABLE ...]

The folder holds data/tables.toml and peers/quality.py. Other tables than those four are judged
against bagged CatBoost alone.
"""

import runpy
import sys
import time
import tomllib
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.model_selection import StratifiedKFold

from churn_pipeline.domain.recipes import BUILT_IN
from churn_pipeline.domain.schema import Kind
from churn_pipeline.modeling.task import Sample, Task
from churn_pipeline.modeling.training import train


def default(rows, left, unseen):
    text = list(rows.select_dtypes("category"))
    kinds = {name: Kind.CATEGORY if name in text else Kind.NUMBER for name in rows}
    seen, new = (pa.Table.from_pandas(r.astype(dict.fromkeys(text, str))) for r in (rows, unseen))
    task = Task(kinds=kinds, as_of=date.today(), recipe=BUILT_IN["default"], seed=0)
    return train(Sample.of(seen, left), task).predict(new, task.as_of)


def smaller(table, count=1500):
    rows, left = table
    kept = np.random.default_rng(0).permutation(len(rows))[:count]
    return rows.iloc[kept], left[kept]


def drivers(data):
    """Dates, 29 cities and heavy tails: each driver's third month, and whether they ever left."""
    rows = pd.read_csv(data / "ola_driver_monthly.csv").sort_values("MMM-YY", kind="stable")
    left = rows.groupby("Driver_ID").LastWorkingDate.count() > 0
    rows = (
        rows.groupby("Driver_ID").head(3).groupby("Driver_ID").last().astype({"City": "category"})
    )
    for name in ("MMM-YY", "Dateofjoining"):
        rows[name] = (pd.to_datetime(rows[name]) - pd.Timestamp(0)).dt.days
    return rows.drop(columns="LastWorkingDate"), left.to_numpy(int)


def shop(count=12_000):
    """Simulated: 300 branches of uneven size, and amounts with Pareto tails."""
    random = np.random.default_rng(0)
    branch, plan = random.zipf(1.3, count) % 300, random.integers(0, 40, count)
    spend, tickets = random.pareto(1.1, count) * 40, random.pareto(2, count).round()
    odds = random.normal(0, 0.7, 300)[branch] + random.normal(0, 0.4, 40)[plan] - 0.8
    odds += (tickets > 1) * (1 + (plan < 10)) - 0.3 * np.log1p(spend)
    rows = pd.DataFrame({"branch": branch, "plan": plan}).astype(str).astype("category")
    rows = rows.assign(spend=spend, tickets=tickets, noise=random.standard_cauchy(count))
    return rows, (random.random(count) < 1 / (1 + np.exp(-odds))).astype(int)


def main(shared, names):
    peers, data = runpy.run_path(shared / "peers/quality.py"), shared / "data"
    specs = tomllib.loads((data / "tables.toml").read_text())
    tables = {name: peers["load"](data, spec) for name, spec in specs.items()}
    tables |= {f"{name}_1500": smaller(tables[name]) for name in specs}
    tables |= {"drivers": drivers(data), "shop": shop()}
    results = []
    for name in names or tables:
        rows, left = tables[name]
        contenders = [*(peers["PEERS"] if name in specs else [peers["bagged_catboost"]]), default]
        for seen, unseen in StratifiedKFold(5, shuffle=True, random_state=0).split(rows, left):
            for fit in contenders:
                started = time.perf_counter()
                scores = fit(rows.iloc[seen], left[seen], rows.iloc[unseen])
                found = {"seconds": time.perf_counter() - started}
                found |= peers["measure"](left[unseen], scores)
                results.append({"table": name, "model": fit.__name__} | found)
        means = pd.DataFrame(results).groupby(["table", "model"], sort=False).mean()
        print(means.loc[[name]].round(4).to_string(), flush=True)
    of_four = means[means.index.isin([*specs], level="table")].groupby("model").mean()
    print("Means over the churn tables", of_four.round(4).to_string(), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
