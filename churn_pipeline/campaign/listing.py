"""Drawing up the at-risk list from a run's scores."""

import logging
from collections.abc import Generator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.campaign.control import in_control
from churn_pipeline.campaign.list_rules import Candidates, Places
from churn_pipeline.campaign.reasons import Reasons
from churn_pipeline.campaign.scores import StoredScores
from churn_pipeline.connections.ids import IdSet
from churn_pipeline.features.segments import segment_columns
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.pipeline.champion import Version
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.history import Prepare
from churn_pipeline.sources.values import ARROW_TYPES
from churn_pipeline.store.runs import Run

log = logging.getLogger(__name__)


def candidates(context: Context, run: Run, scores: StoredScores) -> Candidates:
    """About seven bytes for each customer, whatever their ids."""
    rules, outreach = context.settings.at_risk, context.outreach
    excluded = IdSet(
        outreach.suppressed(run.as_of),
        outreach.cooling_down(run.as_of, rules.cool_down_days, is_past=run.is_past),
    )
    listed, pieces = IdSet(outreach.listed(context.runs.published_before(run))), []
    for part in scores.parts():
        ids = part["customer_id"]
        pieces.append(
            part.drop_columns("customer_id")
            .append_column("is_excluded", pa.array(excluded.holds(ids)))
            .append_column("was_listed", pa.array(listed.holds(ids)))
            .append_column(
                "is_control", pa.array(in_control(ids, rules.control, context.settings.id))
            )
        )
    rows = pa.concat_tables(pieces)
    probability, at_risk = rows["probability"].to_numpy(), None
    if "value" in rows.column_names:
        at_risk = np.asarray(pc.multiply(rows["probability"], rows["value"]).fill_null(0))
    return Candidates(
        ids_at=scores.ids_at,
        probability=probability,
        value_at_risk=at_risk,
        priority=probability if at_risk is None or rules.rank_by == "probability" else at_risk,
        segments=rows["segment"] if "segment" in rows.column_names else None,
        **{name: rows[name].to_numpy() for name in ("is_excluded", "was_listed", "is_control")},
    )


def list_parts(
    context: Context,
    champion: Version,
    snapshot: Snapshot,
    prepare: Prepare,
    everyone: Candidates,
    chosen: Places,
) -> Generator[tuple[pa.Table, pa.Table], None, None]:
    """For each part: the list's rows, the control group included, and their segment columns."""
    log.debug("Finding reasons")
    rules, manifest = context.settings.at_risk, snapshot.manifest
    reasons = Reasons(context.settings, champion, manifest.as_of)
    is_control, order = everyone.is_control[chosen], chosen.argsort()
    # A control has the rank that it would have had.
    places, ranks = chosen[order], (np.cumsum(~is_control, dtype=np.int32) + is_control)[order]
    described, start = [*segment_columns(context)], 0
    for part in snapshot.parts():
        end = start + snapshot.count_current(part)
        own = slice(*places.searchsorted([start, end]))
        rows = snapshot.current(part, places[own] - start)
        probability = pa.array(everyone.probability[places[own]], pa.float64())
        value = rows[rules.value] if rules.value else pa.nulls(len(rows), pa.float64())
        columns = {
            "customer_id": rows[manifest.id],
            "probability": probability,
            "rank": ranks[own],
            **reasons.of(prepare(rows)),
            "value_at_risk": pc.multiply(probability, value),
            "is_new": ~everyone.was_listed[places[own]],
            "is_control": everyone.is_control[places[own]],
            **{name: rows[name].cast(ARROW_TYPES[manifest.kinds[name]]) for name in rules.carry},
        }
        yield pa.table(columns), rows.select(described)
        start = end
