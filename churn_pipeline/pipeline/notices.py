"""Saying when models cannot learn from all that the user would expect them to."""

import logging

from churn_pipeline.domain.alerts import AlertKind
from churn_pipeline.features.labels import Labels
from churn_pipeline.history.archive import Archive
from churn_pipeline.modeling.versions import Models
from churn_pipeline.store.runs import Run

log = logging.getLogger(__name__)


def report_on_history(archive: Archive, models: Models, labels: Labels, run: Run) -> None:
    notices = {
        f"too new: {name}": f"{name} is too new to learn from: no date whose horizon has passed "
        f"has it, with the meaning that it has now. Models will use it from about {day}."
        for name, day in labels.too_new.items()
    }
    if not labels.from_history and models.has_learned_from_history():
        notices["fallback"] = (
            f"The stored history no longer suffices: {labels.shortfall()}. Models fall back to the "
            f"table's own leavers until about {labels.expected_on()[0]}, so scores rank "
            "customers but may not be chances within the horizon. If the horizon was edited or "
            "snapshots/ was lost, putting it back restores the earlier champion."
        )
    if damaged := archive.damaged():
        notices["damaged"] = (
            f"History does without {', '.join(damaged)} in {archive.snapshots}, where a file is "
            "damaged or gone. Restore that folder from a backup, or delete it."
        )
    for notice in notices.values():
        log.warning(notice)
    if run.kind.observes:
        archive.store.alerts.hold(AlertKind.HISTORY, notices, run.run_id)
