"""Profiling a file, or the workspace's source."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from churn_pipeline.checks.leakage import judge_column, why_leaky_for
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.features.bands import Banding, as_numbers, band
from churn_pipeline.features.labelled_rows import in_holdout
from churn_pipeline.features.labels import Labels
from churn_pipeline.history.fingerprints import row_hashes
from churn_pipeline.lab.churning_groups import churning_segments
from churn_pipeline.lab.column_profile import band_rates, spread_of
from churn_pipeline.lab.profile import ColumnProfile, Profile
from churn_pipeline.lab.profile_page import profile_page
from churn_pipeline.lab.study_table import StudyTable, Target, study_rows
from churn_pipeline.sources.table import SourceTable
from churn_pipeline.sources.text import PLACEHOLDERS, as_text

log = logging.getLogger(__name__)

STUDIED_ROWS = 200_000
_MOST_CORRELATED, _PAIRED, _PAIR_POINTS = 24, 4, 1500
Mask = NDArray[np.bool_]


def study_source(settings: Settings, source: SourceTable, label: str) -> tuple[StudyTable, int]:
    """Return a sample of the source, without the holdout's labels, and the source's row count."""
    source.require_table()
    label, id_name = map(source.find_column, (label, settings.source.id))
    written, rows = source.sample(label, STUDIED_ROWS)
    if not rows:
        raise UsageError("The source has no rows. Load the customers first.")
    target = Target.read(label, written[label], settings.source.positive)
    target = replace(target, classes=np.where(in_holdout(written[id_name]), -1, target.classes))
    table = study_rows(
        settings.name,
        written,
        target,
        id_name=id_name,
        left_out=dict.fromkeys(settings.columns.ignore, "ignored in churn.toml"),
        known_kinds=settings.columns.features,
        spellings=settings.spellings,
    )
    return table, rows


def study_training_rows(labels: Labels) -> tuple[StudyTable, int]:
    """Return the rows that a model would learn from, for where no column holds the label."""
    training, specs = labels.training()
    kinds = {spec.name: spec.kind for spec in specs}
    draws = np.random.default_rng(0).random(len(training.left))
    fair = training.where(draws * np.quantile(training.weights, 0.9) < training.weights)
    target = Target(label="has left", names=["no", "yes"], classes=fair.left.astype(np.intp))
    rows = fair.rows.select([*kinds])
    kinds |= {name: Kind.NUMBER for name in kinds if pa.types.is_floating(rows[name].type)}
    table = study_rows(
        labels.settings.name, rows, target, id_name=None, left_out={}, known_kinds=kinds
    )
    return table, len(rows)


def write_profile(table: StudyTable, file: Path, source_rows: int | None = None) -> None:
    found = profile(table, source_rows)
    log.debug("Drawing the page")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(profile_page(found), "utf-8")
    log.info("Profiled: %s rows and %d columns", f"{found.rows:,}", table.written.num_columns)
    for column in found.columns:
        if column.leak:
            log.warning("%s %s.", column.name, column.leak)
    log.info("Wrote: %s", file)


def profile(table: StudyTable, source_rows: int | None = None) -> Profile:
    target, count = table.target, len(table.written)
    studied = np.sort(np.random.default_rng(0).permutation(count)[:STUDIED_ROWS])
    rows, written = table.rows.take(studied), table.written.take(studied)
    classes = target.classes[studied] if target else np.full(len(studied), -1)
    members = {name: classes == c for c, name in enumerate(target.names)} if target else {}
    # With more than two classes, rates are those of the last.
    known, left = classes >= 0, [*members.values()][-1] if target else classes >= 0
    outcome = f"{target.label} = {target.names[-1]}" if target else None

    used = [name for name in table.kinds if name not in table.left_out]
    bandings = {name: band(rows[name], table.kinds[name]) for name in used}
    columns = [
        _column(table, name, rows[name], written[name], bandings.get(name), members, left, known)
        for name in table.kinds
    ]
    honest = [c for c in columns if not (c.left_out or c.leak)]
    numeric = sorted(
        (c for c in honest if c.kind != Kind.CATEGORY and c.distinct > 1),
        key=lambda column: -(column.strength or 0),
    )
    numbers = pd.DataFrame({c.name: as_numbers(rows[c.name]) for c in numeric[:_MOST_CORRELATED]})
    if outcome:
        numbers[outcome] = np.where(known, left, np.nan)
    points = _pair_points(members, len(rows))
    paired = [column.name for column in numeric if column.kind == Kind.NUMBER][:_PAIRED]
    labelled = {c.name: replace(b := bandings[c.name], codes=b.codes[known]) for c in honest}
    return Profile(
        subject=table.name,
        rows=source_rows or count,
        studied_rows=len(studied),
        read_rows=count,
        repeated_rows=_repeats(table.written),
        lookalike_rows=_repeats(table.rows.select(used)) if used else 0,
        outcome=outcome,
        rate=float(left[known].mean()) if known.any() else None,
        classes={name: int(of_class.sum()) for name, of_class in members.items()},
        columns=columns,
        correlations=numbers[:: len(numbers) // 50_000 + 1].corr("spearman").to_dict("list"),
        pair_values={name: as_numbers(rows[name])[points].tolist() for name in paired},
        pair_classes=[target.names[c] if target else "all" for c in classes[points]],
        segments=churning_segments(labelled, left[known], outcome)
        if outcome and left.any()
        else [],
    )


def _column(
    table: StudyTable,
    name: str,
    values: pa.ChunkedArray,
    written: pa.ChunkedArray,
    banding: Banding | None,
    members: dict[str, Mask],
    left: Mask,
    known: Mask,
) -> ColumnProfile:
    kind = table.kinds[name]
    text = as_text(written) if pa.types.is_string(written.type) else written
    placeholders: dict[str, int] = {}
    if pa.types.is_string(text.type):
        found = text.filter(pc.is_in(pc.utf8_lower(text), pa.array(PLACEHOLDERS)))
        placeholders = {c["values"]: c["counts"] for c in found.value_counts().to_pylist()}
    strength = leak = None
    if known.any() and name != table.id and values.null_count < len(values):
        strength, _ = judge_column(values.filter(known), left[known])
        classes = np.argmax([*members.values()], axis=0)
        leak = why_leaky_for(values.filter(known), classes[known])
    has_spread = banding is not None and kind in {Kind.NUMBER, Kind.DATE}
    boxes = members or {"all": np.ones(len(values), bool)}
    return ColumnProfile(
        name=name,
        kind=kind,
        distinct=pc.count_distinct(values).as_py(),
        gaps=text.null_count,
        placeholders=placeholders,
        unreadable=max(values.null_count - text.null_count - sum(placeholders.values()), 0),
        left_out=table.left_out.get(name),
        leak=leak,
        strength=strength,
        spread=spread_of(as_numbers(values), kind, boxes) if has_spread else None,
        bands=band_rates(banding, left, known) if banding else [],
    )


def _repeats(rows: pa.Table) -> int:
    return len(rows) - len(np.unique(row_hashes(rows)))


def _pair_points(members: dict[str, Mask], rows: int) -> NDArray[np.intp]:
    """As many of each class as it has, up to an even share, so that a rare one can be seen."""
    random, classes = np.random.default_rng(0), [*members.values()] or [np.ones(rows, bool)]
    share = _PAIR_POINTS // len(classes)
    return np.concatenate([random.permutation(np.flatnonzero(c))[:share] for c in classes])
