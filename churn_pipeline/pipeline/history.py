"""The history behind a snapshot: from a dated source, or from the snapshots before it."""

import logging
from collections.abc import Callable, Collection
from datetime import date, timedelta

import pyarrow as pa

from churn_pipeline.domain.schema import DERIVED, origin
from churn_pipeline.features.changes import Changes
from churn_pipeline.features.point_in_time import matured_leavers
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.history.timeline import (
    Timeline,
    dated_timeline,
    newly_departed,
    still_current,
    stored_timeline,
)
from churn_pipeline.pipeline.context import Context
from churn_pipeline.store.runs import Run, last_of_each_day

log = logging.getLogger(__name__)

FEWEST_MATURED_LEAVERS = 30
GLITCH = timedelta(days=14)  # whoever is back this soon was missing by mistake
Prepare = Callable[[pa.Table], pa.Table]


def timeline_of(context: Context, snapshot: Snapshot) -> Timeline:
    source, as_of = context.settings.source, snapshot.manifest.as_of
    if snapshot.manifest.history:
        return dated_timeline(snapshot, source.churn_horizon)
    runs, redefined = _days_before(context, as_of), context.redefined()
    first = min(runs, default=as_of)
    return stored_timeline(
        snapshot,
        filter(None, (_stored(context, run) for run in runs.values())),
        source.churn_horizon,
        looked_on=runs,
        departures=lambda: context.outcomes.departures(first, as_of),
        unsound={
            day: [name for name, moment in redefined.items() if run.started_at < moment]
            for day, run in runs.items()
        },
        leavers_are_deleted=source.leavers_deleted,
    )


def _days_before(context: Context, as_of: date) -> dict[date, Run]:
    """Newest first, each day's last validated run in which leaving meant what it does today."""
    runs = context.runs.extracts(validated=True, meaning=context.settings.source.meaning)
    return dict(reversed(last_of_each_day([run for run in runs if run.as_of < as_of]).items()))


def _stored(context: Context, run: Run) -> Snapshot | None:
    snapshot = context.stored_snapshot(run)
    return snapshot if snapshot and snapshot.manifest.is_about(context.settings.source) else None


def extend_history(context: Context, snapshot: Snapshot) -> None:
    """Note who has left since the last sound snapshot, and turn to history once it has matured."""
    source, as_of = context.settings.source, snapshot.manifest.as_of
    if snapshot.manifest.history:
        return
    runs = _days_before(context, as_of)
    before = next(filter(None, (_stored(context, run) for run in runs.values())), None)
    if before is None:
        return
    departed = newly_departed(before, snapshot, are_deleted=source.leavers_deleted)
    context.outcomes.record_departures(as_of, departed)
    lately = context.outcomes.departures(as_of - GLITCH, as_of - timedelta(1))[0]
    if len(lately) and not source.last_active:  # a spell of inactivity can really end
        context.outcomes.retract_departures(still_current(snapshot, lately), as_of - GLITCH)

    needed, definition = context.settings.training.history_leavers, context.definition()
    if definition.horizon or context.outcomes.count_departures(min(runs)) < needed:
        return
    if matured_leavers(timeline_of(context, snapshot), needed) >= needed:
        context.store.change(
            context.store.table("state").update().values(history_label=definition.label)
        )
        log.info("History: has matured, so from now on models learn how leavers looked beforehand")


def switch_estimate(context: Context) -> tuple[date, bool] | None:
    """When the stored history should suffice, and whether that is only the earliest possible."""
    source, today = context.settings.source, context.today()
    if source.snapshot_date or (source.shows_leavers and context.definition().horizon):
        return None
    if source.leavers_deleted and context.store.state().champion:
        return None
    days = [*_days_before(context, date.max)] or [today]
    needed = context.settings.training.history_leavers
    needed = needed if source.shows_leavers else FEWEST_MATURED_LEAVERS
    earliest = max(source.churn_horizon.after(days[-1]), days[0])
    if not (departed := context.outcomes.count_departures(days[-1])):
        return earliest, True
    wait = min((days[0] - days[-1]).days * needed / departed, 36_500)
    return max(earliest, days[-1] + timedelta(wait)), False


def why_waiting(context: Context, snapshot: Snapshot) -> str | None:
    """Why no model can be trained yet, where history is all that there is to learn from."""
    if context.definition().horizon is None:
        return None
    found = matured_leavers(timeline_of(context, snapshot), FEWEST_MATURED_LEAVERS)
    if found >= FEWEST_MATURED_LEAVERS:
        return None
    estimate = switch_estimate(context)
    when = f" That should be on {estimate[0]} or later" if estimate else " Add older rows"
    return (
        f"a model needs {FEWEST_MATURED_LEAVERS} customers who left within "
        f"{context.settings.source.churn_horizon.text} of a date that has rows, and {found} are "
        f"known.{when}"
    )


def numbers_behind(features: Collection[str], columns: Collection[str]) -> list[str]:
    derived = [name for name in features if name not in columns and name.endswith(DERIVED)]
    return [*dict.fromkeys(origin(name, columns) for name in derived)]


def with_history(context: Context, snapshot: Snapshot, features: Collection[str]) -> Prepare:
    """What turns today's rows into the rows that a model with these features takes."""
    numbers = numbers_behind(features, snapshot.manifest.kinds)
    if not (numbers or snapshot.manifest.history):
        return lambda rows: rows
    changes = Changes(timeline_of(context, snapshot), numbers)
    return lambda rows: changes.add(rows, snapshot.manifest.data_date)
