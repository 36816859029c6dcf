"""A night on a log of orders in PostgreSQL, beside the peer; and then on a log thrice as long.

python -m benchmarks.event_nights ../shared [--customers N]
"""

import argparse
import subprocess
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

from benchmarks.timing import churn_on, timed
from tests.support.servers import postgres_server

OLDER = """insert into orders select order_id - n * 10000000000, customer_id,
    ordered_at - n * interval '735 days', amount, channel from orders, generate_series(1, 2) n"""


def compare(peers, customers, url, folder):
    def peer(job, *more):
        return timed(sys.executable, peers, job, url, "--customers", customers, *more, cwd=folder)

    def show(name, measured):
        print("{}: {:.1f} s, {:.2f} GB".format(name, *measured), flush=True)

    def night():
        peer("next_day")
        return timed(*churn_on(next(days)), "run", cwd=folder)

    days = (date.today() + timedelta(n) for n in range(-10, 10))  # its orders end ten days ago
    peer("orders")
    peer("in_database", "--fit")
    source = ("--db", url, "--events", "orders", "--id", "customer_id", "--time", "ordered_at")
    more = ("--amount", "amount", "--inactive-days", 90, "--list-size", "10%")
    first = churn_on(next(days))
    show("init", timed(*first, "init", *source, *more, cwd=folder))
    show("the first run", timed(*first, "run", cwd=folder))
    for _ in range(2):
        show("a night", night())
        show("in_database", peer("in_database"))
    subprocess.run(["psql", url, "-qc", OLDER, "-c", "vacuum analyze"], check=True)
    settings = Path(folder, "churn.toml")
    settings.write_text(
        settings.read_text().replace("[training]", "[training]\nmin_interval_days = 99")
    )
    show("thrice as long, read whole", night())
    show("thrice as long, a night", night())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--customers", type=int, default=200_000)
    options = parser.parse_args()
    with postgres_server(durable=True) as server, tempfile.TemporaryDirectory() as folder:
        peers = options.shared.resolve() / "peers" / "nightly_history.py"
        compare(peers, options.customers, f"{server}/postgres", folder)
