"""The period within which churn is predicted, and the calendar that follows from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta

from dateutil.relativedelta import relativedelta

DEFAULT_HORIZON = "90d"
PERIODS_OF_HISTORY = 36
LOOKBACK_PERIODS = 3


@dataclass(frozen=True)
class Horizon:
    text: str  # such as 6m or 90d

    @property
    def span(self) -> relativedelta:
        count = int(self.text[:-1])
        return relativedelta(months=count) if self.text[-1] == "m" else relativedelta(days=count)

    @property
    def days(self) -> int:
        return round(int(self.text[:-1]) * (30.4 if self.text[-1] == "m" else 1))

    @property
    def period_days(self) -> int:
        """History is kept by the month, or for a short horizon by the week."""
        return 30 if self.days >= 60 else 7

    @property
    def period(self) -> str:
        return "month" if self.period_days == 30 else "week"

    def next_period(self, day: date) -> date:
        """Return the first day of the period after the one that holds `day`."""
        if self.period == "week":
            return day + timedelta(7 - day.weekday())
        return (day.replace(day=1) + timedelta(31)).replace(day=1)

    def after(self, day: date) -> date:
        # With 3m, whoever leaves from 2 April to 1 July is a leaver of 1 April.
        end: date = day + self.span
        return end

    def history_from(self, newest: date) -> date:
        return newest - timedelta(self.days + (PERIODS_OF_HISTORY + 1) * self.period_days)

    def first_of_periods(self, days: Iterable[date]) -> list[date]:
        first: dict[tuple[int, ...], date] = {}
        for day in sorted(days):
            period = (day.year, day.month) if self.period_days == 30 else day.isocalendar()[:2]
            first.setdefault(period, day)
        return [*first.values()]

    def lookback(self, day: date, available: Iterable[date]) -> list[date]:
        """The dates nearest to one, two and three periods before `day`, newest first."""
        period, chosen, options = timedelta(self.period_days), [day], sorted(available)
        for _ in range(LOOKBACK_PERIODS):
            if earlier := [option for option in options if option <= chosen[-1] - period / 2]:
                chosen.append(min(earlier, key=lambda option: abs(chosen[-1] - period - option)))
        return chosen[1:]
