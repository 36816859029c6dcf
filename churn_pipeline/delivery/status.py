"""How the pipeline stands: for people, and for monitors."""

from dataclasses import dataclass
from datetime import date

from churn_pipeline.campaign.realised import realised
from churn_pipeline.domain.run_kind import RunKind
from churn_pipeline.modeling.performance import Performance
from churn_pipeline.modeling.versions import Models
from churn_pipeline.store.alert_log import AlertRecord
from churn_pipeline.store.database import now
from churn_pipeline.store.registry import ModelRecord
from churn_pipeline.store.runs import Run


@dataclass(frozen=True, kw_only=True)
class Status:
    last_run: Run | None
    champion: ModelRecord | None
    champion_is_barred: bool  # it learned from nights that were retracted
    retracted: list[str]
    pinned: bool
    list_run: Run | None
    list_age_hours: float | None
    list_is_stale: bool
    training_requested: bool
    learns_from_history: bool
    history_expected_on: date | None
    history_date_is_earliest: bool  # no one has been seen to leave yet, so it may be much later
    too_new: dict[str, date]  # columns, with the day from which each can be learned from
    realised: Performance | None
    open_alerts: list[AlertRecord]


def read_status(models: Models, today: date) -> Status:
    store, labels = models.store, models.labels
    state, live = store.tables.state(), store.runs.live()
    # The age of the data: replaying an old snapshot does not make its list fresh.
    read_at = store.runs.get(live.snapshot_id).started_at if live else None
    age = round((now() - read_at).total_seconds() / 3600, 2) if read_at else None
    if live and age is not None:  # nor does listing for a day long past
        age = max(age, 24.0 * ((today - live.as_of).days - 1))
    has_matured = bool(labels and labels.has_matured)
    switch = labels.expected_on() if labels and not has_matured else None
    return Status(
        last_run=next(
            (r for r in store.runs.find(20) if r.kind != RunKind.DRY and not r.is_retracted), None
        ),
        champion=store.registry.get(state.champion) if state.champion else None,
        champion_is_barred=bool(state.champion and models.unsound_nights(state.champion)),
        retracted=[*map(str, store.decisions.ledger().retractions())],
        pinned=state.pinned,
        list_run=live,
        list_age_hours=age,
        list_is_stale=age is None or age > models.settings.at_risk.stale_after_hours,
        training_requested=bool(store.requests.open()),
        learns_from_history=has_matured,
        history_expected_on=switch[0] if switch else None,
        history_date_is_earliest=bool(switch and switch[1]),
        too_new=labels.too_new if labels else {},
        realised=next(reversed(realised(store.tables)), None),
        open_alerts=store.alerts.open(),
    )
