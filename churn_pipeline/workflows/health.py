"""`churn check`, for monitors outside Airflow."""

from churn_pipeline.delivery.notifications import check_urls
from churn_pipeline.delivery.status import Status, read_status
from churn_pipeline.domain.errors import ChurnError, UsageError
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.sources.table import SourceTable


def check_health(workspace: Workspace) -> Status:
    """Raise if the set-up is wrong or the list is stale."""
    settings, models = workspace.settings, workspace.models()
    source = SourceTable(workspace.source, settings.source.table, settings.source.query)
    check_urls(workspace.alert_urls)
    workspace.suites.expectations()
    source.require_table()
    if missing := [name for name in settings.source_columns if name not in source.columns]:
        raise UsageError(f"The source has no {', '.join(missing)}. Restore it, or edit churn.toml.")
    status = read_status(models, workspace.today())
    if champion := models.champion_name():
        models.open(champion)
    if status.list_age_hours is None:
        raise ChurnError("No list has been published yet. Run `churn run`.")
    if status.list_is_stale:
        raise ChurnError(
            f"The list is stale: its data is {status.list_age_hours:.0f} hours old, and "
            f"list.stale_after_hours is {settings.at_risk.stale_after_hours:g}. "
            "Check the scheduler, and `churn status`."
        )
    return status
