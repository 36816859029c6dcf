"""Bring realised performance up to date, and raise the alarm if a list has decayed."""

import logging

from churn_pipeline.campaign.realised import Review
from churn_pipeline.connections.folders import Place
from churn_pipeline.delivery.report import IMPACT_FILE
from churn_pipeline.domain.alerts import AlertKind
from churn_pipeline.domain.errors import DamagedFileError

log = logging.getLogger(__name__)


def review_past_lists(review: Review, reports: Place) -> bool:
    """Return whether the latest measured list has decayed."""
    store, history = review.archive.store, review.history
    has_changed, damaged = review.bring_up_to_date()
    if has_changed:
        (reports / IMPACT_FILE).unlink(missing_ok=True)  # the next report measures it again
    latest, messages = review.latest(), {}
    if latest and latest.decay:
        messages[""] = f"{latest.model_version} has decayed: on {latest.as_of}, {latest.decay}."
        if has_changed:
            log.warning(messages[""])
    store.alerts.hold(AlertKind.DECAY, messages, history.snapshot.folder.name)
    if damaged:
        raise DamagedFileError(" ".join(damaged))
    store.alerts.resolve(AlertKind.PERFORMANCE_FAILED)
    return bool(messages)
