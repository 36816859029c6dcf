"""The default recipe against the peers, on the same rows in the same run.

python -m benchmarks.quality ../shared [--folds] [TABLE ...]

The folder holds data/tables.toml and peers/quality.py. Each of five seeds draws its own rows to
learn from, and the default is judged against bagged CatBoost on the others. With --folds, the four
public tables are cut into the peers' own five folds, and every peer takes part.
"""

import argparse
import runpy
import time
import tomllib
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.model_selection import StratifiedKFold

from benchmarks.hard_tables import shop, utility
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


def by_seed(make, count=None):
    """Five draws of `count` rows, or of four fifths, each with the rest to be judged on."""
    for seed in range(5):
        rows, left = make(seed)
        order = np.random.default_rng(seed).permutation(len(left))
        yield rows, left, *np.split(order, [count or len(left) * 4 // 5])


def by_fold(rows, left):
    for split in StratifiedKFold(5, shuffle=True, random_state=0).split(rows, left):
        yield rows, left, *split


def main(shared, names, folds):
    peers, data = runpy.run_path(shared / "peers/quality.py"), shared / "data"
    specs = tomllib.loads((data / "tables.toml").read_text())
    public = {name: peers["load"](data, spec) for name, spec in specs.items()}
    draws = {
        "utility": by_seed(lambda seed: utility(60_000, seed), 12_000),
        "shop": by_seed(lambda seed: shop(60_000, seed), 9600),
        "drivers": by_seed(lambda _: drivers(data)),
    }
    for suffix, count in (("_1500", 1200), ("", None)):  # four fifths of 1,500 rows, and of all
        draws |= {n + suffix: by_seed(lambda _, t=t: t, count) for n, t in public.items()}
    if folds:
        draws = {name: by_fold(*table) for name, table in public.items()}
    results = []
    for name in names or draws:
        for rows, left, seen, unseen in draws[name]:
            for fit in [*(peers["PEERS"] if folds else [peers["bagged_catboost"]]), default]:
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--folds", action="store_true")
    options = parser.parse_intermixed_args()
    main(options.shared, options.tables, options.folds)
