"""How the pipeline stands: for people, and for monitors."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import sqlalchemy as sa

from churn_pipeline.delivery.notifications import check_urls
from churn_pipeline.domain.errors import ChurnError, UsageError
from churn_pipeline.domain.performance import Performance
from churn_pipeline.stages.context import Context
from churn_pipeline.stages.history import switch_estimate
from churn_pipeline.storage.alert_log import AlertRecord
from churn_pipeline.storage.database import now
from churn_pipeline.storage.registry import ModelRecord
from churn_pipeline.storage.runs import Run


@dataclass(frozen=True, kw_only=True)
class Status:
    last_run: Run | None
    champion: ModelRecord | None
    pinned: bool
    list_run: Run | None
    list_age_hours: float | None
    list_is_stale: bool
    training_requested: bool
    learns_from_history: bool
    history_expected_on: date | None
    history_date_is_earliest: bool  # no one has been seen to leave yet, so it may be much later
    realised: Performance | None
    open_alerts: list[AlertRecord]


def read_status(context: Context) -> Status:
    state, live = context.store.state(), context.runs.live()
    # The age of the data: replaying an old snapshot does not make its list fresh.
    read_at = context.runs.get(live.snapshot_id).started_at if live else None
    age = round((now() - read_at).total_seconds() / 3600, 2) if read_at else None
    switch = switch_estimate(context)
    return Status(
        last_run=next(iter(context.runs.find(1, dry_run=False)), None),
        champion=context.registry.get(state.champion) if state.champion else None,
        pinned=state.pinned,
        list_run=live,
        list_age_hours=age,
        list_is_stale=age is None or age > context.settings.at_risk.stale_after_hours,
        training_requested=bool(context.requests.open()),
        learns_from_history=context.definition().horizon is not None and not switch,
        history_expected_on=switch[0] if switch else None,
        history_date_is_earliest=bool(switch and switch[1]),
        realised=next(reversed(context.outcomes.overall()), None),
        open_alerts=context.alerts.open(),
    )


def check_health(context: Context) -> Status:
    """Raise if the set-up is wrong or the list is stale."""
    from churn_pipeline.stages.champion import open_version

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


def top_of_list(context: Context, rows: int) -> list[dict[str, Any]]:
    view = sa.table(f"{context.store.prefix}at_risk")
    statement = sa.select(sa.text("*")).select_from(view).order_by(sa.column("rank")).limit(rows)
    with context.store.database.reading() as connection:
        return [dict(row) for row in connection.execute(statement).mappings()]
