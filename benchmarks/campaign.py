"""Two years of the real pipeline on the simulated bank, with and without a campaign.

python -m benchmarks.campaign [SEED ...]

The top 35% are contacted, which keeps each for three months. The figure is the
share of would-be leavers in the champion's top fifth, from the true chances, over the second year.
"""

import sys
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from churn_pipeline.simulation.history import Bank, Events
from churn_pipeline.workflows.cycle import run_cycle
from tests.support.workspace import Workspace

CUSTOMERS, BEFORE, MONTHS, SAVED = 15_000, 6, 24, 1.0
RULES = ("--control", "10%", "--list-size", "35%")
WORLDS = ("no campaign", "contacts ignored", "contacts allowed for")


def world(name, seed, folder):
    bank, workspace = (
        Bank(CUSTOMERS, date(2022, 1, 1), seed, Events()),
        Workspace(folder, "sqlite:///b.db"),
    )
    last_contact, recalls, leavers = pd.Series(dtype=float), [], []
    for month in range(BEFORE + MONTHS):
        workspace.append(bank.rows(), "customers")
        if month == BEFORE:
            workspace.init_dated("--left-table", "leavers", *RULES, quick=False)
            workspace.set("training", every_days=270, min_interval_days=110)
        if month >= BEFORE:
            with workspace.open() as opened:
                run_cycle(opened, as_of=bank.day)
            truth, scores = pd.Series(bank.chances(3, 10), bank.ids), workspace.scores()
            top = scores.nlargest(len(scores) // 5, "probability").customer_id
            recalls.append(truth[top].sum() / truth.sum())
            listed = workspace.at_risk().customer_id
            if name != WORLDS[0]:
                last_contact = pd.Series(month, listed).combine_first(last_contact)
            if name == WORLDS[2]:
                contacts = {"customer_id": listed, "contacted_on": [bank.day] * len(listed)}
                workspace.append(pa.table(contacts), "churn_contacts")
        is_kept = (month - last_contact.reindex(bank.ids) < 3).to_numpy()
        leavers.append(bank.advance(SAVED * is_kept))
        workspace.append(leavers[-1], "leavers")
    print(f"{name}, by month:", *(f"{recall:.2f}" for recall in recalls))
    return np.mean(recalls[12:])


if __name__ == "__main__":
    for seed in sys.argv[1:] or (1,):
        for name in WORLDS:
            with tempfile.TemporaryDirectory() as folder:
                print(
                    f"seed {seed}, {name}: {world(name, int(seed), Path(folder)):.3f}", flush=True
                )
