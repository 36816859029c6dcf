"""Drawing up the at-risk list from a run's scores."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.campaign import ProfitCurve
from churn_pipeline.domain.summary import ListSummary, SegmentTotals
from churn_pipeline.ingest.snapshots import Snapshot
from churn_pipeline.ingest.values import ARROW_TYPES
from churn_pipeline.retention.control import in_control
from churn_pipeline.retention.listing import TIER_NAMES, Candidates, Numbers, Tiers, choose_at_risk
from churn_pipeline.retention.profit import profit_curve
from churn_pipeline.stages.champion import Version
from churn_pipeline.stages.context import Context
from churn_pipeline.stages.history import Prepare
from churn_pipeline.stages.reasons import Reasons
from churn_pipeline.stages.segments import segment_columns, segments_of
from churn_pipeline.storage.runs import Run

log = logging.getLogger(__name__)

_GAINS_ROWS = 100_000


def candidates(context: Context, run: Run, scores: pa.Table) -> Candidates:
    rules, ids = context.settings.at_risk, scores["customer_id"]

    def among(others: pa.ChunkedArray) -> np.ndarray:
        return np.asarray(pc.is_in(ids, others)) if len(others) else np.zeros(len(ids), bool)

    probability = scores["probability"].to_numpy()
    return Candidates(
        ids=ids,
        probability=probability,
        priority=value_at_risk(scores) if rules.rank_by == "value_at_risk" else probability,
        is_excluded=among(context.outreach.suppressed(run.as_of))
        | among(
            context.outreach.cooling_down(run.as_of, rules.cool_down_days, is_past=run.is_past)
        ),
        was_listed=among(context.outreach.listed(context.runs.published_before(run))),
        is_control=in_control(ids, rules.control, context.settings.id),
        segments=scores["segment"] if "segment" in scores.column_names else None,
    )


def value_at_risk(scores: pa.Table) -> Numbers:
    return np.asarray(pc.multiply(scores["probability"], scores["value"]).fill_null(0))


def expected_profit(
    everyone: Candidates, scores: pa.Table, listed: int, contact_cost: float, save_rate: float
) -> ProfitCurve:
    free = ~(everyone.is_excluded | everyone.is_control)
    at_risk = value_at_risk(scores)[free]
    return profit_curve(everyone.priority[free], at_risk, listed, contact_cost, save_rate)


def draw_up_list(
    context: Context,
    run: Run,
    champion: Version,
    snapshot: Snapshot,
    scores: pa.Table,
    prepare: Prepare,
) -> tuple[pa.Table, ListSummary]:
    """A row for everyone who passes the cut-off, the control group included."""
    rules, everyone = context.settings.at_risk, candidates(context, run, scores)
    places = choose_at_risk(everyone, rules, champion.reference.recall_cutoffs)
    is_control, ranks = everyone.is_control[places], np.zeros(len(scores), np.int32)
    ranks[places] = np.cumsum(~is_control) + is_control  # a control has the rank it would have had

    log.debug("Finding reasons")
    reasons, kinds = Reasons(context.settings, champion, run.as_of), segment_columns(context)
    pieces, described, start = [], [], 0
    for part in snapshot.current_parts():
        within = np.flatnonzero(ranks[start : start + len(part)])
        rows, own = part.take(within), start + within
        probability = pa.array(everyone.probability[own], pa.float64())
        value = rows[rules.value] if rules.value else pa.nulls(len(rows), pa.float64())
        columns = {
            "customer_id": rows[snapshot.manifest.id],
            "probability": probability,
            "rank": ranks[own],
            **reasons.of(prepare(rows)),
            "value_at_risk": pc.multiply(probability, value),
            "is_new": ~everyone.was_listed[own],
            "is_control": everyone.is_control[own],
            **{
                name: rows[name].cast(ARROW_TYPES[snapshot.manifest.kinds[name]])
                for name in rules.carry
            },
        }
        pieces.append(pa.table(columns))
        described.append(rows.select([*kinds]).filter(~everyone.is_control[own]))
        start += len(part)
    at_risk = pa.concat_tables(pieces)
    return at_risk, _summarise(
        context, run, champion, scores, everyone, at_risk, pa.concat_tables(described)
    )


def _summarise(
    context: Context,
    run: Run,
    champion: Version,
    scores: pa.Table,
    everyone: Candidates,
    at_risk: pa.Table,
    described: pa.Table,
) -> ListSummary:
    rules, before = context.settings.at_risk, context.runs.published_before(run)
    listed = at_risk.filter(pc.invert(at_risk["is_control"]))
    chances, values = (
        listed[name].fill_null(0).to_numpy() for name in ("probability", "value_at_risk")
    )
    segments = {}
    for column, (names, places) in segments_of(context, described).items() if len(listed) else ():
        counts, leavers, money = (np.bincount(places, w) for w in (None, chances, values))
        segments[column] = [
            SegmentTotals(
                name=name,
                listed=int(n),
                expected_leavers=e,
                value_at_risk=v if rules.value else None,
            )
            for name, n, e, v in zip(names, counts, leavers, money, strict=False)
            if n
        ]
    tiers = Tiers.around(champion.card.data.churn_rate)
    high, medium = (
        int((everyone.probability >= low).sum()) for low in (tiers.high_from, tiers.medium_from)
    )
    ordered = -np.sort(-everyone.probability[:: len(scores) // _GAINS_ROWS + 1].astype(float))
    caught = np.concatenate([[0], ordered.cumsum() / ordered.sum()])
    shares = np.linspace(0, 1, 51)
    arrivals, profit = pc.sum(listed["is_new"]).as_py() or 0, None
    if rules.value and rules.contact_cost is not None and rules.save_rate:
        profit = expected_profit(everyone, scores, len(listed), rules.contact_cost, rules.save_rate)
    codes = sorted(listed["reason_code_1"].value_counts().to_pylist(), key=lambda c: -c["counts"])
    return ListSummary(
        tiers=dict(zip(TIER_NAMES, (high, medium - high, len(scores) - medium), strict=True)),
        first_reasons={found["values"]: found["counts"] for found in codes},
        segments=segments,
        arrivals=arrivals,
        dropped=max((before.listed or 0) - (len(listed) - arrivals), 0) if before else 0,
        controls=len(at_risk) - len(listed),
        expected_gains=(shares.tolist(), caught[(shares * len(ordered)).astype(int)].tolist()),
        profit=profit,
    )
