"""Bring realised performance up to date, and raise the alarm if a list has decayed."""

import logging

from churn_pipeline.campaign.realised import Review
from churn_pipeline.connections.folders import Place, remove_file
from churn_pipeline.delivery.report import IMPACT_FILE
from churn_pipeline.domain.alerts import AlertKind
from churn_pipeline.domain.errors import DamagedFileError
from churn_pipeline.modeling.versions import Models
from churn_pipeline.pipeline.levels import far_off_list, is_news, wanted_level

log = logging.getLogger(__name__)


def review_past_lists(review: Review, models: Models, reports: Place) -> bool:
    """Return whether the latest measured list has decayed, or was far off in its level."""
    store, history = review.archive.store, review.history
    has_changed, damaged = review.bring_up_to_date()
    if has_changed:
        remove_file(reports / IMPACT_FILE)  # the next report measures it again
    latest, messages = review.latest(), {}
    if latest and latest.decay:
        messages[""] = f"{latest.model_version} has decayed: on {latest.as_of}, {latest.decay}."
        if has_changed:
            log.warning(messages[""])
    store.alerts.hold(AlertKind.DECAY, messages, history.snapshot.folder.name)
    far_off, wrong_level = far_off_list(models), {}
    if far_off and (wanted_level(models) or (has_changed and is_news(models, far_off))):
        wrong_level[""] = (
            f"The scores of {far_off.as_of}, by {far_off.model_version}, said that "
            f"{far_off.predicted_rate:.1%} would leave, and {far_off.actual_rate:.1%} did. "
            "Do not rely on its probabilities, value at risk or profit."
        )
        log.warning(wrong_level[""])
    store.alerts.hold(AlertKind.MISCALIBRATED, wrong_level, history.snapshot.folder.name)
    if damaged:
        raise DamagedFileError(" ".join(damaged))
    store.alerts.resolve(AlertKind.PERFORMANCE_FAILED)
    return bool(messages or wrong_level)
