"""Feeds that are broken block, and businesses that are merely closed or busy do not."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from dateutil.easter import easter

from churn_pipeline.history.log.faults import FeedCheck
from churn_pipeline.history.log.feeds import Day, Feed
from tests.support.shop import TODAY, init_shop, later, night, orders, since

pytestmark = pytest.mark.slow

FAULTS = {
    "stalled": (lambda rows: rows[~since(rows, later(0))], "has stalled"),
    "partial": (lambda rows: rows[~since(rows, later(0)) | (rows.index % 5 == 0)], "partly loaded"),
    "twice": (lambda rows: pd.concat([rows, rows[since(rows, later(1))]]), "loaded twice"),
    "all twice": (lambda rows: pd.concat([rows, rows]), "loaded twice"),
    "emptied": (lambda rows: rows[since(rows, later(-40))], "are gone"),
    "cents": (
        lambda rows: rows.assign(total=rows.total.mask(since(rows, later(-1)), rows.total * 100)),
        "orders.total: must keep its scale",
    ),
    "other ids": (lambda rows: rows.assign(customer_id=rows.customer_id + 10**6), "ids changed"),
    "no column": (lambda rows: rows.drop(columns="channel"), "orders.channel: is gone"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_feed_blocks_and_its_repair_passes(shop, fault):
    listed, (edit, cause) = shop.at_risk(), FAULTS[fault]
    assert cause in night(shop, 2, edit, expect=1)
    assert shop.at_risk().equals(listed)
    night(shop, 3)
    assert shop.alerts().kind.tolist() == ["blocked"]


def test_a_doubled_log_blocks_after_an_edit_and_with_no_night_to_compare_with(shop):
    settings = shop.folder / "churn.toml"
    settings.write_text(settings.read_text().replace(', "shop"]', "]"))
    assert "loaded twice" in night(shop, 1, FAULTS["all twice"][0], expect=1)
    shop.churn("retract", "--from", TODAY, "--yes")
    assert "loaded twice" in shop.churn("run", expect=1)


def test_ids_of_text_that_change_in_settled_months_are_noticed(empty):
    def spelt(rows):
        return rows.assign(customer_id="C" + rows.customer_id.astype(str))

    init_shop(empty, rows=spelt(orders()))
    empty.churn("run")
    silent = spelt(orders()).groupby("customer_id").ordered_at.max()
    gone = silent[silent.between("2025-01-10", "2025-01-25")].index[0]
    night(empty, 1, lambda rows: spelt(rows).replace({gone: "D" + gone[1:]}))
    assert {*empty.scores().customer_id} & {gone, "D" + gone[1:]} == {"D" + gone[1:]}


def test_a_retired_table_is_accepted_once_and_a_silent_signal_only_warns(empty):
    rows = orders()
    is_new = since(rows, later(-200))
    empty.load(rows[~is_new], "old_orders")
    empty.load(rows[~since(rows, later(-5))], "clicks")
    init_shop(empty, "--events", "old_orders", "--signals", "clicks", rows=rows[is_new])
    assert "has been retired" in empty.churn("run", expect=1)
    empty.churn("accept", "--yes")
    night(empty, 30, lambda rows: rows[since(rows, later(-200))])
    assert empty.alerts().query("kind == 'data_warning'").message.str.contains("clicks").all()


def test_a_stall_never_becomes_normal_but_a_closure_can_be_accepted(shop):
    stalled = FAULTS["stalled"][0]
    for days in (2, 30):
        assert "has stalled" in night(shop, days, stalled, expect=1)
    assert "the log counts as right" in shop.churn("accept", "--yes")
    night(shop, 31, stalled)
    assert {*shop.scores().model_version} == {"v1"}
    assert "--as-of 2025-03-04" in night(shop, 50, stalled, expect=1)


def test_amounts_in_a_new_unit_are_accepted_only_for_the_whole_log(shop):
    night(shop, 2, FAULTS["cents"][0], expect=1)
    assert "give them one unit" in shop.churn("accept", "--yes", expect=2)
    night(shop, 2, lambda rows: rows.assign(total=rows.total * 100), expect=1)
    shop.churn("accept", "--yes")
    shop.churn("run")
    assert {*shop.scores().model_version} == {"v2"}
    assert "relies on orders.total" in shop.churn("promote", "v1", expect=1)


def test_a_feed_that_is_always_late_is_cut_off_after_its_last_whole_day(shop, tmp_path):
    rows = orders(later(1))
    rows = rows[~since(rows, TODAY) | (rows.index % 20 == 0)]
    expected, shop.today = shop.scores(), later(3)
    assert "3 days behind" in init_shop(shop, "--force", "--yes", rows=rows)
    assert "by the log up to 2025-03-03" in shop.churn("run")
    assert shop.scores().probability.equals(expected.probability)
    assert "has stalled" in shop.churn("run", on=later(7), expect=1)


def test_a_log_that_ended_long_ago_says_which_date_to_use(empty):
    empty.today = later(300)
    assert "--as-of 2025-03-04" in init_shop(empty, rows=orders())
    assert "--as-of 2025-03-04" in empty.churn("run", expect=1)


def ordinary_days(customers, seed):
    """Closed on Sundays, for Christmas and at Easter; growing, with a sale and a December peak."""
    random, days = np.random.default_rng(seed), {}
    for day in (date(2022, 1, 3) + timedelta(n) for n in range(4 * 365)):
        is_holiday = (day.month, day.day) in {(12, 24), (12, 25), (12, 26), (1, 1)}
        if day.weekday() == 6 or is_holiday or (day - easter(day.year)).days in {-2, 1}:
            continue
        level = customers * 1.0005 ** len(days) * (1.4 if day.weekday() == 5 else 1)
        level *= 5 if day == date(2024, 11, 29) else 1.8 if day.month == 12 else 1
        # With dates for times and no amounts, a busy day has many rows that look alike.
        visits = random.poisson(level * random.lognormal(0, 0.08) / (3 * customers), 3 * customers)
        people = int((visits > 0).sum())
        days[day] = Day(int(visits.sum()), people, int((visits == 1).sum()), people)
    return days


@pytest.mark.parametrize("customers", [10, 3000])
def test_closures_that_recur_and_real_peaks_block_no_night(customers):
    days, blocked = ordinary_days(customers, 0), []
    busy = [date(2024, 11, 27) + timedelta(n) for n in range(50)]
    for end in (*busy, *(easter(2025) + timedelta(n) for n in range(-2, 4))):
        now, then = (
            Feed.model_construct(days={d: n for d, n in days.items() if d < until})
            for until in (end, end - timedelta(1))
        )
        check = FeedCheck(
            name="visits",
            feed=now,
            end=end,
            earlier=then,
            earlier_end=end - timedelta(1),
            accepted_until=None,
        )
        blocked += [
            (end, str(found)) for found in check.of_events(None, is_signal=False, is_alone=True)
        ]
    assert blocked == []
