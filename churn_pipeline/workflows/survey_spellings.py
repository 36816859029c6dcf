"""Working out how a table's columns of text spell their numbers and dates."""

import logging
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Spelling
from churn_pipeline.sources.column_kinds import READABLE
from churn_pipeline.sources.spellings import ROUNDED, Evidence, evidence_of, usual_spelling
from churn_pipeline.sources.stored_columns import means_no_date
from churn_pipeline.sources.table import SourceTable
from churn_pipeline.sources.text import any_match, as_text
from churn_pipeline.sources.values import conform

log = logging.getLogger(__name__)

_NUMERIC = {"numeric", "money"}
_EXACT_DIGITS = 15  # a spreadsheet turns any further ones into zeros


class Spellings:
    """What is found here goes into `churn.toml`, so that no night has to guess it again."""

    def __init__(self, stated: Spelling, earlier: dict[str, Any]) -> None:
        self._stated = stated
        self._earlier = {name: Spelling.parse(written) for name, written in earlier.items()}
        self._evidence: dict[str, Evidence] = {}
        self.found: dict[str, Spelling] = {}

    def survey(self, source: SourceTable, sample: pa.Table) -> None:
        is_text = [c.name for c in sample.schema if c.type == pa.string()]
        # The server writes its own numbers, which travel as text, in one way only.
        columns = [evidence_of(n, sample[n]) for n in is_text if source.columns[n] not in _NUMERIC]
        usual = usual_spelling(columns, self._stated)
        for evidence in columns:
            name, earlier = evidence.name, self._earlier.get(evidence.name, Spelling())
            self._evidence[name] = evidence
            if len(evidence.units) > 1:
                log.warning("%s has several currencies. Convert it to one with --query.", name)
            if not evidence.is_mostly_readable(READABLE):
                self.found |= {name: earlier} if name in self._earlier else {}
                continue
            decimal = self._stated.decimal or earlier.decimal or usual.decimal
            found = evidence.spelling(Spelling(decimal=decimal, dates=usual.dates or earlier.dates))
            found = found.model_copy(update={"gaps": tuple({*found.gaps, *earlier.gaps})})
            if found != Spelling():
                self.found[name] = found.model_copy(update={"gaps": tuple(sorted(found.gaps))})
            if gaps := evidence.marks + sum(evidence.gap_words.values()):
                log.info(
                    "Gaps: %.0f%% of %s, where it has a mark or a word in place of a %s",
                    *(100 * gaps / len(sample), name, evidence.kind),
                )

    def key_dates(self, name: str, values: pa.ChunkedArray, timezone: str) -> pa.ChunkedArray:
        """Return dates that say who has left or when. A word misread there would list a leaver."""
        evidence, earlier = self._evidence.get(name), self._earlier.get(name, Spelling())
        spelling = self.found.get(name, Spelling())
        if evidence and not means_no_date(evidence):
            spelling = spelling.model_copy(update={"gaps": earlier.gaps})
        days, unreadable = conform(values, Kind.DATE, timezone, spelling=spelling, name=name)
        if unreadable:
            raise UsageError(
                f"{name} must hold dates, and {unreadable:,} of its values are none. Correct them "
                "in the source. If a word there means that there is no date, give a --query that "
                f"selects NULLIF({name}, 'the word') AS {name}."
            )
        return days


def require_exact_ids(name: str, ids: pa.ChunkedArray) -> None:
    present = ids.drop_null()
    if pa.types.is_floating(ids.type):
        is_rounded = (pc.max(pc.abs(present)).as_py() or 0) > 2**53
    else:
        text = as_text(present)
        long = text.filter(pc.match_substring_regex(text, rf"^\d{{{_EXACT_DIGITS + 1},}}$"))
        is_rounded = any_match(text, ROUNDED) or (
            len(long) >= 20 and not any_match(long, rf"^\d{{{_EXACT_DIGITS}}}0*[1-9]")
        )
    if is_rounded:
        raise UsageError(
            f"{name} cannot be the id: a spreadsheet has rounded it, as in 1.23457E+12 or "
            "with zeros after its 15th digit, so it would match no customer. Export the file again "
            "without opening it in a spreadsheet, or format that column as text first."
        )
