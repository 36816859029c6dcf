"""What `init` can see only with labels: leaks, impossible leaving dates, and clocks."""

import logging

import numpy as np
import pyarrow as pa

from churn_pipeline.checks.dates import require_last_rows
from churn_pipeline.checks.leakage import is_strong_but_honest, judge_column, why_leaky, why_reset
from churn_pipeline.checks.leaky_pairs import leaky_pairs
from churn_pipeline.domain.feature_spec import Operation
from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.features.blocks import Changes, Features
from churn_pipeline.features.labelled_rows import LabelledRows, labelled_rows
from churn_pipeline.features.point_in_time import PointInTime
from churn_pipeline.history.protocol import History
from churn_pipeline.workflows.survey import SAMPLE_ROWS, Survey

log = logging.getLogger(__name__)


def survey_history(survey: Survey, history: History, settings: Settings) -> None:
    marks, features = history.leaving.column, settings.columns.features
    columns = {
        name: kind for name, kind in features.items() if survey.is_new(name) and name != marks
    }
    if (dated := history.dated_leaving_dates()) is not None:
        require_last_rows(str(marks), dated)
    if history.shows_leavers:
        if marks in features:
            survey.held_back[marks] = "says who has left"
        labelled = labelled_rows(history.snapshot, features, 2 * SAMPLE_ROWS).side(held_out=False)
        # Lapsed customers differ in every column of activity, which history will show beforehand.
        for name in columns:
            _judge_present_state(survey, name, labelled, can_wait=bool(history.idle_since))
    elif history.matured():
        numbers = [name for name, kind in columns.items() if kind == Kind.NUMBER]
        changes = [
            s for s in Changes.specs(numbers, history.horizon) if s.operation == Operation.CHANGE
        ]
        labelled = PointInTime(history, Features(history, changes)).training()
        for name in columns:
            if why := judge_column(labelled.rows[name], labelled.left)[1]:
                survey.left_out[name] = why
        for spec in changes:
            change = labelled.rows[spec.name].drop_null().to_numpy()
            if len(change) and np.mean(change > 0) > 0.8 and np.mean(change < 0) < 0.01:
                survey.clocks.append(spec.origin)
    else:
        return
    doubted = {marks, *survey.left_out, *survey.held_back}
    kept = {name: kind for name, kind in features.items() if name not in doubted}
    if not (history.shows_leavers and history.idle_since):
        settled = [name for name in kept if name not in columns]
        survey.left_out |= leaky_pairs(labelled.rows, labelled.left, kept, settled)
    for name in columns.keys() & kept.keys() - survey.left_out.keys():
        if is_strong_but_honest(labelled.rows[name], labelled.left):
            log.info(
                "Note: some values of %s mark only leavers. It is kept, since risk rises through "
                "the others; ignore it if it is filled in after leaving",
                name,
            )
    if labelled.copied_share >= 0.01:
        log.info(
            "Note: %.0f%% of the rows are copies of others, and count once",
            100 * labelled.copied_share,
        )


def _judge_present_state(
    survey: Survey, name: str, labelled: LabelledRows, *, can_wait: bool
) -> None:
    values, left = labelled.rows[name], labelled.left
    if why := why_leaky(values, left):
        # A balance that is zeroed may be worth having once history shows it beforehand.
        variety = len(values.filter(~left).cast(pa.string()).unique())
        is_only_reset = judge_column(values, left)[1] is None
        is_useful = can_wait or is_only_reset or (variety > 2 and why_reset(values, left))
        (survey.held_back if is_useful else survey.left_out)[name] = why
