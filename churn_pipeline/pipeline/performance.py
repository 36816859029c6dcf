"""Compare past lists with who really left."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.campaign.impact import refresh_impact
from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.performance import EVERYONE, Performance
from churn_pipeline.features.segments import segments_of
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.history.timeline import Timeline
from churn_pipeline.modeling.performance import ListOutcome, Segments
from churn_pipeline.pipeline.campaign import campaign_weights
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.history import timeline_of
from churn_pipeline.store.runs import Run, last_of_each_day

log = logging.getLogger(__name__)


def review_past_lists(context: Context, run_id: str) -> None:
    with context.stage(run_id, "performance") as run:
        if run.is_real:
            measure_performance(context, context.snapshot(run.snapshot_id))


def measure_performance(context: Context, snapshot: Snapshot) -> None:
    """Of each period's first list, once its horizon has passed."""
    horizon = context.settings.source.churn_horizon
    by_day = last_of_each_day(context.runs.lists())
    measured = {found.as_of for found in context.outcomes.overall()}
    due = [
        by_day[day]
        for day in horizon.first_of_periods(by_day)
        if day not in measured
        and horizon.after(by_day[day].data_date) <= snapshot.manifest.data_date
        and by_day[day].meaning == snapshot.manifest.meaning
        and context.scores(by_day[day]).files()
    ]
    if not due:
        return
    timeline = timeline_of(context, snapshot)
    for run in due:
        if timeline.horizon_end(run.data_date) and (rows := _measure(context, timeline, run)):
            context.outcomes.record_performance(rows)
            log.info("Realised: %s", rows[0])
    refresh_impact(context, snapshot)
    for latest in context.outcomes.overall()[-1:]:
        if latest.decay:
            message = f"{latest.model_version} has decayed: on {latest.as_of}, {latest.decay}."
            log.warning(message)
            context.alerts.add(Alert(AlertKind.DECAY, message), snapshot.folder.name)
        else:
            context.alerts.resolve(AlertKind.DECAY)


def _measure(context: Context, timeline: Timeline, run: Run) -> list[Performance]:
    scores = context.scores(run).read()
    ids = scores["customer_id"]
    left, known = timeline.outcome(run.data_date, ids)
    weights, is_biased = campaign_weights(context, run.data_date, ids)
    chances = scores["probability"].to_numpy().astype(float)
    listed = np.flatnonzero(pc.is_in(ids, context.outreach.listed(run)))
    if weights.max(initial=0) > 1:
        # Controls never cool down, so together they would stand for a much longer list.
        listed = listed[np.argsort(-chances[listed], kind="stable")]
        listed = listed[weights[listed].cumsum() <= (run.listed or 0)]
    outcome = ListOutcome(
        scores=chances,
        listed=np.isin(np.arange(len(ids)), listed),
        left=left,
        weights=known * weights.astype(float),
    )
    return [
        Performance(
            run_id=run.run_id,
            as_of=run.as_of,
            measured_on=timeline.today,
            model_version=str(run.model_version),
            is_biased=is_biased,
            decay=outcome.decay() if figures["segment_by"] == EVERYONE and not is_biased else None,
            **figures,
        )
        for figures in outcome.by_segment(_segments(context, timeline, run, ids))
    ]


def _segments(context: Context, timeline: Timeline, run: Run, ids: pa.ChunkedArray) -> Segments:
    if timeline.is_stored and run.as_of not in timeline.dates:
        return {}  # its snapshot is no longer stored
    rows = timeline.rows(run.data_date)
    return segments_of(context, rows.take(pc.index_in(ids, rows[timeline.id])))
