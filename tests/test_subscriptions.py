"""Subscriptions, with renewals, grace and win-backs."""

from datetime import date, timedelta
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from churn_pipeline.domain.event_features import SUBSCRIPTIONS
from churn_pipeline.domain.horizon import Horizon
from tests.support.workspace import START

pytestmark = pytest.mark.slow

TODAY = date(2025, 6, 1)
COLUMNS = ["customer", "began", "ended", "plan"]


@cache
def _terms():
    random, rows = np.random.default_rng(0), []
    for customer in range(100, 1600):
        day = START + timedelta(int(random.integers(-100, 560)))
        plan, days, stays = [("monthly", 30, 0.85), ("quarterly", 91, 0.85)][customer % 2]
        while day < date(2025, 9, 1):
            rows.append((customer, day, day + timedelta(days - 1), plan))
            pause = (
                0 if random.random() < stays else random.choice([10, 80, 999], p=[0.2, 0.1, 0.7])
            )
            day += timedelta(days + int(pause))
    return pd.DataFrame(rows, columns=COLUMNS)


def terms(today=TODAY):
    return _terms()[_terms().began <= today]


def init(workspace, rows, *more):
    workspace.today = TODAY
    workspace.load(rows)
    given = ("--started-on", "began", "--left-on", "ended", "--fixed", "plan", *more)
    return workspace.init(*given, id="customer", label=None)


def _subscribed(workspace):
    init(workspace, terms())
    workspace.churn("run")


@pytest.fixture
def subscribed(copy_of):
    workspace = copy_of(_subscribed)
    workspace.today = TODAY
    return workspace


def test_who_is_current_and_who_has_churned_at_each_edge(empty):
    on, end = date(2025, 1, 1), date(2025, 4, 1)
    cases = {  # the days of each row's start and end from `on`; then current, and churned
        1: ([(-99, None)], True, False),
        2: ([(-99, -30)], True, True),  # on the last day of grace
        3: ([(-99, -31)], False, False),
        4: ([(-99, -30), (1, None)], True, False),  # after a gap of exactly the grace
        5: ([(-99, -30), (2, None)], True, True),  # won back, but too late
        6: ([(-99, 89)], True, True),  # the gap begins on the horizon's last day
        7: ([(-99, 90)], True, False),
        8: ([(-99, 10), (-50, 200), (20, 30)], True, False),  # rows overlap
        9: ([(-300, -200), (0, 95)], True, False),
        10: ([(1, 5)], False, False),
    }
    rows = [
        (customer, on + timedelta(first), last and on + timedelta(last), "monthly")
        for customer, (spans, _, _) in cases.items()
        for first, last in spans
    ]
    init(empty, pd.concat([terms(), pd.DataFrame(rows, columns=COLUMNS)]))
    with empty.open() as opened, opened.some_snapshot() as snapshot:
        history, ids = opened.archive.history(snapshot), pa.chunked_array([[*cases]])
        current = history.customers(on)["customer"].to_pylist()
        left, known = history.outcomes(on, Horizon("90d"), ids)
        assert history.horizon.after(on) == end
        assert [(n in current, gone) for n, gone in zip(cases, left, strict=True)] == [
            case[1:] for case in cases.values()
        ]
        assert known.all()
        assert history.matured()[-1] == date(2025, 2, 1)  # March's grace is not over
        (line,) = history.timelines(SUBSCRIPTIONS, ids[:7], on)
        assert line.rows["since_end"].to_pylist() == [None, 30, 31, 30, 30, None, None]


def test_those_in_their_grace_top_the_list(subscribed):
    listed, covered = subscribed.at_risk(), terms().groupby("customer").ended.max()
    assert {*subscribed.scores().customer_id} == {*covered.index[covered >= TODAY - timedelta(30)]}
    assert (covered[listed.customer_id[:20]] < TODAY).all()
    assert listed.reason_1[:20].str.match(r"Subscription ended \d+ days? ago").all()
    assert "ended" not in subscribed.card("v1")["definition"]["features"]


def test_a_run_before_the_days_billing_scores_those_who_renew_as_one_after_it(subscribed):
    rows, after = terms(), subscribed.scores()
    renews = (rows.began == TODAY) & (rows.ended.shift() == TODAY - timedelta(1))
    assert renews.sum() > 5
    subscribed.load(rows[~renews])
    subscribed.churn("run")
    assert subscribed.scores().probability.equals(after.probability)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda rows: rows[rows.began <= TODAY], "has stalled"),
        (lambda rows: rows[(rows.began <= TODAY) | ~rows.customer.duplicated()], "with no renewal"),
        (lambda rows: rows.assign(ended=rows.ended.where(rows.began > TODAY)), "are gone"),
    ],
    ids=["stalled", "no renewals", "no ends"],
)
def test_a_broken_feed_of_subscriptions_blocks(subscribed, edit, cause):
    subscribed.today = TODAY + timedelta(7)
    subscribed.load(edit(terms(subscribed.today)))
    assert cause in subscribed.churn("run", expect=1)
    subscribed.load(terms(subscribed.today))
    subscribed.churn("run")
