"""The type under which each column of a file is stored, so that nothing in it is lost."""

import logging
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Spelling
from churn_pipeline.sources.column_names import is_named_like_a_key
from churn_pipeline.sources.spellings import Evidence, Sign
from churn_pipeline.sources.text import TRUE_WORDS, as_text, keep_where, without_gaps
from churn_pipeline.sources.written_dates import moments
from churn_pipeline.sources.written_numbers import STORED, WrittenNumbers

log = logging.getLogger(__name__)

_MOSTLY = 0.95


class StoredColumn:
    """Numbers or dates where every cell is one or a gap. Otherwise text, spelt plainly."""

    def __init__(self, evidence: Evidence, usual: Spelling, *, is_first: bool) -> None:
        self._evidence = evidence
        self.type = self._typed = pa.string()
        if len(evidence.units) > 1:
            log.warning("%s is stored as text, as it has several currencies.", evidence.name)
        if not evidence.is_mostly_readable(_MOSTLY) or _is_identifier(evidence, is_first):
            return
        spelling = evidence.spelling(usual)
        self._mark, self._order = spelling.decimal or "point", spelling.dates
        if evidence.kind == Kind.DATE:
            zone = "UTC" if Sign.ZONE in evidence.seen else None  # for a run to tell its own day
            self._typed = pa.timestamp("us", zone) if Sign.TIME in evidence.seen else pa.date32()
        elif self._mark in evidence.fractions:
            self._typed = pa.float64()
        elif Sign.TOO_LONG in evidence.seen:
            return  # as text it keeps every digit
        else:
            self._typed = pa.int64()
        words = 0 if means_no_date(evidence) else sum(evidence.gap_words.values())
        if odd := evidence.strays + words:
            log.warning(
                "%s is stored as text, as %d of its cells are unlike the rest.", evidence.name, odd
            )
            return
        self.type = self._typed
        if gaps := evidence.filled - evidence.readable:
            log.info(
                "Gaps: %s cells of %s, which hold a mark or a word in place of a %s",
                *(f"{gaps:,}", evidence.name, evidence.kind),
            )

    def __call__(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        if self.type != pa.string():
            return self._read(cells)
        written = keep_where(pc.not_equal(pc.utf8_trim_whitespace(cells), ""), cells)
        if self._typed != pa.string():
            return pc.coalesce(self._read(cells).cast(pa.string()), written)
        if pc.any(pc.ends_with(written, STORED)).as_py():
            return pc.replace_substring_regex(written, r"^(-?\d+\.\d+)e\+0$", r"\1")
        return written

    def _read(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        if self._mark == "point" and self.type != pa.string():
            with suppress(pa.ArrowInvalid):  # most columns are plain, and need no more than this
                typed = keep_where(pc.not_equal(cells, ""), cells).cast(self._typed)
                return keep_where(pc.is_finite(typed), typed) if typed.type == "double" else typed
        spellings = pa.chunked_array([cells.unique()])
        text = without_gaps(as_text(spellings))
        if self._evidence.kind == Kind.DATE:
            read = moments(text, self._order, self._evidence.last_year)
        else:
            read = WrittenNumbers(text).plain(self._mark)
            if self._typed == pa.int64():
                read = pc.replace_substring_regex(read, r"^(-?)\.0+$|\.0+$", r"\1")
                read = pc.replace_substring_regex(read, r"^-?$", "0")
        return read.cast(self._typed).take(pc.index_in(cells, spellings))


def means_no_date(evidence: Evidence) -> bool:
    """Whether a column's one word must mean that there is no date, as nothing else there can."""
    words = [*evidence.gap_words]
    if evidence.kind != Kind.DATE or len(words) != 1 or words[0] in TRUE_WORDS:
        return False
    is_a_denial = words[0].split()[0] in {"no", "not", "never", "false", "active", "still"}
    return is_a_denial or evidence.blanks + evidence.marks <= evidence.filled / 100


def _is_identifier(evidence: Evidence, is_first: bool) -> bool:
    """Whether as numbers the cells would no longer name the same things: 12.10 is not 12.1."""
    if evidence.kind != Kind.NUMBER:
        return False
    if Sign.ROUNDED in evidence.seen or {Sign.LAST_ZERO, Sign.ONE_DECIMAL} <= evidence.seen:
        return True
    has_prefix = any(unit.isalpha() for unit in evidence.units) and not evidence.fractions
    is_key = is_first or is_named_like_a_key(evidence.name)
    return is_key and (has_prefix or Sign.LAST_ZERO in evidence.seen)
