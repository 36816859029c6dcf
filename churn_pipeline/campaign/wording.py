"""Reasons that an agent can read aloud: the customer's own value, and what is usual."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain import reason_codes as codes
from churn_pipeline.domain.feature_spec import FeatureSpec, Operation
from churn_pipeline.domain.schema import Kind, Usual
from churn_pipeline.domain.settings import Wording

NO_SINGLE_CAUSE = "No single cause stands out"
_COUNTS = (["num", "of"], ["number", "of"], ["no", "of"], ["num"], ["number"], ["n"])


@dataclass(frozen=True, kw_only=True)
class Phrasing:
    """How one feature's values are put into words."""

    spec: FeatureSpec
    usual: Usual
    wording: Wording

    @property
    def needs(self) -> list[str]:
        return [self.spec.name]

    def describe(self, rows: pa.Table) -> tuple[pa.Array, pa.Array]:
        """Return a sentence and a code for each row. Dates come as ages in days."""
        values = rows[self.spec.name]
        if self.spec.kind == Kind.CATEGORY:
            values = values.cast(pa.string())
        else:
            values = pc.if_else(pc.less(pc.abs(values), 1000), values, pc.round(values))
        distinct, phrase = values.unique(), self._phraser()
        missing = f"{self._label} is not recorded", codes.MISSING
        if self.spec.operation != Operation.VALUE:
            missing = f"{self._label} has no recent history", codes.MISSING
        phrases = [missing if value is None else phrase(value) for value in distinct.to_pylist()]
        places, code = (
            pc.index_in(values.combine_chunks(), distinct),
            codes.code_of(self.spec.origin),
        )
        sentences = pa.array([sentence for sentence, _ in phrases], pa.string())
        return sentences.take(places), pa.array([code + e for _, e in phrases], pa.string()).take(
            places
        )

    @property
    def _words(self) -> list[str]:
        return [
            w if w.isupper() and len(w) < 5 else w.lower() for w in codes.words_of(self.spec.origin)
        ]

    @property
    def _label(self) -> str:
        plain = " ".join(self._words)
        return self.wording.label or plain[0].upper() + plain[1:]

    def _phraser(self) -> Callable[[Any], tuple[str, str]]:
        if self.spec.operation in {Operation.CHANGE, Operation.TREND}:
            return self._movement()
        if self.spec.kind == Kind.CATEGORY:
            return self._category()
        if self.spec.kind == Kind.BOOLEAN:
            return self._boolean()
        return self._date() if self.spec.kind == Kind.DATE else self._amount()

    def _shown(self, value: float) -> str:
        number = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return self.wording.with_unit(number)

    def _amount(self) -> Callable[[float], tuple[str, str]]:
        low, median, high = self.usual.quantiles
        adjacent = high - low == 1 and low == round(low)
        most = f"{self._shown(low)} {'or' if adjacent else 'to'} {self._shown(high)}"
        most = f"most customers have {self._shown(low) if low == high else most}"
        typical = (
            most if high - low <= 1 and low == round(low) else f"typical is {self._shown(median)}"
        )
        is_average = self.spec.operation == Operation.AVERAGE
        before = f"{self._label} {'has lately averaged' if is_average else 'is'} "
        after = ""
        counted = next((self._words[len(c) :] for c in _COUNTS if self._words[: len(c)] == c), None)
        if counted and not (self.wording.label or is_average):
            before, after = "", " " + " ".join(counted)

        def phrase(value: float) -> tuple[str, str]:
            noun = after.removesuffix("s") if value == 1 else after
            is_high = value > median or (value == median and median > (low + high) / 2)
            comparison = typical if low <= value <= high and value != median else most
            sentence = f"{before}{self._shown(value)}{noun}; {comparison}"
            return sentence, codes.HIGH if is_high else codes.LOW

        return phrase

    def _movement(self) -> Callable[[float], tuple[str, str]]:
        label, median = self._label, self.usual.quantiles[1]
        usually = f"typical is {'+' if median > 0 else ''}{self._shown(median)}"
        usually = usually if median else "it is steady for the typical customer"

        def phrase(value: float) -> tuple[str, str]:
            if value == 0:
                return f"{label} has not moved lately", codes.STEADY
            amount, rises = self._shown(abs(value)), value > 0
            moved = f"{'up' if rises else 'down'} {amount} since last time"
            if self.spec.operation == Operation.TREND:
                moved = f"{'rising' if rises else 'falling'} by {amount} a {self.spec.unit}"
            return f"{label} is {moved}; {usually}", codes.RISING if rises else codes.FALLING

        return phrase

    def _date(self) -> Callable[[float], tuple[str, str]]:
        def when(age: float) -> str:
            return f"{age:,.0f} days ago" if age >= 0 else f"in {-age:,.0f} days"

        label, median = self._label, self.usual.quantiles[1]
        return lambda age: (
            f"{label}: {when(age)}; typical is {when(median)}",
            codes.LONG_AGO if age > median else codes.RECENT,
        )

    def _boolean(self) -> Callable[[float], tuple[str, str]]:
        (verb, *rest), share = self._words, self.usual.mean
        yes, no = (
            f"{self._label}: {answer}, like {_percent(part)} of customers"
            for answer, part in (("yes", share), ("no", 1 - share))
        )
        if rest and verb in {"is", "has"} and not self.wording.label:
            thing = " ".join(rest)
            yes, no = (
                (thing.capitalize(), f"Not {thing}")
                if verb == "is"
                else (f"Has {thing}", f"No {thing}")
            )
            no = no.replace("Not active", "Inactive")
        phrases = (self.wording.no or no, codes.NO), (self.wording.yes or yes, codes.YES)
        return lambda value: phrases[bool(value)]

    def _category(self) -> Callable[[str], tuple[str, str]]:
        label = self._label

        def phrase(value: str) -> tuple[str, str]:
            share = self.usual.shares.get(value.lower())
            like = f"like {_percent(share)} of customers" if share else "which is rare"
            return f"{label}: {value}, {like}", ""

        return phrase


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"
