"""How the pipeline stands: for people, and for monitors."""

from dataclasses import dataclass
from datetime import date

from churn_pipeline.domain.performance import Performance
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.history import switch_estimate
from churn_pipeline.store.alert_log import AlertRecord
from churn_pipeline.store.database import now
from churn_pipeline.store.registry import ModelRecord
from churn_pipeline.store.runs import Run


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
    if live and age is not None:  # nor does listing for a day long past
        age = max(age, 24.0 * ((context.today() - live.as_of).days - 1))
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
