"""Reasons from a log. Each tells one subject, from whichever of its features say it best."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from churn_pipeline.domain import reason_codes as codes
from churn_pipeline.domain.event_features import ANY_ACTIVITY, QUARTER, SUBSCRIPTIONS, YEAR
from churn_pipeline.domain.feature_spec import FeatureSpec, Operation
from churn_pipeline.domain.schema import Usual
from churn_pipeline.domain.settings import Wording

Phrase = tuple[str, str]  # the sentence, and its code's ending
_VERBS = {"order": "orders", "purchase": "buys", "login": "logs in", "visit": "visits"}
_CLEAR_CHANGE, _SOON = 0.2, 45


@dataclass(frozen=True, kw_only=True)
class EventPhrasing:
    spec: FeatureSpec
    siblings: list[FeatureSpec]  # all the features of its table
    usual: dict[str, Usual]
    noun: str
    wording: Wording

    @property
    def needs(self) -> list[str]:
        return [spec.name for spec in self.siblings]

    def describe(self, rows: pa.Table) -> tuple[pa.Array, pa.Array]:
        """Return a sentence and a code for each row."""
        facts, code = _Facts(self, rows), codes.code_of(self.spec.origin)
        phrases = [facts.phrase(row) for row in range(len(rows))]
        return (
            pa.array([sentence for sentence, _ in phrases], pa.string()),
            pa.array([code + ending for _, ending in phrases], pa.string()),
        )


class _Facts:
    def __init__(self, phrasing: EventPhrasing, rows: pa.Table) -> None:
        self._spec, self._rows, self._usual = phrasing.spec, rows, phrasing.usual
        self._wording, self._row = phrasing.wording, 0
        self._names = {
            (s.operation, s.window, s.column, s.category): s.name for s in phrasing.siblings
        }
        self._read: dict[str, list[float | None]] = {}
        is_mixed = self._spec.table == ANY_ACTIVITY
        self._noun = "activity" if is_mixed else phrasing.noun
        self._counted = "action" if is_mixed else phrasing.noun
        self._tell = self._teller()

    def phrase(self, row: int) -> Phrase:
        self._row = row
        return self._tell()

    def _teller(self) -> Callable[[], Phrase]:
        spec = self._spec
        subject = spec.origin.rpartition(" ")[2]
        if spec.table == SUBSCRIPTIONS:
            tellers = {"end": self._end, "term": self._term, "breaks": self._breaks}
            return tellers.get(subject, self._subscribed)
        if spec.operation == Operation.SHARE:
            return self._share
        if spec.operation == Operation.VARIETY:
            return self._variety
        if spec.column and (Operation.TOTAL_BEFORE, QUARTER, spec.column, None) not in self._names:
            return self._number
        return {
            "recency": self._recency,
            "rhythm": self._rhythm,
            "tenure": self._tenure,
            "frequency": self._frequency,
            "trend": self._trend,
            "season": self._season,
            "spend": self._spend,
            "refunds": self._refunds,
            "lines": self._lines,
        }[subject]

    def _name(self, operation: Operation, window: int) -> str | None:
        own = (operation, window, self._spec.column, self._spec.category)
        return self._names.get(own) or self._names.get((operation, window, None, None))

    def _value(self, operation: Operation, window: int = 0) -> float | None:
        name = self._name(operation, window)
        return self._read_row(name) if name else None

    def _read_row(self, name: str) -> float | None:
        if name not in self._read:
            self._read[name] = self._rows[name].to_pylist()
        return self._read[name][self._row]

    def _typical(self, operation: Operation, window: int = 0) -> float:
        return self._usual[str(self._name(operation, window))].quantiles[1]

    def _compared(
        self,
        operation: Operation,
        window: int,
        sentence: Callable[[float], str],
        show: Callable[[float], str],
    ) -> Phrase:
        value, typical = self._value(operation, window) or 0, self._typical(operation, window)
        beside = f"; typical is {show(typical)}" if show(value) != show(typical) else ""
        return sentence(value) + beside, codes.HIGH if value > typical else codes.LOW

    def _count(self, count: float) -> str:
        return _some(count, self._counted)

    def _money(self, amount: float) -> str:
        return self._wording.with_unit(_number(amount))

    def _recency(self) -> Phrase:
        noun, days = self._noun, self._value(Operation.RECENCY)
        if days is None:
            return f"No {noun} on record", codes.MISSING
        gap, is_long = self._value(Operation.USUAL_GAP), days > self._typical(Operation.RECENCY)
        usually = f"usually {_VERBS.get(noun, 'active' if noun == 'activity' else 'one')} every"
        if gap and days > gap:
            return f"No {noun} for {_some(days, 'day')}; {usually} {gap:,.0f}", codes.LONG_AGO
        ending = codes.LONG_AGO if is_long else codes.RECENT
        last = f"Last {noun} {_some(days, 'day')} ago"
        if gap:
            return f"{last}; {usually} {_some(gap, 'day')}", ending
        if self._value(Operation.ACTIVE_DAYS) == 1:
            return f"{last}, and none on any day before", ending
        return f"{last}; typical is {_some(self._typical(Operation.RECENCY), 'day')} ago", ending

    def _rhythm(self) -> Phrase:
        if lapses := self._value(Operation.LAPSES):
            return f"Has lapsed and come back {_times(lapses)}", codes.HIGH
        if self._value(Operation.LONGEST_GAP) is None:
            return f"Has not come back since the first {self._counted}", codes.MISSING
        return self._compared(
            Operation.LONGEST_GAP, 0, lambda n: f"Longest break so far is {_span(n)}", _span
        )

    def _tenure(self) -> Phrase:
        return self._compared(
            Operation.TENURE, 0, lambda n: f"First {self._noun} {_span(n)} ago", _span
        )

    def _frequency(self) -> Phrase:
        year, typical = self._value(Operation.COUNT, YEAR), self._typical(Operation.COUNT, YEAR)
        is_lately = (year or 0) >= typical and (
            (self._value(Operation.COUNT, QUARTER) or 0) < self._typical(Operation.COUNT, QUARTER)
        )
        window, period = (QUARTER, f"{QUARTER} days") if is_lately else (YEAR, "year")
        return self._compared(
            Operation.COUNT, window, lambda n: f"{self._count(n)} in the last {period}", _number
        )

    def _trend(self) -> Phrase:
        now = self._value(Operation.COUNT, QUARTER) or 0
        before = self._value(Operation.COUNT_BEFORE, QUARTER) or 0
        sentence = f"{self._count(now)} in the last {QUARTER} days"
        if now == before:
            return f"{sentence}, as in the {QUARTER} before", codes.STEADY
        if not before:
            return f"{sentence}, and none in the {QUARTER} before", codes.RISING
        moved, ending = ("down", codes.FALLING) if now < before else ("up", codes.RISING)
        return f"{sentence}, {moved} from {before:,.0f} in the {QUARTER} before", ending

    def _season(self) -> Phrase:
        if (days := self._value(Operation.SEASON)) is None:
            return "Was not yet a customer at this time last year", codes.MISSING
        if not days:
            return f"No {self._noun} in this season last year", codes.LOW
        return f"Active on {_some(days, 'day')} in this season last year", codes.HIGH

    def _spend(self) -> Phrase:
        now = self._value(Operation.TOTAL, QUARTER) or 0
        before = self._value(Operation.TOTAL_BEFORE, QUARTER) or 0
        is_frequent = (self._value(Operation.USUAL_GAP) or 0) < QUARTER
        if is_frequent and now < (1 - _CLEAR_CHANGE) * before:
            less = f"{min(1 - now / before, 0.99):.0%} less than in the {QUARTER} days before"
            nothing = (
                f"nothing in {QUARTER} days, after {self._money(before)} in the {QUARTER} before"
            )
            return f"Spent {less if now else nothing}", codes.FALLING
        return self._compared(
            Operation.TOTAL, YEAR, lambda n: f"Spent {self._money(n)} in the last year", self._money
        )

    def _refunds(self) -> Phrase:
        if not (count := self._value(Operation.REFUNDS, YEAR)):
            return "No refund in the last year", codes.LOW
        share = self._value(Operation.REFUNDED_SHARE, YEAR) or 0
        worth = f", worth {share:.0%} of what was spent" if 0.01 <= share <= 1 else ""
        return f"{_some(count, 'refund')} in the last year{worth}", codes.HIGH

    def _lines(self) -> Phrase:
        return self._compared(
            Operation.LINES, 0, lambda n: f"{_some(n, 'line')} in each {self._counted}", _whole
        )

    @property
    def _label(self) -> str:
        return self._wording.label or " ".join(codes.words_of(str(self._spec.column))).lower()

    @property
    def _heading(self) -> str:
        return self._label[0].upper() + self._label[1:]

    def _number(self) -> Phrase:
        if self._value(Operation.MEAN) is None:
            return f"No {self._label} on record", codes.MISSING
        start = f"{self._heading} in each {self._counted} averages"
        return self._compared(Operation.MEAN, 0, lambda n: f"{start} {self._money(n)}", self._money)

    def _variety(self) -> Phrase:
        thing = self._label.removesuffix(" id")
        return self._compared(
            Operation.VARIETY,
            YEAR,
            lambda n: f"{_some(n, f'different {thing}')} in the last year",
            _whole,
        )

    def _share(self) -> Phrase:
        """Tell of the value that the customer has more than others do, if there is one."""
        shares = {
            category: (self._read_row(name), self._usual[name].mean)
            for (operation, _, column, category), name in self._names.items()
            if (operation, column) == (Operation.SHARE, self._spec.column)
        }
        known = {name: (own, usual) for name, (own, usual) in shares.items() if own is not None}
        if not known:
            return f"No {self._noun} on record", codes.MISSING
        category, (share, usual) = max(known.items(), key=lambda told: told[1][0] - told[1][1])
        has_lines = self._name(Operation.LINES, 0)
        counted = f"{self._counted} line" if has_lines else f"recent {self._counted}"
        part = {"0%": f"no {counted}", "100%": f"every {counted}"}.get(
            f"{share:.0%}", f"{share:.0%} of {_plural(counted)}"
        )
        sentence = f"{self._heading} is {category} in {part}; the average is {usual:.0%}"
        return sentence, codes.HIGH if share > usual else codes.LOW

    def _end(self) -> Phrase:
        if days := self._value(Operation.SINCE_END):
            return f"Subscription ended {_some(days, 'day')} ago, and is not renewed", codes.RECENT
        return "Subscription is running", codes.NO

    def _term(self) -> Phrase:
        began, last = self._value(Operation.RECENCY) or 0, self._value(Operation.LAST_TERM)
        sentence = f"Latest subscription began {_span(began)} ago"
        ending = codes.LONG_AGO if began > self._typical(Operation.RECENCY) else codes.RECENT
        if last and not self._value(Operation.SINCE_END):
            return f"{sentence}; the one before ran for {_span(last)}", ending
        if (self._value(Operation.TO_ANNIVERSARY) or YEAR) <= _SOON:
            return f"{sentence}, so its anniversary is near", ending
        return sentence, ending

    def _breaks(self) -> Phrase:
        if lapses := self._value(Operation.LAPSES):
            return f"Has left and come back {_times(lapses)}", codes.HIGH
        if late := self._value(Operation.LATE_RENEWALS):
            return f"Has renewed late {_times(late)}", codes.HIGH
        return "Has never had a break", codes.LOW

    def _subscribed(self) -> Phrase:
        return self._compared(
            Operation.TENURE, 0, lambda n: f"First subscribed {_span(n)} ago", _span
        )


def _whole(number: float) -> str:
    return f"{number:,.0f}"


def _number(number: float) -> str:
    return _whole(number) if abs(number) >= 100 else f"{number:.3g}"


def _plural(noun: str) -> str:
    if noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return noun[:-1] + "ies"
    return noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")


def _some(count: float, noun: str) -> str:
    return f"{_whole(count)} {noun if round(count) == 1 else _plural(noun)}"


def _times(count: float) -> str:
    return {1: "once", 2: "twice"}.get(round(count), f"{count:,.0f} times")


def _span(days: float) -> str:
    if days < 100:
        return _some(days, "day")
    return _some(days / 30.4, "month") if days < 2 * YEAR else _some(days // YEAR, "year")
