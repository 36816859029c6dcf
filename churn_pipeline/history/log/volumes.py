"""How many customers a feed should have on a day, going by its own weekdays and closures."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
from dateutil.easter import easter
from dateutil.relativedelta import relativedelta
from numpy.typing import NDArray

from churn_pipeline.history.log.feeds import Feed

WEEKS = 12  # of a weekday's own past, of which the lower quartile is expected
SHORT_SHARES = 0.2, 0.7  # a day is short under a share in this range, by how much the feed varies
_CLOSED_SHARE = 0.6
_CLEAR = 4  # standard errors
_YEARS = 3
_EXAMINED_DAYS = 60


@dataclass(frozen=True)
class Shortage:
    """Short days in a row. Those on which nothing is expected do not interrupt them."""

    first: date
    last: date
    open_days: int
    found: float
    expected: float
    goes_on: bool

    @property
    def is_clear(self) -> bool:
        return bool(self.expected - self.found > _CLEAR * np.sqrt(self.expected))


def shortages(
    feed: Feed, end: date, since: date, short_share: float | None = None
) -> list[Shortage]:
    """Return those that reach `since` or go on until `end`. From `since` on, none sets a norm."""
    first = max(min(feed.days, default=end), end - timedelta(366 * _YEARS + 7 * WEEKS))
    counts = feed.series("customers", first, end)
    start = min(max((since - first).days, 0), len(counts))
    with np.errstate(invalid="ignore", divide="ignore"):
        usual = np.array([_usual(counts, place) for place in range(start)])
        shares = np.where(usual > 0, counts[:start] / usual, np.nan)
    ordinary = shares[-365:][shares[-365:] > 0.1]
    lowest = 0.8 * np.quantile(ordinary, 0.02) if len(ordinary) else 0
    short_share = short_share or float(np.clip(lowest, *SHORT_SHARES))

    sound, found = counts.copy(), []
    run: list[tuple[date, float, float]] = []
    for place in range(max(start - _EXAMINED_DAYS, 0), len(counts)):
        day = first + timedelta(place)
        earlier = [(then - first).days for then in _in_earlier_years(day)]
        closures = [shares[p] for p in earlier if 0 <= p < start and shares[p] < _CLOSED_SHARE]
        expected = _usual(sound, place) * min(closures, default=1)
        if counts[place] < short_share * expected:
            run.append((day, counts[place], expected))
            sound[place] = np.nan if place >= start else sound[place]
        elif run and counts[place] > (0 if expected else short_share * run[0][2]):
            found += [_joined(run, goes_on=False)] if run[-1][0] >= since else []
            run = []
    return found + ([_joined(run, goes_on=True)] if run else [])


def complete_until(feed: Feed, end: date) -> date:
    """Return the day after the last one that seems to be all there, by `end` at the latest."""
    last = max((day for day in feed.days if day < end), default=None)
    if last is None:
        return end
    after = last + timedelta(1)
    partial = [s for s in shortages(feed, after, last) if s.goes_on and s.is_clear]
    return partial[0].first if partial else after


def _usual(counts: NDArray[np.float64], place: int) -> float:
    """The lower quartile, so that the weeks after a peak are not measured against it."""
    alike = counts[place % 7 : place : 7]
    alike = np.sort(alike[~np.isnan(alike)][-WEEKS:])
    return float(alike[(len(alike) - 1) // 4]) if len(alike) >= 3 else 0


def _in_earlier_years(day: date) -> list[date]:
    """Holidays keep their date, their weekday, or their distance from Easter."""
    found = [day - timedelta(364), day - timedelta(371)]
    from_easter = day - easter(day.year)
    for years in range(1, _YEARS + 1):
        found.append(day - relativedelta(years=years))
        if -3 <= from_easter.days <= 60:
            found.append(easter(day.year - years) + from_easter)
    return found


def _joined(run: list[tuple[date, float, float]], *, goes_on: bool) -> Shortage:
    days, found, expected = zip(*run, strict=True)
    return Shortage(days[0], days[-1], len(days), sum(found), sum(expected), goes_on)
