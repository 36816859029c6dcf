"""Train a challenger, if one has been requested, on the latest validated snapshot."""

import logging
import re
import time
from importlib.metadata import version as installed_version

from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.ingest.fingerprints import sketch_labelled
from churn_pipeline.ingest.labels import LabelledRows, split_holdout
from churn_pipeline.ingest.snapshots import Snapshot
from churn_pipeline.quality.drift import SAMPLE_ROWS, Histogram
from churn_pipeline.stages.champion import CHECKED_FILES, REFERENCE_FILE, Reference
from churn_pipeline.stages.context import Context
from churn_pipeline.stages.drift import watched_columns
from churn_pipeline.stages.retraining import latest_validated
from churn_pipeline.storage.model_store import Card, TrainingData
from churn_pipeline.storage.requests import TrainingRequest

log = logging.getLogger(__name__)

FEWEST_OF_EACH_CLASS = 10
FEW_HELD_OUT_LEAVERS = 100
_LIBRARIES = ("churn-pipeline", "keras", "scikit-learn", "onnxruntime")


def train_challenger(context: Context) -> str | None:
    """The version that now needs a verdict, if any."""
    with context.store.lock("training", wait_seconds=0, busy="Another training is under way."):
        requests = context.requests.open()
        if unjudged := [request.model_version for request in requests if request.model_version]:
            log.info("Trained: %s earlier, and it still needs its verdict", unjudged[0])
            return unjudged[0]
        snapshot = latest_validated(context) if requests else None
        if snapshot is None:
            log.info(
                "Trained: nothing, as %s", "no snapshot is ready" if requests else "none is due"
            )
            return None
        context.requests.start()
        context.alerts.resolve(AlertKind.TRAINING_WAITING)
        version = context.models.next_version([m.model_version for m in context.registry.all()])
        card = _train(context, snapshot, version, requests[-1])
        checksum = context.models.checksum(version, CHECKED_FILES)
        context.registry.add(
            version, trigger=card.trigger, as_of=card.data.as_of, checksum=checksum
        )
        context.requests.answer(requests[-1].request_number, version)
    log.info(
        "Trained: %s on %s customers in %.0f s (%s, %d epochs)",
        *(version, f"{card.data.rows:,}", card.seconds, card.device.upper(), card.epochs),
    )
    return version


def record_training_failure(context: Context, failure: str, run_id: str | None = None) -> None:
    """The request stays open, so the next run tries again."""
    cause = re.sub(r"[\d,.]+", "", failure)  # a new cause alerts again, a new count does not
    alert = Alert(AlertKind.TRAINING_FAILED, f"Training failed. {failure}", cause)
    context.alerts.add(alert, run_id)


def _require_enough(context: Context, training: LabelledRows) -> None:
    leavers = int(training.left.sum())
    stayers = len(training.left) - leavers
    if min(leavers, stayers) < FEWEST_OF_EACH_CLASS:
        raise ChurnError(
            f"Outside the holdout, {context.settings.source.label} marks {leavers:,} leavers and "
            f"{stayers:,} stayers; training needs at least {FEWEST_OF_EACH_CLASS} of each. "
            "Add past customers to the table, or check source.positive in churn.toml."
        )


def _require_no_leak(context: Context, training: LabelledRows) -> None:
    """A leaky model would pass the gate with ease, and no honest one could replace it."""
    from churn_pipeline.quality.leakage import why_leaky

    columns = context.settings.columns
    for name in columns.features:
        if name not in columns.trusted and (why := why_leaky(training.rows[name], training.left)):
            raise ChurnError(
                f"{name} {why}. Add it to columns.ignore in churn.toml or, if it is known before "
                "a customer leaves, to columns.trusted."
            )


def _train(context: Context, snapshot: Snapshot, version: str, request: TrainingRequest) -> Card:
    settings, as_of = context.settings, snapshot.manifest.as_of
    definition = context.definition()  # now, since a change may be accepted while it trains
    training, holdout = split_holdout(snapshot)
    _require_enough(context, training)
    _require_no_leak(context, training)

    log.debug("Starting TensorFlow")
    from churn_pipeline.modeling.backend import on_device
    from churn_pipeline.modeling.task import Sample, Task
    from churn_pipeline.modeling.training import cross_validated_hits, train

    started = time.perf_counter()
    kinds = settings.columns.features
    share = settings.at_risk.size.gate_share(snapshot.manifest.current_customers)
    task = Task(kinds=kinds, as_of=as_of, recipe=settings.recipe, seed=settings.training.seed)
    sample = Sample.of(training.rows, training.left)
    with on_device(settings.training.device) as device, context.models.building(version) as folder:
        hits = None
        if holdout.left.sum() < FEW_HELD_OUT_LEAVERS:
            hits = cross_validated_hits(sample, task, share)
        trained = train(sample, task)
        log.debug("Exporting the model")
        served = trained.save(folder, training.rows.slice(0, 2000), as_of)
        watched = watched_columns(served, snapshot.sample_current(SAMPLE_ROWS), as_of)
        reference = Reference(
            histograms={name: Histogram.of(values) for name, values in watched.items()},
            recall_cutoffs=trained.recall_cutoffs,
            sketches=sketch_labelled(snapshot, kinds),
        )
        (folder / REFERENCE_FILE).write_text(reference.model_dump_json(), "utf-8")
        card = Card(
            model_version=version,
            trigger=request.trigger,
            trigger_reason=request.reason,
            data=TrainingData(
                snapshot_id=snapshot.folder.name,
                as_of=as_of,
                rows=len(training.left),
                leavers=training.left.sum(),
                held_out_rows=len(holdout.left),
                held_out_leavers=holdout.left.sum(),
            ),
            definition=definition,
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
            cross_validated_hits=hits,
        )
        context.models.write_card(card, folder)
    return card
