"""One simulated bank, shown as each kind of source would show it under each rule of leaving."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import pandas as pd

from tests.support.workspace import history, month

INACTIVE_DAYS = 30
RULES = {
    "flag": ("--label", "Exited"),
    "date": ("--left-on", "LeftOn"),
    "table": ("--left-on", "LeftOn", "--left-table", "leavers"),
    "deleted": ("--leavers-deleted",),
    "inactive": ("--last-active", "LastSeen", "--inactive-days", INACTIVE_DAYS),
}


@dataclass(frozen=True)
class Source:
    rule: str
    is_dated: bool = False
    customers: int = 2000
    months: int = 16

    def __str__(self):
        return f"{'dated' if self.is_dated else 'plain'}-{self.rule}"

    @property
    def rows(self):
        return history(self.customers, self.months)

    @cached_property
    def left_on(self):
        """The truth: each leaver's day, by id."""
        return self.rows.dropna().set_index("CustomerId").LeftOn

    def left_by(self, day):
        return set(self.left_on.index[self.left_on <= day])

    def current_on(self, day):
        return set(self.rows.CustomerId[self.rows.Month <= day]) - self.left_by(day)

    def table_on(self, day):
        rows = self.rows.query("Month <= @day").drop(columns="LeftOn")
        latest = rows.drop_duplicates("CustomerId", keep="last")
        if not self.is_dated:
            rows = latest.assign(Month=day)
        elif self.rule in {"flag", "inactive"}:  # a leaver has one more row, which shows it
            after = latest.assign(Month=[(d + timedelta(31)).replace(day=1) for d in latest.Month])
            rows = pd.concat([rows, after[after.Month <= day]], ignore_index=True)
        left_on = pd.to_datetime(rows.CustomerId.map(self.left_on))
        seen_on = pd.to_datetime(rows.Month)
        if self.rule == "flag":
            rows = rows.assign(Exited=(left_on <= seen_on).astype(int))
        elif self.rule == "date":
            rows = rows.assign(LeftOn=left_on.where(left_on <= pd.Timestamp(day)).dt.date)
        elif self.rule == "deleted":
            rows = rows[~(left_on <= seen_on)]
        elif self.rule == "inactive":
            lately = seen_on - pd.to_timedelta(rows.CustomerId % 20, "D")
            last = left_on - timedelta(INACTIVE_DAYS)
            rows = rows.assign(LastSeen=lately.mask(last < lately, last).dt.date)
        return rows if self.is_dated else rows.drop(columns="Month")

    def load(self, workspace, day, edit=lambda rows: rows):
        workspace.load(edit(self.table_on(day)))
        if self.rule == "table":
            workspace.load(self.left_on[self.left_on <= day].reset_index(), "leavers")

    def init(self, workspace, *more, **options):
        dated = ("--snapshot-date", "Month") if self.is_dated else ()
        given = (*dated, *RULES[self.rule], "--horizon", "2m", *more)
        return workspace.init(*given, label=None, **options)


@dataclass(frozen=True)
class LogSource(Source):
    """The same bank as "events" beside a customer table, or as "subscriptions"."""

    def __str__(self):
        return self.rule

    def load(self, workspace, day, edit=None):
        began = self.rows.groupby("CustomerId").Month.min()
        table = Source("date", customers=self.customers).table_on(day)
        if self.rule == "subscriptions":
            ends = (pd.to_datetime(table.LeftOn) - timedelta(1)).dt.date
            workspace.load(table.assign(Began=table.CustomerId.map(began), LeftOn=ends))
            return
        workspace.load(table.drop(columns="LeftOn"))
        visits = []
        for customer, start in began.items():
            last = self.left_on.get(customer, month(99)) - timedelta(28)
            days = [start + timedelta(n) for n in range(-1, (day - start).days, 9 + customer % 17)]
            visits += [(customer, d) for d in (*(d for d in days if d < last), last) if d < day]
        workspace.load(pd.DataFrame(visits, columns=["CustomerId", "At"]), "visits")

    def init(self, workspace, *more, **options):
        given = {
            "events": ("--events", "visits", "--time", "At", "--inactive-days", 27),
            "subscriptions": ("--started-on", "Began", "--left-on", "LeftOn", "--grace-days", 0),
        }[self.rule]
        fixed = ("--fixed", "Geography", "--fixed", "NumOfProducts")
        return workspace.init(*given, *fixed, "--horizon", "2m", *more, label=None, **options)


MATURING = Source("flag", customers=3000)


def night(workspace, number, edit=lambda rows: rows, days=0, source=MATURING):
    """Moves the workspace's clock to a month, and shows it the table of that day."""
    workspace.today = month(number) + timedelta(days)
    source.load(workspace, workspace.today, edit)
