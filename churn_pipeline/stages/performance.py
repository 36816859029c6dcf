"""Compare past lists with who really left."""

import logging

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.performance import EVERYONE, Performance
from churn_pipeline.domain.schema import Kind
from churn_pipeline.ingest.column_kinds import is_age
from churn_pipeline.ingest.snapshots import Snapshot
from churn_pipeline.ingest.timeline import Timeline
from churn_pipeline.modeling.performance import ListOutcome, Segments
from churn_pipeline.quality.bands import band
from churn_pipeline.stages.context import Context
from churn_pipeline.stages.history import timeline_of
from churn_pipeline.stages.score import SCORES_FILE
from churn_pipeline.storage.runs import Run, RunStatus

log = logging.getLogger(__name__)

_MOST_SEGMENT_COLUMNS = 12


def review_past_lists(context: Context, run_id: str) -> None:
    with context.stage(run_id, "performance") as run:
        if not (run.dry_run or run.is_past):
            measure_performance(context, context.snapshot(run.snapshot_id))


def measure_performance(context: Context, snapshot: Snapshot) -> None:
    """Of each period's first list, once its horizon has passed."""
    horizon = context.settings.source.period
    published = context.runs.find(status=RunStatus.PUBLISHED, is_past=False)
    by_day = {run.as_of: run for run in reversed(published)}
    measured = {found.as_of for found in context.outcomes.overall()}
    due = [
        by_day[day]
        for day in horizon.first_of_periods(by_day)
        if day not in measured
        and horizon.after(day) <= snapshot.manifest.data_date
        and by_day[day].meaning == snapshot.manifest.meaning
        and context.scores_folder(by_day[day].run_id).exists()
    ]
    if not due:
        return
    timeline = timeline_of(context, snapshot)
    for run in due:
        if timeline.horizon_end(run.as_of) and (rows := _measure(context, timeline, run)):
            context.outcomes.record_performance(rows)
            log.info("Realised: %s", rows[0])
    for latest in context.outcomes.overall()[-1:]:
        if latest.decay:
            message = f"{latest.model_version} has decayed: on {latest.as_of}, {latest.decay}."
            log.warning(message)
            context.alerts.add(Alert(AlertKind.DECAY, message), snapshot.folder.name)
        else:
            context.alerts.resolve(AlertKind.DECAY)


def segment_columns(context: Context) -> dict[str, Kind]:
    """Protected columns and ages, and then the other categories and yes/no columns."""
    kinds, protected = context.settings.snapshot_columns, context.settings.columns.protected
    first = [name for name in kinds if name in protected or is_age(name)]
    others = [n for kind in (Kind.CATEGORY, Kind.BOOLEAN) for n in kinds if kinds[n] == kind]
    return {name: kinds[name] for name in [*dict.fromkeys(first + others)][:_MOST_SEGMENT_COLUMNS]}


def _measure(context: Context, timeline: Timeline, run: Run) -> list[Performance]:
    scores = pq.ParquetFile(context.scores_folder(run.run_id) / SCORES_FILE).read()
    ids = scores["customer_id"]
    left, known = timeline.outcome(run.as_of, ids)
    outcome = ListOutcome(
        scores=scores["probability"].to_numpy(),
        listed=pc.is_in(ids, context.publisher.listed_ids(run)).to_numpy(),
        left=left,
        weights=known.astype(float),
    )
    return [
        Performance(
            run_id=run.run_id,
            as_of=run.as_of,
            measured_on=timeline.today,
            model_version=str(run.model_version),
            is_biased=False,
            decay=outcome.decay() if figures["segment_by"] == EVERYONE else None,
            **figures,
        )
        for figures in outcome.by_segment(_segments(context, timeline, run, ids))
    ]


def _segments(context: Context, timeline: Timeline, run: Run, ids: pa.ChunkedArray) -> Segments:
    if timeline.looked_on is not None and run.as_of not in timeline.dates:
        return {}  # its snapshot is no longer stored
    rows = timeline.rows(run.as_of)
    rows = rows.take(pc.index_in(ids, rows[timeline.id]))
    bandings = {n: band(rows[n], kind, ranges=4) for n, kind in segment_columns(context).items()}
    return {name: (banding.names, banding.codes) for name, banding in bandings.items()}
