"""Building a model version: its rows, its network, its drift reference and its card."""

import logging
import time
from importlib.metadata import version as installed_version

import numpy as np

from churn_pipeline.checks.leakage import judge_column, why_leaky
from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.domain.settings import Settings
from churn_pipeline.features.labelled_rows import LabelledRows
from churn_pipeline.features.labels import Labels
from churn_pipeline.history.fingerprints import sketch_labelled
from churn_pipeline.modeling.explainer_fitting import fit_explainer
from churn_pipeline.modeling.metrics import Scores, recall_in_top
from churn_pipeline.modeling.model_store import Card, ModelStore, TrainingData
from churn_pipeline.modeling.recency import oldest_useful_day
from churn_pipeline.modeling.task import Sample, Task
from churn_pipeline.modeling.versions import REFERENCE_FILE, Reference
from churn_pipeline.modeling.watching import Watched, usual_values
from churn_pipeline.store.requests import TrainingRequest

log = logging.getLogger(__name__)

FEWEST_OF_EACH_CLASS = 10
FEW_HELD_OUT_LEAVERS = 100
BEYOND_DOUBT = 4  # standard errors
CALIBRATION_DATES = 6
_LIBRARIES = ("churn-pipeline", "keras", "scikit-learn", "onnxruntime")


def _require_enough(settings: Settings, training: LabelledRows) -> None:
    leavers, stayers = training.leaver_count, training.where(~training.left).customer_count
    if min(leavers, stayers) < FEWEST_OF_EACH_CLASS:
        raise ChurnError(
            f"Outside the holdout, {settings.source.label_column} marks {leavers:,} "
            f"leavers and {stayers:,} stayers; training needs at least {FEWEST_OF_EACH_CLASS} of "
            "each. Add past customers to the table, or check source.positive in churn.toml."
        )


def _require_no_leak(labels: Labels, training: LabelledRows) -> None:
    """Refuse a leaky model, which would pass the gate with ease and never be replaced."""
    definition, history = labels.definition, labels.history
    if definition.horizon and not history.unchecked_dates():
        return  # the pipeline's own snapshots were taken before anyone knew
    if not definition.features:
        raise ChurnError(
            "Every column is changed by leaving, so there is nothing to learn from until the "
            "stored history has matured. `churn status` estimates that date."
        )
    for name in definition.features:
        values, left = training.rows[name], training.left
        if name not in (*labels.settings.columns.trusted, history.leaving.column) and (
            why := judge_column(values, left)[1] if definition.horizon else why_leaky(values, left)
        ):
            home = "ignore" if definition.horizon else "changed_by_leaving"
            raise ChurnError(
                f"{name} {why}. Add it to columns.{home} in churn.toml or, if it is known before "
                "a customer leaves, to columns.trusted."
            )


def _recent_enough(training: LabelledRows, task: Task) -> LabelledRows:
    if training.days.min() == training.days.max():
        return training
    start = oldest_useful_day(task.encode(Sample.labelled(training))[1], training.days, task.seed)
    if start > training.days.min():
        log.info(
            "History: learning from %s on, as customers used to leave for other reasons", start
        )
    return training.where(training.days >= start)


def _says_too_little(holdout: LabelledRows, scores: Scores, share: float) -> bool:
    """Whether the test against chance needs cross-validation, which costs four more fits."""
    leavers = holdout.effective_leavers
    if not 0 < leavers < FEW_HELD_OUT_LEAVERS:
        return not leavers
    lead = recall_in_top(holdout.left, scores, share, holdout.weights) - share
    return bool(lead < BEYOND_DOUBT * np.sqrt(share * (1 - share) / leavers))


def build_version(
    labels: Labels, files: ModelStore, version: str, request: TrainingRequest
) -> Card:
    settings, snapshot, definition = labels.settings, labels.history.snapshot, labels.definition
    log.debug("Gathering the training rows")
    training, specs = labels.training()
    as_of, kinds = snapshot.manifest.as_of, {spec.name: spec.kind for spec in specs}
    _require_enough(settings, training)
    snapshot.require_current_customers()
    _require_no_leak(labels, training)

    log.debug("Starting TensorFlow")
    from churn_pipeline.modeling.backend import on_device
    from churn_pipeline.modeling.training import cross_validated_recall, train

    started = time.perf_counter()
    share = settings.at_risk.size.gate_share(snapshot.manifest.current_customers)
    task = Task(kinds=kinds, as_of=as_of, recipe=settings.recipe, seed=settings.training.seed)
    training = _recent_enough(training, task)
    is_recent = training.days >= np.unique(training.days)[-CALIBRATION_DATES:][0]
    sample, recent = Sample.labelled(training), training.where(is_recent)
    with on_device(settings.training.device) as device, files.building(version) as folder:
        trained = train(sample, task, np.flatnonzero(is_recent) if recent.left.any() else None)
        holdout = labels.holdout(specs)
        is_unsure = _says_too_little(holdout, trained.predict(holdout.rows, as_of), share)
        cross_validated = cross_validated_recall(sample, task, share) if is_unsure else None

        log.debug("Exporting the model")
        served = trained.save(folder, training.rows.slice(0, 2000), as_of)
        log.debug("Learning to explain it")
        current = Watched.of(served, specs, labels.history, settings.columns.clocks)
        fit_explainer(served, current.matrix, task.seed).save(folder)
        histograms, drift_weights = current.reference()
        reference = Reference(
            histograms=histograms,
            drift_weights=drift_weights,
            usual={name: usual_values(current.plain[name], kind) for name, kind in kinds.items()},
            recall_cutoffs=trained.recall_cutoffs,
            sketches={}
            if definition.horizon
            else sketch_labelled(snapshot, settings.columns.features),
        )
        (folder / REFERENCE_FILE).write_text(reference.model_dump_json(), "utf-8")
        level = recent if recent.left.any() else training
        card = Card(
            model_version=version,
            trigger=request.trigger,
            trigger_reason=request.reason,
            data=TrainingData(
                snapshot_id=snapshot.folder.name,
                as_of=as_of,
                rows=len(training.left),
                customers=training.customer_count,
                leavers=training.leaver_count,
                churn_rate=np.average(level.left, weights=level.weights),
                dated_from=training.days.min().item(),
                dated_to=training.days.max().item(),
            ),
            definition=definition,
            features=specs,
            recipe_name=settings.training.recipe,
            recipe=settings.recipe.model_dump(mode="json"),
            seed=task.seed,
            min_recall=settings.gate.min_recall,
            device=device,
            epochs=trained.epochs,
            seconds=round(time.perf_counter() - started, 1),
            libraries={name: installed_version(name) for name in _LIBRARIES},
            list_size=settings.at_risk.size,
            list_share=share,
            cross_validated_recall=cross_validated,
        )
        files.write_card(card, folder)
    return card
