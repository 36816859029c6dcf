"""The whole policy, month by month, on simulated banks whose true chances are known.

python -m benchmarks.simulated_years [SEED ...]

Two quiet years are followed by a shift in the customers, and then by a new cause of churn.
Scheduled retraining is slowed to twice a year, which leaves drift and decay more to notice.
"""

import sys
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from churn_pipeline.simulation.history import Bank, Events, simulate_history
from churn_pipeline.workflows.cycle import run_cycle
from tests.support.workspace import Workspace

CUSTOMERS, START, FIRST_RUN, MONTHS = 6000, date(2022, 1, 1), 9, 47
EVENTS = Events(shift=FIRST_RUN + 25, new_cause=FIRST_RUN + 28)


def study(seed, folder):
    workspace = Workspace(folder, "sqlite:///bank.db")
    workspace.load(simulate_history(Bank(CUSTOMERS, START, seed, EVENTS), MONTHS).to_pandas())
    workspace.init_dated(quick=False)
    workspace.set("training", every_days=180)
    twin, shares, alerts = Bank(CUSTOMERS, START, seed, EVENTS), {}, {}
    with workspace.open() as opened:
        for month in range(MONTHS):
            if month >= FIRST_RUN:
                run_cycle(opened, as_of=twin.day)
                truth = pd.Series(twin.chances(3, 20), twin.ids)
                listed = truth[workspace.at_risk().customer_id]
                shares[month] = listed.sum() / truth.nlargest(len(listed)).sum()
                for alert in workspace.alerts().itertuples():
                    alerts.setdefault(alert.alert_number, (alert.kind, month))
            twin.advance()
    before = [share for month, share in shares.items() if month <= EVENTS.new_cause - 3]
    after = [f"{shares[month]:.2f}" for month in range(EVENTS.new_cause, MONTHS)]
    print(f"seed {seed}: alerts, with their months: {[*alerts.values()]}; {EVENTS}")
    print(
        f"  share of the true chances' recall: mean {np.mean(before):.3f}, least {min(before):.3f}"
    )
    print(f"  from the new cause on: {' '.join(after)}", flush=True)


if __name__ == "__main__":
    for seed in sys.argv[1:] or (1, 2, 3):
        with tempfile.TemporaryDirectory() as folder:
            study(int(seed), Path(folder))
