"""Train a challenger, if one has been requested, on the latest validated snapshot."""

import logging
import re

from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.pipeline.champion import CHECKED_FILES
from churn_pipeline.pipeline.context import Context

log = logging.getLogger(__name__)


def train_challenger(context: Context) -> str | None:
    """The version that now needs a verdict, if any."""
    with context.store.lock("training", wait_seconds=0, busy="Another training is under way."):
        requests = context.requests.open()
        if unjudged := [request.model_version for request in requests if request.model_version]:
            log.info("Trained: %s earlier, and it still needs its verdict", unjudged[0])
            return unjudged[0]
        snapshot = context.latest_validated() if requests else None
        if snapshot is None:
            log.info(
                "Trained: nothing, as %s", "no snapshot is ready" if requests else "none is due"
            )
            return None
        context.requests.start()
        context.alerts.resolve(AlertKind.TRAINING_WAITING)
        version = context.models.next_version([m.model_version for m in context.registry.all()])
        from churn_pipeline.pipeline.challenger import build_version

        card = build_version(context, snapshot, version, requests[-1])
        checksum = context.models.checksum(version, CHECKED_FILES)
        context.registry.add(
            version, trigger=card.trigger, as_of=card.data.as_of, checksum=checksum
        )
        context.requests.answer(requests[-1].request_number, version)
    log.info(
        "Trained: %s on %s customers in %.0f s (%s, %d epochs)",
        *(version, f"{card.data.customers:,}", card.seconds, card.device.upper(), card.epochs),
    )
    return version


def record_training_failure(context: Context, failure: str, run_id: str | None = None) -> None:
    """The request stays open, so the next run tries again."""
    cause = re.sub(r"[\d,.]+", "", failure)  # a new cause alerts again, a new count does not
    alert = Alert(AlertKind.TRAINING_FAILED, f"Training failed. {failure}", cause)
    context.alerts.add(alert, run_id)
