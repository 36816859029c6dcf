"""A workspace's own rhythm: how many customers move in a night, and how often anything does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from itertools import groupby, pairwise, takewhile
from math import sqrt

REMEMBERED_DAYS = 400  # so that last year's peak is expected this year
_MONTH = 31
_WINDOW = 25  # days: fewer than any month has, or it could hold the batches of two
_FEWEST_DAYS, _FEWEST_NIGHTS = 35, 3  # a rhythm must have seen a month's end
_CONFIRMED_DAYS = 100  # a wave that a person confirmed may come again next month, or next quarter


class Move(StrEnum):
    LEFT = "left"
    RETURNED = "returned"
    VANISHED = "vanished"  # from the source, without having left
    ARRIVED = "arrived"


# Shares in a month: of known leavers for a return, and otherwise of current customers.
STATED_LIMITS = {Move.LEFT: 0.05, Move.RETURNED: 0.1, Move.VANISHED: 0.05}
_LOWEST_LIMITS = {Move.LEFT: 0.005, Move.RETURNED: 0.02, Move.VANISHED: 0.005}


@dataclass(frozen=True, kw_only=True)
class Movement:
    """What changed between two readings of the source."""

    on: date
    days: int  # that the change took
    current: int  # at the earlier reading
    leavers: int  # likewise
    counts: Mapping[Move, int]
    is_confirmed: bool = False  # it blocked, and a person accepted it

    @classmethod
    def from_record(cls, on: date, record: Mapping[str, int], *, is_confirmed: bool) -> "Movement":
        sizes = {name: record[name] for name in ("days", "current", "leavers")}
        return cls(on=on, counts={m: record[m] for m in Move}, is_confirmed=is_confirmed, **sizes)

    def record(self) -> dict[str, int]:
        sizes = {"days": self.days, "current": self.current, "leavers": self.leavers}
        return sizes | {move.value: count for move, count in self.counts.items()}

    def base(self, move: Move) -> int:
        return self.leavers if move == Move.RETURNED else self.current

    def share(self, move: Move) -> float:
        return self.counts[move] / max(self.base(move), 1)


def has_rhythm(past: Sequence[Movement]) -> bool:
    ordinary = [night for night in past if not night.is_confirmed]
    return len(ordinary) >= _FEWEST_NIGHTS and sum(night.days for night in ordinary) >= _FEWEST_DAYS


def most_moves(move: Move, tonight: Movement, past: Sequence[Movement]) -> int:
    """Return how many may move so tonight. `past` has the sound nights, oldest first."""

    def within(days: int) -> list[Movement]:
        return [night for night in past if (tonight.on - night.on).days < days]

    months = max(tonight.days / _MONTH, 1)
    if move != Move.LEFT:  # which alone goes on at a steady pace, however long nobody looks
        months = min(months, 3)
    ordinary = [night for night in within(REMEMBERED_DAYS) if not night.is_confirmed]
    # The last weeks set no limit, or a fault that creeps in would raise its own.
    settled = [night for night in ordinary if (tonight.on - night.on).days >= _WINDOW]
    share, usual = months * STATED_LIMITS[move], settled if has_rhythm(settled) else ordinary
    in_all = share * (4 if move == Move.LEFT else 1.5)  # with those last weeks
    if has_rhythm(usual):
        busiest = months * max(_busiest_month(move, usual), _LOWEST_LIMITS[move] / 1.25)
        like_tonight = [
            night.share(move) * max(tonight.days / max(night.days, 1), 1)
            for night in usual
            if _is_same_time_of_month(night, tonight)
        ]
        # A month's batch may come late, and so on any day.
        share = max(1.25 * busiest, 3 * min(max(like_tonight, default=0), busiest))
        in_all = 4 * busiest
    lately = takewhile(lambda night: not night.is_confirmed, reversed(within(_WINDOW)))
    used = sum(night.share(move) for night in lately if night.days < _WINDOW)
    share = min(share, max(in_all - used, 0))
    for night in within(_CONFIRMED_DAYS):
        if night.is_confirmed and _is_same_time_of_month(night, tonight):
            share = max(share, 1.5 * night.share(move))
    expected = share * tonight.base(move)
    return int(expected + 3 * sqrt(expected) + 3)  # with room for chance


def _is_same_time_of_month(night: Movement, tonight: Movement) -> bool:
    apart = abs(night.on.day - tonight.on.day)
    return min(apart, _MONTH - apart) <= 4 or max(night.days, tonight.days) >= 7


def _busiest_month(move: Move, past: Sequence[Movement]) -> float:
    shares = [night.share(move) * _MONTH / max(night.days, _MONTH) for night in past]
    busiest, total, first = 0.0, 0.0, 0
    for night, share in zip(past, shares, strict=True):
        total += share
        while (night.on - past[first].on).days >= _WINDOW:
            total, first = total - shares[first], first + 1
        days = (night.on - past[first].on).days + past[first].days
        busiest = max(busiest, total * (_MONTH / days if 21 <= days < 28 else 1))
    return busiest


def days_of_patience(readings: Sequence[tuple[date, str]]) -> int:
    """Return how long a source may stand still, from each reading's day and hash, oldest first."""
    changed_on = sorted({next(same)[0] for _, same in groupby(readings, lambda seen: seen[1])})
    gaps = sorted((later - earlier).days for earlier, later in pairwise(changed_on))
    if len(gaps) < _FEWEST_NIGHTS:
        return _FEWEST_DAYS
    usual = gaps[
        round(0.9 * (len(gaps) - 1))
    ]  # a long weekend counts, and one past outage does not
    return max(2 * usual, usual + 3)
