"""A simulated shop, and a workspace on its orders."""

from datetime import date, timedelta
from functools import cache

import pandas as pd

from churn_pipeline.simulation.shop import Shop, simulate_shop
from tests.support.workspace import QUICK_RECIPE

OPENED = date(2024, 1, 1)
TODAY = date(2025, 3, 4)  # a Tuesday
ORDERS = ("--events", "orders", "--id", "customer_id", "--time", "ordered_at", "--amount", "total")


@cache
def _shop(customers, usual_gap):
    tables = simulate_shop(Shop(customers, OPENED, 760, usual_gap=usual_gap))
    return {name: rows.to_pandas() for name, rows in tables.items()}


def orders(before=TODAY, customers=1200, usual_gap=15):
    rows = _shop(customers, usual_gap)["orders"]
    return rows[rows.ordered_at < pd.Timestamp(before)].copy()


def tickets(before=TODAY):
    rows = _shop(1200, 15)["tickets"]
    return rows[rows.opened_at < pd.Timestamp(before)].copy()


def later(days):
    return TODAY + timedelta(days)


def since(rows, day):
    return rows.ordered_at >= pd.Timestamp(day)


def init_shop(workspace, *more, rows=None, days=("--inactive-days", 60), expect=0):
    workspace.today = workspace.today or TODAY
    workspace.load(orders(workspace.today) if rows is None else rows, "orders")
    said = workspace.churn("init", "--db", workspace.url, *ORDERS, *days, *more, expect=expect)
    if not expect:
        workspace.set("recipes", quick=QUICK_RECIPE | {"epochs": 3})
        workspace.set("training", recipe="quick", every_days=1000, drift_threshold=9)
    return said


def night(workspace, days, edit=lambda rows: rows, *options, expect=0):
    workspace.today = later(days)
    workspace.load(edit(orders(workspace.today)), "orders")
    return workspace.churn("run", *options, expect=expect)
