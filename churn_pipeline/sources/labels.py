"""Telling which value of a label column means "has left"."""

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.sources.text import FALSE_WORDS, TRUE_WORDS
from churn_pipeline.sources.values import label_text

MOST_LABEL_VALUES = 20
_TRUE, _FALSE = set(TRUE_WORDS), set(FALSE_WORDS)


def choose_positive(name: str, values: pa.ChunkedArray, written: str | None) -> str:
    """The label value that means "has left"."""
    found = set(pc.unique(label_text(values)).drop_null().to_pylist())
    if not found:
        raise UsageError(f"{name} is empty in every row. Choose the column that marks leavers.")
    if len(found) > MOST_LABEL_VALUES:
        raise UsageError(
            f"{name} has {len(found):,} different values; a label has a few, such as 0 and 1. "
            "Choose the column that marks leavers."
        )
    listing = ", ".join(sorted(found))
    if len(found & _TRUE) > 1:
        raise UsageError(f"{name} spells yes in several ways ({listing}). Keep to one of them.")
    if written is None:
        if found <= _FALSE:
            raise UsageError(f"{name} marks no leavers (only {listing}). A model needs some.")
        if not found <= _TRUE | _FALSE:
            raise UsageError(
                f"{name} has the values {listing}. Say which means 'has left' with --positive."
            )
        written = "true"
    wanted = str(label_text(pa.chunked_array([[written]]))[0].as_py())
    synonyms = next((words for words in (_TRUE, _FALSE) if wanted in words), {wanted})
    matches = {wanted} & found or synonyms & found
    if len(matches) != 1:
        raise UsageError(f'No row has {name} = "{written}". Set --positive to one of: {listing}.')
    if len(found) == 1:
        raise UsageError(f"{name} marks only leavers. A model needs customers who stayed too.")
    return str(matches.pop())
