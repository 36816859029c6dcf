"""A night without training on PostgreSQL: `churn run` against the peers, in turn.

python -m benchmarks.nightly ../shared [--rows N ...] [--rounds N] [--nights 30]

Each of our runs is dated a day after the last, so it has a previous list and snapshot to deal with.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import defaultdict
from datetime import date, timedelta
from pathlib import Path
from statistics import median

from benchmarks.timing import churn_on, timed
from tests.support.servers import postgres_server


def compare(peers, rows, options, url, folder):
    def peer(job, *more):
        return timed(sys.executable, peers, job, url, *more, cwd=folder)

    def churn(*arguments):
        return timed(Path(sys.executable).with_name("churn"), *arguments, cwd=folder)

    def settled(job):  # so that none pays for writing what the one before it left in memory
        subprocess.run(["psql", url, "-qc", "checkpoint"], check=True)
        return night() if job == "churn" else peer(job)

    def night():
        return timed(*churn_on(next(days)), "run", cwd=folder)

    days = (date.today() + timedelta(ahead) for ahead in range(1000))
    peer("table", "--rows", rows)
    peer("fit")
    source = ("--db", url, "--table", "customers", "--id", "CustomerId", "--label", "Exited")
    print(f"{rows:,} customers. init: {churn('init', *source, '--list-size', '10%')[0]:.1f} s")
    night()
    found = defaultdict(list)
    for turn in range(options.rounds):
        for job in ("churn", "tuned", "floor", *["stock"] * (turn < options.stock_rounds)):
            found[job].append(settled(job))
    ours = median(seconds for seconds, _ in found["churn"])
    for job, measured in found.items():
        seconds, memory = zip(*measured, strict=True)
        print(
            f"  {job}: {median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f}), "
            f"{max(memory):.2f} GB, {median(seconds) / ours:.2f} times ours",
            flush=True,
        )
    if later := [settled("churn")[0] for _ in range(options.nights - options.rounds - 1)]:
        print(f"  nights up to {options.nights}:", *(f"{s:.1f}" for s in later), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--stock-rounds", type=int, default=1)
    parser.add_argument("--nights", type=int, default=0)
    options = parser.parse_args()
    for rows in options.rows:
        with postgres_server(durable=True) as server, tempfile.TemporaryDirectory() as folder:
            peers = options.shared.resolve() / "peers" / "nightly.py"
            compare(peers, rows, options, f"{server}/postgres", folder)
