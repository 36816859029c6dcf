"""`churn check`, for monitors outside Airflow."""

from churn_pipeline.delivery.notifications import check_urls
from churn_pipeline.domain.errors import ChurnError, UsageError
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.status import Status, read_status


def check_health(context: Context) -> Status:
    """Raise if the set-up is wrong or the list is stale."""
    from churn_pipeline.pipeline.champion import open_version

    settings, source = context.settings, context.source()
    check_urls(context.alert_urls)
    context.suites.expectations()
    source.require_table()
    if missing := [name for name in settings.source_columns if name not in source.columns]:
        raise UsageError(f"The source has no {', '.join(missing)}. Restore it, or edit churn.toml.")
    status = read_status(context)
    if status.champion:
        open_version(context, status.champion.model_version)
    if status.list_age_hours is None:
        raise ChurnError("No list has been published yet. Run `churn run`.")
    if status.list_is_stale:
        raise ChurnError(
            f"The list is stale: its data is {status.list_age_hours:.0f} hours old, and "
            f"list.stale_after_hours is {settings.at_risk.stale_after_hours:g}. "
            "Check the scheduler, and `churn status`."
        )
    return status
