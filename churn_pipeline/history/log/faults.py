"""What can be wrong with a feed: stalled, partial, loaded twice, emptied, or in other units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from churn_pipeline.domain.finding import FEED, RESTATED, STALE, Finding
from churn_pipeline.history.log.feeds import Feed
from churn_pipeline.history.log.volumes import shortages

UNSEEN_DAYS = 14  # that are judged when there is no sound night to start from
ENDED_AFTER_DAYS = 45  # even for a feed that has been seen running
HOLIDAY_DAYS = 4  # a feed that is back after so many was closed, or has lost little
VOUCHED_DAYS = 21  # for which an accepted shortage may go on; by then it is the norm
_NEXT_TO_NOTHING = 0.02
_LOST_SHARE, _REPEATED_SHARE, _WAVE = 0.3, 0.2, 2
_FEWEST_ROWS = 20


@dataclass(frozen=True, kw_only=True)
class FeedCheck:
    name: str
    feed: Feed
    end: date  # the first day that the run does not see
    earlier: Feed | None  # as the last sound or accepted run read it
    earlier_end: date | None
    accepted_until: date | None

    def of_events(self, amount: str | None, *, is_signal: bool, is_alone: bool) -> list[Finding]:
        """`amount` is that column's full name. It `is_alone` if no other table has activity now."""
        silence = [*self._ended()] or [*self._short()]
        if silence and silence[0].rule == STALE and not is_alone:
            detail = "has ended while others go on. Repair it, unless it has been retired"
            is_retired = self.accepted_until and self.accepted_until > max(
                self.feed.days, default=date.min
            )
            silence = [] if is_retired else [self._finding("feed", detail)]
        if is_signal:
            silence = [replace(finding, critical=False) for finding in silence]
        if silence and silence[0].rule == STALE:
            return silence
        return [*silence, *self._lost("rows", "rows"), *self._repeated(), *self._restated(amount)]

    def of_subscriptions(self, grace_days: int) -> list[Finding]:
        return [*self._ended()] or [
            *self._short(_NEXT_TO_NOTHING),  # since sign-ups come and go with campaigns
            *self._lost("distinct", "rows"),
            *self._lost("lapses", "ended subscriptions", grace_days + UNSEEN_DAYS),
            *self._wave(),
        ]

    @property
    def _first(self) -> date:
        return min(self.feed.days, default=self.end)

    @property
    def _since(self) -> date:
        return min(self.earlier_end or self.end - timedelta(UNSEEN_DAYS), self.end)

    def _finding(self, subject: str, detail: str, *, critical: bool = True) -> Finding:
        return Finding(
            subject=f"{self.name} {subject}", rule=FEED, detail=detail, critical=critical
        )

    def _ended(self) -> Iterator[Finding]:
        days = sorted(
            day for day, counts in self.feed.days.items() if day < self.end and counts.rows
        )
        if not days:
            detail = f"has no row before {self.end}"
        else:
            longest = np.diff([day.toordinal() for day in days[-365:]]).max(initial=0)
            patience = max(2 * longest, ENDED_AFTER_DAYS if self.earlier else UNSEEN_DAYS)
            if (silence := (self.end - days[-1]).days) <= patience:
                return
            detail = (
                f"ends on {days[-1]}, {silence:,} days before this run, so everyone would seem to "
                f"be leaving (for a list of that time, add --as-of {days[-1] + timedelta(1)})"
            )
        yield Finding(subject=self.name, rule=STALE, detail=detail, critical=True)

    def _short(self, share: float | None = None) -> Iterator[Finding]:
        vouched = self.accepted_until
        for short in shortages(self.feed, self.end, self._since, share):
            is_real = vouched and short.first < vouched >= self.end - timedelta(VOUCHED_DAYS)
            if is_real or not short.is_clear:
                continue
            days = f"on {short.first}"
            if short.last > short.first:
                days = f"from {short.first} to {short.last}"
            detail = (
                f"{short.found:,.0f} customers have rows {days}, where its weekdays bring "
                f"{short.expected:,.0f} or more. "
            ) + (
                "The feed has stalled or is partly loaded, unless the business was closed. If it "
                "is always this late, set source.lag_days"
                if short.goes_on
                else "Load the missing rows, unless the business was closed"
            )
            yield self._finding(
                "volume", detail, critical=short.goes_on or short.open_days > HOLIDAY_DAYS
            )

    def _lost(self, count: str, what: str, unsettled_days: int = 0) -> Iterator[Finding]:
        if not (self.earlier and self.earlier.days):
            return
        # A source may drop its oldest rows, as fast as time passes or a month at a time.
        allowance = self.end - self._since + timedelta(35)
        first = min(self._first, min(self.earlier.days) + allowance)
        end = self._since - timedelta(unsettled_days)
        weeks = np.arange((end - first).days)[::-1] // 7
        was, now = (
            np.bincount(weeks, f.series(count, first, end)) for f in (self.earlier, self.feed)
        )
        is_hit = now < (1 - _LOST_SHARE) * was
        if (lost := (was - now)[is_hit].sum()) > _FEWEST_ROWS:
            latest = end - timedelta(7 * int(is_hit.argmax()) + 1)
            detail = (
                f"{lost:,.0f} {what} that the last sound run read are gone, from "
                f"{is_hit.sum():,} week(s) up to {latest}"
            )
            yield self._finding("past", detail)

    def _repeated(self) -> Iterator[Finding]:
        first, known = self._first, self.earlier or self.feed
        rows, distinct, once = (
            self.feed.series(name, first, self.end) for name in ("rows", "distinct", "once")
        )
        usual_rows, usual_distinct = (
            known.series(name, self._since - timedelta(365), self._since).sum()
            for name in ("rows", "distinct")
        )
        # With nothing to compare with, only rows that nearly all come in pairs can tell.
        is_paired = once.sum() < 0.01 * distinct.sum() and rows.sum() < 2.5 * distinct.sum()
        if not self.earlier and is_paired and distinct.sum() > _FEWEST_ROWS:
            yield self._finding(
                "repeats", "nearly every row is there twice. Were they loaded twice?"
            )
        if not usual_rows:
            return
        share, seen = 1 - usual_distinct / usual_rows, np.zeros(len(rows))
        then = known.series("rows", first, self._since)
        seen[: len(then)] = then
        excess = rows - distinct - share * rows
        is_suspect = (rows > seen) & (
            excess > np.maximum(_REPEATED_SHARE * (1 - share) * rows, 3 * np.sqrt(share * rows))
        )
        for place in np.flatnonzero(is_suspect):
            # At a peak more rows are alike by chance, but there are more different ones too.
            alike = distinct[place % 7 : place : 7][-8:]
            is_peak = len(alike) and distinct[place] > 1.2 * np.median(alike)
            is_suspect[place] = not (is_peak and once[place] > 0.02 * distinct[place])
        if (count := excess[is_suspect].sum()) > _FEWEST_ROWS:
            latest = first + timedelta(int(np.flatnonzero(is_suspect)[-1]))
            detail = (
                f"{count:,.0f} more rows than usual repeat another, on {is_suspect.sum():,} day(s) "
                f"up to {latest}. Were they loaded twice?"
            )
            yield self._finding("repeats", detail)

    def _restated(self, amount: str | None) -> Iterator[Finding]:
        if not (amount and self.earlier):
            return
        was, now = (
            feed.series("amount", self._first, self._since).sum()
            / max(feed.series("rows", self._first, self._since).sum(), 1)
            for feed in (self.earlier, self.feed)
        )
        if was and not 2 / 3 < now / was < 3 / 2:
            detail = f"is {now / was:.3g} times what the last sound run read for the same days"
            yield Finding(subject=amount, rule=RESTATED, detail=detail, critical=True)

    def _wave(self) -> Iterator[Finding]:
        lapses = self.feed.series("lapses", self.end - timedelta(500), self.end)
        unseen = (self.end - self._since).days
        vouched = (self.end - self.accepted_until).days if self.accepted_until else len(lapses)
        for days in {min(days, vouched, 90) for days in (1, 7, unseen)} - {0}:
            busiest = sliding_window_view(lapses[: -max(days, min(unseen, 90))], days).sum(1).max()
            limit = _WAVE * busiest + 3 * np.sqrt(busiest) + 5
            if (count := lapses[-days:].sum()) > limit:
                detail = (
                    f"{count:,.0f} customers' subscriptions have ended in {days} day(s) with no "
                    f"renewal, against at most {busiest:,.0f} before. If renewals are always "
                    "recorded late, set source.lag_days"
                )
                yield self._finding("endings", detail)
                return


def running_feeds(feeds: dict[str, Feed], signals: set[str]) -> set[str]:
    """Return those that are no signals, and did not end long before the latest."""
    ends = {
        name: max(feed.days) for name, feed in feeds.items() if feed.days and name not in signals
    }
    return {name for name, end in ends.items() if (max(ends.values()) - end).days <= UNSEEN_DAYS}
