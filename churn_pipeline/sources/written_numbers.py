"""Numbers as people write them: grouped, with a decimal comma, a currency or a percent sign."""

from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.settings import DecimalMark
from churn_pipeline.sources.text import any_match, keep_where, matching

STORED = "e+0"  # ends a workbook's number cell, which reads the same under either decimal mark
MARKS: dict[DecimalMark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_SPACES = " '\u2019"
_EXPONENT = r"\d+(\.\d+)?[eE][+-]\d+"
_PIECES = (
    r"^(?P<sign>-?) ?(?P<before>(?:[^\d .,+-]{0,3}\pL\.|[^\d .,+-]{1,4})?)(?P<space> ?)"
    rf"(?P<inner>-?)(?P<digits>[.,]?\d(?:[\d.,{_SPACES}]*\d)?(?:[eE][+-]\d+)?)"
    r"(?P<gap> ?)(?P<after>[^\d +-]{0,5})(?P<last>-?)$"
)


class WrittenNumbers:
    def __init__(self, text: pa.ChunkedArray) -> None:
        self.units: list[str] = []  # the commonest first
        if not any_match(text, r"[^\d.,-]|-$"):
            self._digits = text
            return
        text = pc.utf8_normalize(text, "NFKC")
        pieces = pc.extract_regex(
            pc.replace_substring_regex(text, r"^\((.*)\)$|^−(.*)$", r"-\1\2"), _PIECES
        )

        def joined(*names: str) -> pa.ChunkedArray:
            return pc.binary_join_element_wise(*(pc.struct_field(pieces, n) for n in names), "")

        units = joined("before", "after")
        # R1001 and 12K are codes. R 12,50, 12kr and USD12.50 are money.
        is_code = pc.match_substring_regex(
            joined("before", "space", "digits", "gap", "after"), r"^(\pL+\d+|\pL \d+|\d+ ?\pL)$"
        )
        counted = pc.value_counts(units.filter(pc.invert(is_code))).to_pylist()
        by_count = sorted(counted, key=lambda unit: -unit["counts"])
        self.units = [unit["values"] for unit in by_count if _is_unit(unit["values"])]
        # An amount in a second currency is not on the same scale as the rest.
        is_amount = pc.and_not(pc.is_in(units, pa.array(["", *self.units[:1]])), is_code)
        self._digits = keep_where(is_amount, joined("sign", "inner", "last", "digits"))

    def plain(self, mark: DecimalMark) -> pa.ChunkedArray:
        """Return each number as -1234.5, or NULL if it is none under this decimal mark."""
        decimal, thousands = MARKS[mark]
        group, fraction = f"[{thousands}{_SPACES}]", rf"[{decimal}]\d+"
        # A leading zero or plus marks a code or a phone number. India groups by two, then three.
        whole = (
            rf"(0|[1-9]\d*|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
        )
        digits = matching(
            self._digits, rf"^-?({whole}({fraction})?|{fraction}|\d{fraction}[eE][+-]\d+)$"
        )
        if any_match(digits, group):
            digits = pc.replace_substring_regex(digits, group, "")
        digits = pc.replace_substring(digits, decimal, ".")
        return pc.coalesce(digits, matching(self._digits, f"^-?{_EXPONENT}$"))


@lru_cache(1000)
def _is_unit(written: str | None) -> bool:
    if not written or written == "%":
        return bool(written)
    from price_parser import Price

    currency = Price.fromstring(f"1 {written}").currency or ""
    return currency.rstrip(".") == written.rstrip(".")
