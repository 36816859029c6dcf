"""A table as `churn profile` and `churn compare` see it: from a file, or from the workspace."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.domain.errors import UsageError, find_name
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Spelling
from churn_pipeline.sources.column_kinds import READABLE, infer_kind, why_useless
from churn_pipeline.sources.column_names import is_named_like_an_id
from churn_pipeline.sources.files import FileOptions, read_file
from churn_pipeline.sources.labels import MOST_LABEL_VALUES, choose_positive
from churn_pipeline.sources.spellings import evidence_of
from churn_pipeline.sources.values import conform, label_text

log = logging.getLogger(__name__)
_JUDGED_ROWS = 50_000


@dataclass(frozen=True, kw_only=True)
class FileStudy:
    file: Path
    options: FileOptions
    label: str | None = None
    positive: str | None = None
    id: str | None = None
    ignore: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Target:
    label: str
    names: list[str]  # with two, the second is the one to be found
    classes: NDArray[np.intp]  # -1 where it is not known

    @classmethod
    def read(cls, label: str, values: pa.ChunkedArray, positive: str | None) -> "Target":
        text = label_text(values).cast(pa.string())
        names = sorted(text.unique().drop_null().to_pylist())
        if positive is None and 2 < len(names) <= MOST_LABEL_VALUES:
            classes = pc.index_in(text, pa.array(names))
        else:
            positive = choose_positive(label, values, positive)
            others = [name for name in names if name != positive]
            names = [others[0] if len(others) == 1 else f"not {positive}", positive]
            classes = pc.equal(text, positive).cast(pa.int32())
        return cls(label=label, names=names, classes=np.asarray(classes.fill_null(-1), np.intp))


@dataclass(frozen=True, kw_only=True)
class StudyTable:
    name: str
    written: pa.Table  # every column, as it came
    rows: pa.Table  # all but the label, each conformed to its kind
    kinds: dict[str, Kind]
    left_out: dict[str, str]  # columns that are no use to a model, and why
    id: str | None
    target: Target | None


def study_file(study: FileStudy) -> StudyTable:
    log.debug("Reading %s", study.file.name)
    written = read_file(study.file, study.options)

    def column(name: str) -> str:
        return find_name(name, written.column_names, "column")

    if study.positive and not study.label:
        raise UsageError("--positive needs --label, the column that holds that value.")
    label = column(study.label) if study.label else None
    return study_rows(
        study.file.name,
        written,
        Target.read(label, written[label], study.positive) if label else None,
        id_name=column(study.id) if study.id else _likely_id(written, label),
        left_out={column(name): "as asked" for name in study.ignore},
    )


def _likely_id(written: pa.Table, label: str | None) -> str | None:
    """The most varied column named like an id, unless it has too few values to be customers."""
    named = [name for name in written.column_names if is_named_like_an_id(name) and name != label]
    distinct = {name: pc.count_distinct(written[name]).as_py() for name in named}
    likely = [name for name in named if distinct[name] >= max(len(written) / 50, 30)]
    return max(likely, key=distinct.__getitem__, default=None)


def _words_for_gaps(name: str, values: pa.ChunkedArray) -> Spelling | None:
    if values.type == pa.string() and (found := evidence_of(name, values)).is_mostly_readable(
        READABLE
    ):
        return Spelling(gaps=tuple(found.gap_words))
    return None


def study_rows(
    name: str,
    written: pa.Table,
    target: Target | None,
    *,
    id_name: str | None,
    left_out: dict[str, str],
    known_kinds: dict[str, Kind] | None = None,
    spellings: dict[str, Spelling] | None = None,
) -> StudyTable:
    known_kinds, kinds, columns = known_kinds or {}, {}, {}
    left_out = left_out | ({id_name: "the id"} if id_name else {})
    judged = np.unique(np.linspace(0, len(written) - 1, _JUDGED_ROWS).astype(int))
    for column in written.column_names:
        if target and column == target.label:
            continue
        some = written[column].take(judged)
        spelling = (spellings or {}).get(column) or _words_for_gaps(column, some)
        kinds[column] = known_kinds.get(column) or infer_kind(some, spelling)
        columns[column], _ = conform(written[column], kinds[column], spelling=spelling, name=column)
        why = why_useless(column, columns[column], kinds[column], len(written))
        if why and column not in known_kinds:
            left_out.setdefault(column, why)
    return StudyTable(
        name=name,
        written=written,
        rows=pa.table(columns),
        kinds=kinds,
        left_out=left_out,
        id=id_name,
        target=target,
    )
