"""How many of three years' ordinary nights are blocked, or said to stand still.

python -m benchmarks.false_alarms [CUSTOMERS ...]     # the limits alone, for several businesses
python -m benchmarks.false_alarms --runs CUSTOMERS    # one of them, through the pipeline
"""

import argparse
import json
import tempfile
from itertools import pairwise, product
from pathlib import Path

import numpy as np

from churn_pipeline.domain.errors import BlockedError
from churn_pipeline.domain.rhythm import STATED_LIMITS, Move, Movement, most_moves
from churn_pipeline.pipeline.housekeeping import remove_what_has_aged
from tests.support.steps import take
from tests.support.workspace import Workspace
from tests.support.years import Business

NIGHTS = 1096


def blocked_by_the_limits(business, nights=NIGHTS):
    past, blocked, still = [], [], 0
    for (_, before), (day, after) in pairwise(business.nights(nights)):
        was, now = np.full((2, after.CustomerId.max() + before.CustomerId.max() + 2), -1)
        was[before.CustomerId], now[after.CustomerId] = before.Exited, after.Exited
        changes = {
            Move.LEFT: (0, 1),
            Move.RETURNED: (1, 0),
            Move.VANISHED: (0, -1),
            Move.ARRIVED: (-1, 0),
        }
        counts = {move: int(((was == a) & (now == b)).sum()) for move, (a, b) in changes.items()}
        sizes = {"current": int((was == 0).sum()), "leavers": int((was == 1).sum())}
        tonight = Movement(on=day, days=still + 1, counts=counts, **sizes)
        still = 0 if any(counts.values()) else still + 1
        if any(counts[move] > most_moves(move, tonight, past) for move in STATED_LIMITS):
            blocked.append(day)
        past.append(tonight)
    return blocked


def through_the_pipeline(business):
    with tempfile.TemporaryDirectory() as folder:
        workspace, blocked = Workspace(Path(folder), "sqlite:///bank.db"), 0
        for number, (day, rows) in enumerate(business.nights(NIGHTS)):
            workspace.today = day
            workspace.load(rows.assign(Fee=10 + rows.CustomerId * 7919 % 90))
            if not number:
                workspace.init()
                suite = workspace.folder / "expectations/customers.json"  # whose checks are slow
                suite.write_text(json.dumps(json.loads(suite.read_text()) | {"expectations": []}))
            with workspace.open() as opened:
                try:
                    take(opened, "extract", "validate", origin="cli")
                except BlockedError as error:
                    blocked += 1
                    print(error)
                workspace.sql("update churn_runs set status = 'blocked' where status = 'running'")
                if number % 10 == 0:
                    remove_what_has_aged(opened.archive, opened.folder, opened.reports, day)
        print(f"{business}: {blocked} of {NIGHTS} blocked")
        print(workspace.alerts().query("not subject.str.contains('unchecked')").message.tolist())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("customers", type=int, nargs="*", default=[2000, 200_000])
    parser.add_argument("--runs", action="store_true")
    options = parser.parse_args()
    for size in options.customers:
        if options.runs:
            through_the_pipeline(Business(size, batched=0.5))
            continue
        seeds = range(5 if size < 50_000 else 1)
        businesses = [Business(size, share, seed) for share, seed in product((0, 0.5, 1), seeds)]
        days = [day for business in businesses for day in blocked_by_the_limits(business)]
        print(f"{size:,} customers: {len(days)} blocked in {len(businesses)} businesses", *days)
