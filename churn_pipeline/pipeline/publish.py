"""Hand a run's scores and list to the CRM, all or nothing."""

import logging

from churn_pipeline.domain.alerts import AlertKind
from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.pipeline.context import Context
from churn_pipeline.store.runs import RunStatus

log = logging.getLogger(__name__)


def publish(context: Context, run_id: str) -> bool:
    """Says whether the CRM now sees this run's list."""
    if context.is_published(run_id):
        live = context.runs.live()
        log.info("Published: already, so nothing changes. Start a new run for a new list")
        return live is not None and live.run_id == run_id
    with context.stage(run_id, "publish") as run:
        if run.scored is None:
            raise ChurnError(f"Run {run_id} has no scores to publish. Score it again.")
        if run.dry_run:
            log.info("Published: nothing; this dry run would have listed %s", f"{run.listed:,}")
            context.runs.end_unpublished(run_id, RunStatus.FAILED, "A dry run publishes nothing.")
            return False
        log.debug("Publishing")
        is_live = context.publisher.commit(run, context.today())
    prefix = context.store.prefix
    if is_live:
        if not run.is_past:  # which says nothing of how the source is now
            context.alerts.resolve(AlertKind.BLOCKED, AlertKind.FAILED)
        log.info("Published: %s customers to contact in %sat_risk", f"{run.listed:,}", prefix)
    else:
        log.info("Published: in %sat_risk_history only, as a newer list stands", prefix)
    return is_live
