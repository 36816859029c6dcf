"""Measure drift, and decide whether a challenger should be trained."""

import logging
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from churn_pipeline.checks.drift import SCORES, Histogram, weights_by_use
from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.schema import origin
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.modeling.encoding import Column, Matrix
from churn_pipeline.modeling.inference import ServedModel
from churn_pipeline.pipeline.champion import UnusableModelError, Version, open_version
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.history import with_history
from churn_pipeline.pipeline.retraining import act_on, consider_retraining
from churn_pipeline.store.runs import Run

log = logging.getLogger(__name__)

# Drift must fall this far under the threshold to be over, or its alert would flap.
CALM_SHARE = 0.7
_IMPORTANCE_ROWS = 4000


def drift_reference(
    context: Context, model: ServedModel, snapshot: Snapshot
) -> tuple[dict[str, Histogram], dict[str, float]]:
    """Today's histograms, and how much a shift in each column matters to this model."""
    columns, matrix = _watched(context, model, snapshot)
    matrix = np.random.default_rng(0).permutation(matrix)[:_IMPORTANCE_ROWS]
    scores, importance = model.probabilities(matrix), {}
    for name in columns.keys() - {SCORES}:
        places, shuffled = _places(model, snapshot, [name]), matrix.copy()
        shuffled[:, places] = np.roll(matrix, len(matrix) // 2, axis=0)[:, places]
        importance[name] = float(np.abs(model.probabilities(shuffled) - scores).mean())
    histograms = {name: Histogram.of(values) for name, values in columns.items()}
    return histograms, weights_by_use(dict(sorted(importance.items()))) | {SCORES: 1}


def _places(model: ServedModel, snapshot: Snapshot, columns: Collection[str]) -> list[int]:
    """Of these columns and what is derived from them, in the model's input."""
    pairs = zip(model.encoder.features, model.encoder.places, strict=True)
    kinds = snapshot.manifest.kinds
    return [place for f, places in pairs if origin(f.name, kinds) in columns for place in places]


def _watched(
    context: Context, model: ServedModel, snapshot: Snapshot
) -> tuple[dict[str, Column], Matrix]:
    """A sample's columns and scores, and its input, with the clocks stopped in both."""
    manifest, clocks = snapshot.manifest, context.settings.columns.clocks
    sample = with_history(context, snapshot, model.encoder.names)(snapshot.sample)
    matrix = model.encoder.encode(sample, manifest.as_of)
    matrix[:, _places(model, snapshot, clocks)] = 0
    plain = model.encoder.plain(sample, manifest.as_of)
    columns = {n: values for n, values in plain.items() if n in manifest.kinds and n not in clocks}
    return columns | {SCORES: pa.array(model.probabilities(matrix), pa.float64())}, matrix


def check_drift(context: Context, run_id: str, *, retrain: bool = False) -> bool:
    """Record drift and any request to retrain. Says whether training is wanted."""
    if context.is_published(run_id):
        return False
    with context.stage(run_id, "drift") as run:
        log.debug("Measuring drift")
        snapshot = context.snapshot(run.snapshot_id)
        champion = _champion(context, run, context.store.state().champion)
        effects = _effect_sizes(context, champion, snapshot) if champion else {}
        context.runs.update(run_id, drift=effects)
        drifted = _report(context, run, effects)
        if run.is_past:
            log.info("Training: none, as this run is for a past date")
            return False

        def drift_since(version: Version) -> tuple[str, ...]:
            if version is champion or not drifted:
                return drifted
            return _drifted(context, _effect_sizes(context, version, snapshot))

        decision = consider_retraining(
            context, snapshot, champion, forced=retrain, drift_since=drift_since
        )
        return act_on(context, decision, dry_run=run.dry_run)


def _champion(context: Context, run: Run, name: str | None) -> Version | None:
    try:
        champion = open_version(context, name) if name else None
    except UnusableModelError as error:
        log.warning("The champion %s.", error)
        if not run.dry_run:
            alert = Alert(AlertKind.CHAMPION_UNUSABLE, f"The champion {error}.")
            context.alerts.add(alert, run.run_id)
        return None
    context.alerts.resolve(AlertKind.CHAMPION_UNUSABLE)
    return champion


def _effect_sizes(context: Context, version: Version, snapshot: Snapshot) -> dict[str, float]:
    (columns, _), reference = _watched(context, version.model, snapshot), version.reference
    return {
        name: round(histogram.effect_size(columns[name]) * reference.drift_weights[name], 3)
        for name, histogram in reference.histograms.items()
        if name in columns
    }


def _drifted(context: Context, effects: dict[str, float], share: float = 1) -> tuple[str, ...]:
    threshold = share * context.settings.training.drift_threshold
    largest_first = sorted(effects, key=effects.__getitem__, reverse=True)
    return tuple(name for name in largest_first if effects[name] >= threshold)


def _report(context: Context, run: Run, effects: dict[str, float]) -> tuple[str, ...]:
    drifted = _drifted(context, effects)
    sizes = ", ".join(f"{name} ({effects[name]:.2f})" for name in drifted)
    if effects:
        log.info("Drift: %s", sizes or f"none (largest effect size {max(effects.values()):.2f})")
    if not run.is_real:
        return drifted
    if drifted:
        message = f"Customers have shifted since the champion was trained. Effect sizes: {sizes}."
        context.alerts.add(Alert(AlertKind.DRIFT, message), run.run_id)
    elif not _drifted(context, effects, CALM_SHARE):
        context.alerts.resolve(AlertKind.DRIFT)
    return drifted
