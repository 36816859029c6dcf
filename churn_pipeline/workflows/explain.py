"""Everything about one customer: their scores, what drives the latest, and their place."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal, InvalidOperation
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.campaign.listing import candidates
from churn_pipeline.campaign.reasons import Reasons
from churn_pipeline.connections.ids import IdSet
from churn_pipeline.domain.errors import ChurnError, UsageError
from churn_pipeline.domain.schema import SLOTS, WHOLE_IDS
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.modeling.shapley import converged_contributions
from churn_pipeline.pipeline.champion import usable_version
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.history import with_history
from churn_pipeline.store.runs import Run, last_of_each_day

_BACKGROUND_ROWS = 2000


@dataclass(frozen=True, kw_only=True)
class Explanation:
    standing: str
    reasons: list[str]  # as the list gives them
    scores: list[tuple[date, float, str, str]]  # with the model, and the place on that day's list
    contributions: list[tuple[str, float]]  # to the log-odds, largest first


def parse_id(context: Context, written: str) -> int | str:
    id_type = context.settings.source.id_type
    try:
        if id_type in WHOLE_IDS:
            return int(pa.scalar(int(written), pa.int64()).as_py())
        if id_type == "numeric":
            Decimal(written)
        return str(UUID(written)) if id_type == "uuid" else written
    except (ValueError, OverflowError, InvalidOperation):
        raise UsageError(f"That is not an id of this workspace, whose ids are {id_type}.") from None


def explain(context: Context, written: str) -> Explanation:
    customer, live = parse_id(context, written), context.runs.live()
    if live is None:
        raise ChurnError("No list has been published yet. Run `churn run`.")
    listed = {row["run_id"]: row for row in context.outreach.rows_of("at_risk_history", customer)}
    snapshot, scores = context.snapshot(live.snapshot_id), _score_history(context, customer, listed)
    id_name = snapshot.manifest.id
    row = pa.concat_tables(
        part.filter(pc.equal(part[id_name], customer)) for part in snapshot.parts()
    )
    if not (len(row) or scores):
        raise UsageError(
            "No stored list or score has that id. Check it, and that they are a customer."
        )
    today = listed.get(live.run_id, {})
    is_current = len(row) and not snapshot.has_left(row)[0].as_py()
    return Explanation(
        standing=_standing(context, live, customer, today)
        if is_current
        else f"Not on the list: as of {live.as_of} they have left, or are no longer in the source",
        reasons=[reason for slot in SLOTS if (reason := today.get(f"reason_{slot}"))],
        scores=scores,
        contributions=_contributions(context, live, snapshot, row) if is_current else [],
    )


def _score_history(
    context: Context, customer: int | str, listed: dict[str, dict[str, Any]]
) -> list[tuple[date, float, str, str]]:
    found = []
    for run in last_of_each_day(context.runs.lists()).values():
        if row := listed.get(run.run_id):
            place = "control group" if row["is_control"] else f"rank {row['rank']:,}"
            found.append((run.as_of, row["probability"], str(run.model_version), place))
        elif not run.is_expired and (own := context.scores(run).find(customer)):
            found.append((run.as_of, own[1], str(run.model_version), ""))
    return found


def _standing(context: Context, live: Run, customer: int | str, today: dict[str, Any]) -> str:
    outreach, rules = context.outreach, context.settings.at_risk
    if outreach.rows_of("at_risk", customer):
        return f"On the list of {live.as_of}, at rank {today['rank']:,} of {live.listed:,}"
    for day in dict.fromkeys((context.today(), live.as_of)):
        if customer in outreach.suppressed(day).to_pylist():
            return "Not on the list: the CRM has suppressed them"
        if customer in outreach.cooling_down(day, rules.cool_down_days).to_pylist():
            return (
                f"Not on the list: they were contacted within the last {rules.cool_down_days} days"
            )
    if today.get("is_control"):
        return "Not on the list: they passed the cut-off, but are in the control group"
    scores = context.scores(live)
    everyone, (place, _) = candidates(context, live, scores), scores.find(customer) or (0, 0)
    rivals = ~everyone.is_excluded & ~everyone.is_control
    if everyone.segments is not None:
        segments = everyone.segments.cast(pa.string())
        rivals &= pc.is_in(segments, segments[place : place + 1]).to_numpy()
    ahead = int((rivals & (everyone.priority > everyone.priority[place])).sum())
    listed = IdSet(outreach.listed(live))
    is_listed = np.concatenate([listed.holds(part[0]) for part in scores.parts(["customer_id"])])
    room = int((rivals & is_listed).sum())
    where = f" in their {rules.per}" if rules.per else ""
    said = f"Not on the list: {ahead:,} customers rank higher{where}, and it has room for {room:,}"
    return said + (". Those already on it keep their place near the cut" if ahead < room else "")


def _contributions(
    context: Context, live: Run, snapshot: Snapshot, row: pa.Table
) -> list[tuple[str, float]]:
    version = usable_version(context, live.model_version)
    if version is None:
        return []
    encoder, prepare = version.model.encoder, with_history(context, snapshot, version.features)
    others = np.random.default_rng(0).permutation(len(snapshot.sample))[:_BACKGROUND_ROWS]
    row, background = prepare(row), prepare(snapshot.sample.take(others))
    matrices = (encoder.encode(rows, live.as_of) for rows in (row, background))
    reasons, plain = Reasons(context.settings, version, live.as_of), encoder.plain(row, live.as_of)
    raised, strongest = reasons.by_column(converged_contributions(version.model, *matrices)[None])
    found = []
    for column, amount, feature in zip(reasons.columns, raised[0], strongest[0], strict=True):
        sentence = (
            reasons.phrasings[feature].describe(plain[version.features[feature]])[0][0].as_py()
        )
        is_protected = column in context.settings.columns.protected
        found.append((sentence + (" (protected)" if is_protected else ""), float(amount)))
    return sorted(found, key=lambda entry: -entry[1])
