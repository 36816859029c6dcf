"""Building a model version: its rows, its network, its drift reference and its card."""

import logging
import time
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from churn_pipeline.checks.leakage import judge_column, why_leaky
from churn_pipeline.checks.leaky_pairs import leaky_pairs
from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.domain.feature_spec import FeatureSpec
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.features.events import can_leave
from churn_pipeline.features.labelled_rows import LabelledRows
from churn_pipeline.features.labels import Labels
from churn_pipeline.history.fingerprints import sketch_labelled
from churn_pipeline.modeling.baselines import baseline_scores, rival
from churn_pipeline.modeling.encoding import Encoder, plain_values
from churn_pipeline.modeling.examples import folds
from churn_pipeline.modeling.explainer_fitting import fit_explainer
from churn_pipeline.modeling.idle_rule import expected_cutoffs, idle_feature
from churn_pipeline.modeling.inference import ServedModel
from churn_pipeline.modeling.metrics import Scores, recall_in_top
from churn_pipeline.modeling.model_store import Card, Distillation, Level, ModelStore, TrainingData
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
    if definition.horizon and not (history.unchecked_dates() or labels.settings.columns.fixed):
        return  # the pipeline's own snapshots were taken before anyone knew
    if not definition.features:
        raise ChurnError(
            "Every column is changed by leaving, so there is nothing to learn from until the "
            "stored history has matured. `churn status` estimates that date."
        )
    left, exempt = training.left, (*labels.settings.columns.trusted, history.leaving.column)
    kinds = {name: kind for name, kind in labels.columns.items() if name not in exempt}
    leaks = {
        name: judge_column(training.rows[name], left)[1]
        if definition.horizon
        else why_leaky(training.rows[name], left)
        for name in kinds
    }
    for name, why in (
        leaks if any(leaks.values()) else leaky_pairs(training.rows, left, kinds)
    ).items():
        if why:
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


def _sets_the_level(
    days: NDArray[np.datetime64], as_of: date, *, has_seasons: bool
) -> NDArray[np.bool_]:
    """Return the latest rows or, of a log, fewer of those and this season's of a year ago."""
    in_season = has_seasons & (np.abs((np.datetime64(as_of) - days).astype(int) - 350) <= 46)
    latest = np.unique(days)[-(CALIBRATION_DATES // 2 if in_season.any() else CALIBRATION_DATES) :]
    return np.asarray(in_season | (days >= latest[0]))


def _says_too_little(holdout: LabelledRows, scores: Scores, share: float) -> bool:
    """Whether the test against chance needs cross-validation, which costs four more fits."""
    leavers = holdout.effective_leavers
    if not 0 < leavers < FEW_HELD_OUT_LEAVERS:
        return not leavers
    lead = recall_in_top(holdout.left, scores, share, holdout.weights) - share
    return bool(lead < BEYOND_DOUBT * np.sqrt(share * (1 - share) / leavers))


def cross_validate(sample: Sample, task: Task, share: float) -> float:
    """Return the share of leavers in the top `share` of a fold that their model did not see."""
    from churn_pipeline.modeling.training import train

    recalls = []
    for seen, unseen in folds(sample.classes, sample.groups, 4, task.seed):
        judged = sample.take(unseen)
        scores = train(sample.take(seen), task).predict(judged.rows, task.as_of)
        recalls.append(recall_in_top(judged.classes == 1, scores, share, judged.weights))
    return float(np.mean(recalls))


def build_version(
    labels: Labels, files: ModelStore, version: str, request: TrainingRequest, level: Level | None
) -> Card:
    """Write a version's files. `level` is what the champion has needed, if this will too."""
    settings, snapshot = labels.settings, labels.history.snapshot
    snapshot.require_current_customers()
    share = settings.at_risk.size.gate_share(snapshot.manifest.current_customers)
    with files.building(version) as folder:
        started = time.perf_counter()
        learned = (
            _rank_by_idleness(labels, folder)
            if labels.idle_since
            else _learn(labels, folder, share, level)
        )
        log.debug("Learning to explain it")
        current = Watched.of(learned.model, learned.specs, labels.history, settings.columns.clocks)
        fit_explainer(learned.model, current.matrix, settings.training.seed).save(folder)
        histograms, drift_weights = current.reference()
        reference = Reference(
            histograms=histograms,
            drift_weights=drift_weights,
            usual={s.name: usual_values(current.plain[s.name], s.kind) for s in learned.specs},
            recall_cutoffs=learned.recall_cutoffs,
            sketches={}
            if labels.from_history
            else sketch_labelled(snapshot, settings.columns.features),
        )
        (folder / REFERENCE_FILE).write_text(reference.model_dump_json(), "utf-8")
        card = Card(
            model_version=version,
            trigger=request.trigger,
            trigger_reason=request.reason,
            definition=labels.definition,
            features=learned.specs,
            recipe_name=settings.training.recipe,
            recipe=settings.recipe.model_dump(mode="json"),
            seed=settings.training.seed,
            min_recall=settings.gate.min_recall,
            seconds=round(time.perf_counter() - started, 1),
            libraries={name: installed_version(name) for name in _LIBRARIES},
            list_size=settings.at_risk.size,
            list_share=share,
            counts_copies_once=True,
            **learned.for_the_card,
        )
        files.write_card(card, folder)
    return card


@dataclass(frozen=True)
class _Learned:
    model: ServedModel
    specs: list[FeatureSpec]
    recall_cutoffs: list[float]
    for_the_card: dict[str, Any]


def _learn(labels: Labels, folder: Path, share: float, level: Level | None) -> _Learned:
    log.debug("Gathering the training rows")
    settings, (training, specs) = labels.settings, labels.training()
    as_of, kinds = labels.history.snapshot.manifest.as_of, {spec.name: spec.kind for spec in specs}
    _require_enough(settings, training)
    _require_no_leak(labels, training)
    log.debug("Starting TensorFlow")
    from churn_pipeline.modeling.backend import on_device
    from churn_pipeline.modeling.training import train

    task = Task(
        kinds=kinds,
        as_of=as_of,
        recipe=settings.recipe,
        seed=settings.training.seed,
        is_redundant=any(spec.table for spec in specs),
    )
    training = _recent_enough(training, task)
    is_recent = _sets_the_level(training.days, as_of, has_seasons=task.is_redundant)
    is_recent |= not training.left[is_recent].any()
    sample, shift = Sample.labelled(training), level.shift if level else 0
    with on_device(settings.training.device) as device:
        trained = train(sample, task, np.flatnonzero(is_recent), shift)
        holdout = labels.holdout(specs)
        holdout = holdout.where(can_leave(holdout.rows))
        scores = trained.predict(holdout.rows, as_of)
        is_unsure = _says_too_little(holdout, scores, share)
        cross_validated = cross_validate(sample, task, share) if is_unsure else None
        log.debug("Exporting the model")
        served = trained.save(folder, training.rows.slice(0, 2000), as_of)
    fit, can_compare = trained.fit, 0 < holdout.left.sum() < len(holdout.left)
    others = baseline_scores(sample, task, holdout) if can_compare else {}
    distillation = None
    if fit.teacher:
        taught = fit.teacher(trained.encoder.encode(holdout.rows, as_of)) if can_compare else None
        teacher = None if taught is None else rival("its teacher", taught, scores, holdout, share)
        distillation = Distillation(teacher=teacher, lag=fit.lag, courses=fit.courses)
    rate = np.average(training.left[is_recent], weights=training.weights[is_recent])
    figures = {
        "data": _described(labels, training, float(expit(logit(rate) + shift))),
        "device": device,
        "epochs": trained.epochs,
        "cross_validated_recall": cross_validated,
        "level": level,
        "baselines": [
            rival(name, theirs, scores, holdout, share) for name, theirs in others.items()
        ],
        "distillation": distillation,
    }
    return _Learned(served, specs, trained.recall_cutoffs, figures)


def _rank_by_idleness(labels: Labels, folder: Path) -> _Learned:
    from churn_pipeline.modeling.training import export, of_log_odds

    history, column = labels.history, str(labels.idle_since)
    last_active = history.leaving.marks(history.snapshot.read([column])).drop_null()
    idle = np.asarray(plain_values(last_active, Kind.DATE, history.today))
    feature = idle_feature(column, idle, history.leaving.wait_days, history.horizon.days)
    encoder = Encoder(features=[feature])
    current = encoder.encode(history.snapshot.sample, history.today)
    served = export(of_log_odds(), encoder, folder, current)
    chances = served.probabilities(current)
    nobody = LabelledRows.of(history.snapshot.sample[:0], history.id, False, 1, str(history.today))
    figures = {
        "data": _described(labels, nobody, float(chances.mean())),
        "device": "cpu",
        "epochs": 0,
        "cross_validated_recall": None,
    }
    return _Learned(served, [FeatureSpec(column, Kind.DATE)], expected_cutoffs(chances), figures)


def _described(labels: Labels, training: LabelledRows, churn_rate: float) -> TrainingData:
    snapshot = labels.history.snapshot
    days = np.unique(training.days).tolist() or [snapshot.manifest.as_of]
    return TrainingData(
        snapshot_id=snapshot.folder.name,
        as_of=snapshot.manifest.as_of,
        rows=len(training.left),
        customers=training.customer_count,
        leavers=training.leaver_count,
        churn_rate=churn_rate,
        dated_from=days[0],
        dated_to=days[-1],
    )
