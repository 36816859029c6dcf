"""Settle who the champion is, measure drift, and decide whether a challenger should be trained."""

import logging

from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.decisions import DecisionKind
from churn_pipeline.domain.run_kind import RunKind
from churn_pipeline.features.labels import Labels
from churn_pipeline.modeling.versions import Models, UnusableModelError, Version
from churn_pipeline.modeling.watching import Watched
from churn_pipeline.pipeline.notices import report_on_champion
from churn_pipeline.pipeline.retraining import act_on, consider_retraining
from churn_pipeline.store.decisions import PIPELINE
from churn_pipeline.store.runs import Run
from churn_pipeline.store.store import Store

log = logging.getLogger(__name__)

# Drift must fall this far under the threshold to be over, or its alert would flap.
CALM_SHARE = 0.7


def check_drift(models: Models, labels: Labels, run: Run, *, retrain: bool) -> bool:
    """Record drift and any request to retrain, and return whether training is wanted."""
    log.debug("Measuring drift")
    store, threshold = models.store, models.settings.training.drift_threshold
    champion = _settle_champion(models, run)
    effects = _effect_sizes(champion, labels) if champion else {}
    store.runs.update(run.run_id, drift=effects)
    drifted = _drifted(effects, threshold)
    _report(store, run, effects, threshold)
    if store.runs.is_past(run):
        log.info("Training: none, as this run is for a past date")
        return False

    def drift_since(version: Version) -> tuple[str, ...]:
        if not drifted or (champion and version.name == champion.name):
            return drifted
        return _drifted(_effect_sizes(version, labels), threshold)

    decision = consider_retraining(models, labels, forced=retrain, drift_since=drift_since)
    if run.kind == RunKind.DRY:
        log.info(
            "Training: %s %s", "would be due, as" if decision.trigger else "none;", decision.reason
        )
        return False
    return act_on(store.requests, decision)


def _settle_champion(models: Models, run: Run) -> Version | None:
    store = models.store
    state, name = store.tables.state(), models.champion_name()
    try:
        champion = models.open(name) if name else None
    except UnusableModelError as error:
        log.warning("The champion %s.", error)
        if run.kind.observes:
            store.alerts.add(
                Alert(AlertKind.CHAMPION_UNUSABLE, f"The champion {error}."), run.run_id
            )
        return None
    if name and name != state.champion:
        log.info("Champion: %s again, as it was trained on the labels and columns in use now", name)
        if run.kind.observes:
            store.registry.crown(name, seen=state, how=DecisionKind.REINSTATED, by=PIPELINE)
    if run.kind.observes:
        store.alerts.resolve(AlertKind.CHAMPION_UNUSABLE)
        report_on_champion(store, champion, run.run_id)
    return champion


def _effect_sizes(version: Version, labels: Labels) -> dict[str, float]:
    clocks, reference = labels.settings.columns.clocks, version.reference
    columns = Watched.of(version.model, version.specs, labels.history, clocks).columns()
    return {
        name: round(histogram.effect_size(columns[name]) * reference.drift_weights[name], 3)
        for name, histogram in reference.histograms.items()
        if name in columns
    }


def _drifted(effects: dict[str, float], threshold: float) -> tuple[str, ...]:
    largest_first = sorted(effects, key=effects.__getitem__, reverse=True)
    return tuple(name for name in largest_first if effects[name] >= threshold)


def _report(store: Store, run: Run, effects: dict[str, float], threshold: float) -> None:
    sizes = ", ".join(f"{name} ({effects[name]:.2f})" for name in _drifted(effects, threshold))
    if effects:
        log.info("Drift: %s", sizes or f"none (largest effect size {max(effects.values()):.2f})")
    if not run.kind.observes:
        return
    if sizes:
        message = f"Customers have shifted since the champion was trained. Effect sizes: {sizes}."
        store.alerts.add(Alert(AlertKind.DRIFT, message), run.run_id)
    elif not _drifted(effects, CALM_SHARE * threshold):
        store.alerts.resolve(AlertKind.DRIFT)
