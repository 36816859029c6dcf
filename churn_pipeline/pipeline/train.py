"""Train a challenger, if one has been requested, on the latest validated snapshot."""

import logging

from churn_pipeline.domain.alerts import AlertKind
from churn_pipeline.domain.retraining import Trigger
from churn_pipeline.modeling.gpu import GPU_REMEDY, is_gpu_expected, why_no_gpu
from churn_pipeline.modeling.versions import CHECKED_FILES, Models
from churn_pipeline.pipeline.levels import inherited_level, wanted_level
from churn_pipeline.store.store import Store

log = logging.getLogger(__name__)


def train_challenger(store: Store, models: Models | None) -> str | None:
    """Return the version that now needs a verdict, if any."""
    with store.tables.lock("training", wait_seconds=0, busy="Another training is under way."):
        requests = store.requests.open()
        if unjudged := [request.model_version for request in requests if request.model_version]:
            log.info("Trained: %s earlier, and it still needs its verdict", unjudged[0])
            return unjudged[0]
        if not (models and models.labels and requests):
            log.info(
                "Trained: nothing, as %s", "no snapshot is ready" if requests else "none is due"
            )
            return None
        labels, files = models.labels, models.files
        if why := labels.why_waiting():
            log.info("Trained: nothing, as %s", why)
            store.requests.close(None)  # training is asked for again once it is possible
            return None
        store.requests.start()
        store.alerts.resolve(AlertKind.TRAINING_WAITING)
        version = files.next_version([m.model_version for m in store.registry.all()])
        trainings = [request for request in requests if request.trigger != Trigger.RECALIBRATION]
        if trainings:
            from churn_pipeline.modeling.challenger import build_version

            card = build_version(labels, files, version, trainings[-1], inherited_level(models))
        elif (level := wanted_level(models)) and (champion := models.champion()):
            from churn_pipeline.modeling.recalibration import build_recalibrated

            card = build_recalibrated(champion, level, labels, files, version, requests[-1])
        else:
            log.info("Trained: nothing, as the champion no longer needs recalibrating")
            store.requests.close(None)
            return None
        checksum = files.checksum(version, CHECKED_FILES)
        store.tables.database.require_locks()
        store.registry.add(version, trigger=card.trigger, as_of=card.data.as_of, checksum=checksum)
        store.requests.answer(requests[-1].request_number, version)
    if not (trainings and card.data.rows):
        log.info("Made: %s, with no training", version)
        return version
    log.info(
        "Trained: %s on %s customers in %.0f s (%s, %d epochs)",
        *(version, f"{card.data.customers:,}", card.seconds, card.device.upper(), card.epochs),
    )
    missed = {}
    if (models.settings.training.device, card.device) == ("auto", "cpu") and is_gpu_expected():
        missed[""] = (
            f"{version} was trained on the CPU, though this worker seems meant to have a GPU. "
            f'{why_no_gpu()} {GPU_REMEDY}, or set training.device = "cpu".'
        )
        log.warning(missed[""])
    store.alerts.hold(AlertKind.NO_GPU, missed, None)
    return version
