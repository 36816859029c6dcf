"""How often a listed customer's first reason is their largest Shapley value.

python -m benchmarks.reasons ../shared/data [bank] [cell2cell]

The reference is independent of the product's own sampler: random orders, and for each a random
current customer to start from, on the served model's log-odds. A column of noise is added.
"""

import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import logit

from churn_pipeline.domain.reason_codes import ENDINGS, code_of
from tests.support.workspace import Workspace, day

CUSTOMERS, ORDERS = 200, 1000


def shapley(model, row, background, random):
    places = model.encoder.places
    orders = random.random((ORDERS, len(places))).argsort(axis=1)
    mixed = background[random.permutation(len(background))[:ORDERS]]
    values, before = np.zeros(len(places)), logit(model.probabilities(mixed))
    for turn in orders.T:
        for feature, own in enumerate(places):
            mixed[np.ix_(turn == feature, own)] = row[own]
        after = logit(model.probabilities(mixed))
        values += np.bincount(turn, after - before, len(places))
        before = after
    return values / ORDERS


def study(data, name, folder):
    table = tomllib.loads((data / "tables.toml").read_text())[name]
    rows, random = pd.read_csv(data / table["file"]), np.random.default_rng(0)
    workspace = Workspace(folder, "sqlite:///t.db")
    workspace.load(rows.assign(Noise=random.normal(size=len(rows))))
    workspace.init(id=table["id"], label=table["label"], quick=False)
    workspace.churn("run")
    with workspace.open() as opened:
        version, protected = opened.models().open("v1"), opened.settings.columns.protected
        current = pa.concat_tables(opened.archive.latest().current_parts())
    matrix, ids = version.model.encoder.encode(current, day(0)), pd.Index(current[table["id"]])
    listed = workspace.at_risk()
    listed["first"] = listed.reason_code_1.str.replace(f"({'|'.join(ENDINGS)})$", "", regex=True)
    agreed = 0
    for customer in listed.sample(CUSTOMERS, random_state=0).itertuples():
        values = shapley(version.model, matrix[ids.get_loc(customer.customer_id)], matrix, random)
        permitted = pd.Series(values, version.features).drop(list(protected))
        agreed += code_of(permitted.idxmax()) == customer.first
    noise = (listed["first"] == "NOISE").mean()
    print(f"{name}: {agreed / CUSTOMERS:.1%} agree; noise is first for {noise:.2%}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[2:] or ("bank", "cell2cell"):
        with tempfile.TemporaryDirectory() as folder:
            study(Path(sys.argv[1]), name, Path(folder))
