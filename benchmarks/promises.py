"""Measures, through the real pipeline on SQLite, the promises that no single run can show.

python benchmarks/promises.py ../shared/data/bank_churn.csv [folds] [shuffles] [year]
"""

import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.metrics import precision_recall_curve, roc_auc_score
from sklearn.model_selection import StratifiedKFold

from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.features.labelled_rows import in_holdout
from churn_pipeline.workflows.cycle import run_cycle
from churn_pipeline.workflows.initialise import initialise
from churn_pipeline.workflows.survey import InitOptions
from churn_pipeline.workflows.wiring import Environment, open_workspace

ID, LABEL = "CustomerId", "Exited"


@contextmanager
def workspace(rows):
    with tempfile.TemporaryDirectory() as name, closing(sqlite3.connect(f"{name}/b.db")) as db:
        rows.to_sql("customers", db, index=False)
        options = InitOptions(url="sqlite:///b.db", table="customers", id=ID, label=LABEL)
        initialise(Path(name), options)
        with open_workspace(Path(name), Environment.model_construct()) as opened:
            yield opened, db


def folds(bank):
    """Hide each fold's labels, so that its customers are scored without being trained on."""
    figures, stayers = [], []
    for _, hidden in StratifiedKFold(5, shuffle=True, random_state=0).split(bank, bank[LABEL]):
        is_hidden = bank.index.isin(hidden)
        with workspace(bank.assign(**{LABEL: bank[LABEL].mask(is_hidden)})) as (opened, db):
            run_cycle(opened)
            scores = pd.read_sql("select * from churn_scores", db, index_col="customer_id")
            listed = pd.read_sql("select customer_id from churn_at_risk", db).customer_id
        left, risk = bank[LABEL][is_hidden], scores.probability[bank[ID][is_hidden]]
        precision, recall, _ = precision_recall_curve(left, risk)
        figures.append((roc_auc_score(left, risk), precision[recall >= 0.75].max()))
        trained_on = ~is_hidden & ~in_holdout(pa.chunked_array([bank[ID]]))
        seen = pd.DataFrame({"trained_on": trained_on, "listed": bank[ID].isin(listed)})
        stayers.append(seen[bank[LABEL] == 0])
    auc, precision = np.mean(figures, axis=0)
    rates = pd.concat(stayers).groupby("trained_on").listed.mean()
    print(f"five folds: ROC AUC {auc:.4f}, precision at recall 0.75 {precision:.3f}")
    print(f"stayers listed: {rates[True]:.1%} of those trained on, {rates[False]:.1%} of unseen")


def shuffles(bank):
    refused = 0
    for seed in range(20):
        labels = np.random.default_rng(seed).permutation(bank[LABEL])
        with workspace(bank.assign(**{LABEL: labels})) as (opened, _):
            with suppress(ChurnError):
                run_cycle(opened)
            refused += opened.store.registry.get("v1").status == "refused"
    print(f"shuffled labels: {refused} of 20 challengers refused")


def year(bank):
    """Each night, 0.1% of the customers take on the values of another."""
    random, rows = np.random.default_rng(0), bank.copy()
    values = bank.columns.drop(ID)
    with workspace(rows) as (opened, db):
        for night in range(365):
            changed, donors = random.choice(len(rows), (2, len(rows) // 1000), replace=False)
            rows.loc[changed, values] = bank.loc[donors, values].set_axis(changed)
            rows.to_sql("customers", db, index=False, if_exists="replace")
            today = date.today() + timedelta(night + 1)
            run_cycle(replace(opened, today=lambda today=today: today))
        triggers = Counter(model.trigger for model in opened.store.registry.all())
        alerts = pd.read_sql("select kind from churn_alerts", db).kind.tolist()
    print(f"365 nights: trainings {dict(triggers)}, alerts {dict(Counter(alerts))}")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (folds, shuffles, year)}
    for name in sys.argv[2:] or studies:
        studies[name](pd.read_csv(sys.argv[1]))
