"""What two shortcuts gain: a night with each of them, and without.

python -m benchmarks.shortcuts ../shared [ROWS]
"""

import subprocess
import sys
import tempfile
from collections import defaultdict
from datetime import date, timedelta
from pathlib import Path
from statistics import median

from benchmarks.timing import churn_on, timed
from tests.support.servers import postgres_server

ROUNDS = 7
WITHOUT = {
    "with both": "",
    "without stand-in modules": (
        "import contextlib, churn_pipeline.connections.imports as imports;"
        "imports.deferring = lambda *_: contextlib.nullcontext();"
    ),
    "with COPY as CSV": (
        "from churn_pipeline.process import tune_process; tune_process();"
        "from churn_pipeline.store import run_rows; append = run_rows.append_rows;"
        "run_rows.append_rows = lambda *given, **_: append(*given);"
    ),
}


def nights(peers, count, url, folder):
    days = (date.today() + timedelta(ahead) for ahead in range(1000))
    timed(sys.executable, peers, "table", url, "--rows", count, cwd=folder)
    source = ("--db", url, "--table", "customers", "--id", "CustomerId", "--label", "Exited")
    timed(*churn_on(date.today()), "init", *source, "--list-size", "10%", cwd=folder)
    timed(*churn_on(next(days)), "run", cwd=folder)
    found = defaultdict(list)
    for _ in range(ROUNDS):
        for name, patch in WITHOUT.items():
            subprocess.run(["psql", url, "-qc", "checkpoint"], check=True)
            *python, program = churn_on(next(days))
            found[name].append(timed(*python, patch + program, "run", cwd=folder)[0])
    for name, seconds in found.items():
        print(f"{name}: {median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")


if __name__ == "__main__":
    count = int(sys.argv[2]) if sys.argv[2:] else 1_000_000
    with postgres_server(durable=True) as server, tempfile.TemporaryDirectory() as folder:
        peers = Path(sys.argv[1]).resolve() / "peers" / "nightly.py"
        nights(peers, count, f"{server}/postgres", folder)
