"""Measure drift, and decide whether a challenger should be trained."""

import logging
from datetime import date

import pyarrow as pa

from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.ingest.snapshots import Snapshot
from churn_pipeline.modeling.features import Column
from churn_pipeline.modeling.inference import ServedModel
from churn_pipeline.quality.drift import SAMPLE_ROWS, SCORES
from churn_pipeline.stages.champion import UnusableModelError, Version, open_version
from churn_pipeline.stages.context import Context
from churn_pipeline.stages.retraining import act_on, consider_retraining
from churn_pipeline.storage.runs import Run

log = logging.getLogger(__name__)

# Drift must fall this far under the threshold to be over, or its alert would flap.
CALM_SHARE = 0.7


def watched_columns(model: ServedModel, sample: pa.Table, as_of: date) -> dict[str, Column]:
    scores = pa.array(model.predict(sample, as_of), pa.float64())
    return model.encoder.plain(sample, as_of) | {SCORES: scores}


def check_drift(context: Context, run_id: str, *, retrain: bool = False) -> bool:
    """Record drift and any request to retrain. Says whether training is wanted."""
    if context.is_published(run_id):
        return False
    with context.stage(run_id, "drift") as run:
        log.debug("Measuring drift")
        snapshot = context.snapshot(run.snapshot_id)
        champion = _champion(context, run, context.store.state().champion)
        effects = _effect_sizes(champion, snapshot) if champion else {}
        context.runs.update(run_id, drift=effects)
        drifted = _report(context, run, effects)
        if run.is_replay:
            log.info("Training: none, as this run replays a past date")
            return False

        def drift_since(version: Version) -> tuple[str, ...]:
            if version is champion or not drifted:
                return drifted
            return _drifted(context, _effect_sizes(version, snapshot))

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


def _effect_sizes(version: Version, snapshot: Snapshot) -> dict[str, float]:
    sample = snapshot.sample_current(SAMPLE_ROWS)
    columns = watched_columns(version.model, sample, snapshot.manifest.as_of)
    return {
        name: round(histogram.effect_size(columns[name]), 3)
        for name, histogram in version.reference.histograms.items()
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
    if run.dry_run or run.is_replay:
        return drifted
    if drifted:
        message = f"Customers have shifted since the champion was trained. Effect sizes: {sizes}."
        context.alerts.add(Alert(AlertKind.DRIFT, message), run.run_id)
    elif not _drifted(context, effects, CALM_SHARE):
        context.alerts.resolve(AlertKind.DRIFT)
    return drifted
