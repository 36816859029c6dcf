"""The labelled rows that recipes are compared on, and the groups that no split may divide."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from churn_pipeline.checks.leakage import why_leaky_for
from churn_pipeline.domain.errors import UsageError, find_name
from churn_pipeline.domain.schema import Kind
from churn_pipeline.features.copies import originals
from churn_pipeline.features.labels import Labels
from churn_pipeline.history.fingerprints import row_hashes
from churn_pipeline.lab.study_table import StudyTable
from churn_pipeline.modeling.examples import Places
from churn_pipeline.modeling.task import Sample


@dataclass(frozen=True, kw_only=True)
class ContestRows:
    name: str
    label: str
    classes: list[str]
    sample: Sample
    kinds: dict[str, Kind]
    as_of: date
    notes: list[str]
    is_of_workspace: bool = False
    is_redundant: bool = False  # see `Examples`


def of_file(table: StudyTable, trusted: Collection[str] = ()) -> ContestRows:
    if table.target is None:
        raise UsageError("Say which column to predict, with --label.")
    known = table.target.classes >= 0
    rows, classes = table.rows.filter(known), table.target.classes[known]
    left_out = dict(table.left_out)
    trusted = [find_name(name, [*table.kinds], "column") for name in trusted]
    for name in table.kinds:
        if name in trusted:
            left_out.pop(name, None)
        elif name not in left_out and (why := why_leaky_for(rows[name], classes)):
            left_out[name] = f"{why}, though --trust would keep it"
    kinds = {name: kind for name, kind in table.kinds.items() if name not in left_out}
    listing = "; ".join(f"{name}: {why}" for name, why in left_out.items())
    if not kinds:
        raise UsageError(f"No column is left to learn from ({listing}). Add some to the file.")
    notes = [f"Left out {listing}."] if left_out else []
    if table.id is None and "identifier" not in listing:
        notes.append("No id was found. If a customer has several rows, name it with --id.")
    if not known.all():
        notes.append(f"Left out {(~known).sum():,} rows that have no label.")
    ids = table.written[table.id].filter(known) if table.id else None
    features = rows.select([*kinds])
    return ContestRows(
        name=table.name,
        label=table.target.label,
        classes=table.target.names,
        sample=Sample.of(features, classes, _groups(features, classes, ids)),
        kinds=kinds,
        as_of=date.today(),
        notes=notes,
    )


def of_workspace(labels: Labels) -> ContestRows:
    if labels.idle_since:
        raise UsageError(
            f"There is nothing to compare recipes on yet: {labels.shortfall()}. That should be on "
            f"{labels.expected_on()[0]} or later."
        )
    training, specs = labels.training()
    kinds, source = {spec.name: spec.kind for spec in specs}, labels.settings.source
    features = training.rows.select([*kinds])
    return ContestRows(
        name=labels.settings.name,
        label=source.label_column,
        classes=["stayed", "left"],
        sample=replace(
            Sample.labelled(training),
            groups=_groups(features, training.left, training.rows[source.id]),
        ),
        kinds=kinds,
        as_of=labels.history.snapshot.manifest.as_of,
        notes=["The gate's holdout takes no part in this."],
        is_of_workspace=True,
        is_redundant=any(spec.table for spec in specs),
    )


def _groups(
    features: pa.Table, classes: NDArray[np.generic], ids: pa.ChunkedArray | None
) -> Places:
    """Rows are of one group if their features are identical or copied, or if they share an id."""
    places = np.arange(len(features))
    keys = [row_hashes(features), originals(features, classes)]
    if ids is not None:
        codes = pc.index_in(ids, ids.unique().drop_null()).fill_null(-1).to_numpy()
        keys.append(np.where(codes < 0, len(places) + places, codes))
    firsts = []
    for key in keys:
        _, first, of_row = np.unique(key, return_index=True, return_inverse=True)
        firsts.append(first[of_row])
    links = (np.tile(places, len(keys)), np.concatenate(firsts))
    graph = coo_array((np.ones(len(links[0]), bool), links), shape=(len(places), len(places)))
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)
