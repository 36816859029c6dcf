"""Hand a run's scores and list to the CRM, all or nothing."""

import logging
from datetime import date

from churn_pipeline.domain.alerts import AlertKind
from churn_pipeline.domain.run_kind import RunKind
from churn_pipeline.store.runs import RunStatus
from churn_pipeline.store.store import Store

log = logging.getLogger(__name__)


def publish_run(store: Store, run_id: str, today: date) -> bool:
    """Return whether the CRM now sees this run's list."""
    run, prefix = store.runs.get(run_id), store.tables.prefix
    if run.status == RunStatus.PUBLISHED:
        log.info("Published: already, so nothing changes. Start a new run for a new list")
        return store.tables.state().list_run_number == run.run_number
    if run.kind == RunKind.DRY:
        log.info("Published: nothing; this dry run would have listed %s", f"{run.listed:,}")
        store.runs.end_unpublished(run_id, RunStatus.FAILED, "A dry run publishes nothing.")
        return False
    log.debug("Publishing")
    if run.reuses_snapshot:  # which may have been restored from before an erasure
        store.erase_forgotten(run.run_number)
    if not store.publisher.commit(run, today):
        log.info("Published: in %sat_risk_history only, as a newer list stands", prefix)
        return False
    if run.kind.observes:  # a replay says nothing of how the source is now
        store.alerts.resolve(AlertKind.BLOCKED, AlertKind.FAILED, AlertKind.NO_LIST)
    log.info("Published: %s customers to contact in %sat_risk", f"{run.listed:,}", prefix)
    return True
