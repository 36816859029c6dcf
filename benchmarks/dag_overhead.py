"""How much the scoring DAG adds to `churn run`, on PostgreSQL, on a night with no training.

python -m benchmarks.dag_overhead [CUSTOMERS ...]
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.support.airflow import local_airflow, wait_for
from tests.support.servers import postgres_server
from tests.support.workspace import CHURN, Workspace, bank

ROUNDS = 1
LABELLED = 5000


def compare(customers):
    with postgres_server() as server, tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder), f"{server}/postgres")
        rows = bank(customers)
        workspace.load(rows.assign(Exited=rows.Exited.where(rows.index < LABELLED)))
        workspace.init()
        workspace.set("recipes", quick={"epochs": 1})  # the default's network, briefly taught
        workspace.process(CHURN, "run", check=True)
        command, dag = [], []
        for _ in range(ROUNDS):
            started = time.perf_counter()
            workspace.process(CHURN, "run", check=True)
            command.append(time.perf_counter() - started)
        with local_airflow(workspace.folder) as (_, api):
            api.pause("churn_scoring", False)
            api.ended(wait_for(lambda: api.runs("churn_scoring"), "a first run")[0])
            for _ in range(ROUNDS):
                run = api.ended(api.trigger("churn_scoring"))
                assert run["state"] == "success"
                dag.append(run["duration"])
    alone, scheduled = median(command), median(dag)
    print(
        f"{customers:,} customers: churn run {alone:.1f} s, DAG {scheduled:.1f} s "
        f"(+{scheduled - alone:.1f} s, {scheduled / alone:.1f}x)",
        flush=True,
    )


if __name__ == "__main__":
    for size in sys.argv[1:] or (10_000, 1_000_000):
        compare(int(size))
