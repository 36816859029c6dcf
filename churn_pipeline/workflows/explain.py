"""Everything about one customer: their scores, what drives the latest, and their place."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal, InvalidOperation
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.campaign.listing import candidates_of
from churn_pipeline.campaign.reasons import Reasons
from churn_pipeline.campaign.scores import StoredScores
from churn_pipeline.connections.folders import MANIFEST
from churn_pipeline.connections.ids import IdSet, LooseIdSet
from churn_pipeline.domain.errors import ChurnError, DamagedFileError, UsageError
from churn_pipeline.domain.schema import SLOTS, WHOLE_IDS, IdType
from churn_pipeline.features.blocks import Features
from churn_pipeline.history.archive import Archive
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.modeling.shapley import converged_contributions
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.store.runs import Run, last_of_each_day

_BACKGROUND_ROWS = 2000


@dataclass(frozen=True, kw_only=True)
class Explanation:
    standing: str
    reasons: list[str]  # as the list gives them
    scores: list[tuple[date, float, str, str]]  # with the model, and the place on that day's list
    contributions: list[tuple[str, float]]  # to the log-odds, largest first


def parse_id(id_type: IdType, written: str) -> int | str:
    try:
        if id_type in WHOLE_IDS:
            return int(pa.scalar(int(written), pa.int64()).as_py())
        if id_type == "numeric":
            Decimal(written)
        return str(UUID(written)) if id_type == "uuid" else written
    except (ValueError, OverflowError, InvalidOperation):
        raise UsageError(f"That is not an id of this workspace, whose ids are {id_type}.") from None


def explain(workspace: Workspace, written: str) -> Explanation:
    archive = workspace.archive
    customer, live = parse_id(archive.settings.source.id_type, written), archive.store.runs.live()
    if live is None:
        raise ChurnError("No list has been published yet. Run `churn run`.")
    listed = {
        row["run_id"]: row for row in archive.store.outreach.rows_of("at_risk_history", customer)
    }
    scores, today = _score_history(archive, customer, listed), listed.get(live.run_id, {})
    reasons = [reason for slot in SLOTS if (reason := today.get(f"reason_{slot}"))]
    if not (archive.snapshots / live.snapshot_id / MANIFEST).exists():
        return _from_the_tables(archive, live, customer, reasons, scores)
    snapshot = archive.snapshot(live.snapshot_id)
    id_name = snapshot.manifest.id
    row = pa.concat_tables(
        part.filter(pc.equal(part[id_name], customer)) for part in snapshot.parts()
    )
    if not (len(row) or scores):
        raise UsageError(
            "No stored list or score has that id. Check it, and that they are a customer."
        )
    is_current = len(row) and not snapshot.has_left(row)[0].as_py()
    return Explanation(
        standing=_standing(archive, workspace.today(), live, customer, today)
        if is_current
        else f"Not on the list: as of {live.as_of} they have left, or are no longer in the source",
        reasons=reasons,
        scores=scores,
        contributions=_contributions(workspace, live, snapshot, row) if is_current else [],
    )


def _from_the_tables(
    archive: Archive,
    live: Run,
    customer: int | str,
    reasons: list[str],
    scores: list[tuple[date, float, str, str]],
) -> Explanation:
    """Return what a copy of the workspace can tell that lacks the snapshots."""
    outreach = archive.store.outreach
    if not any(day == live.as_of for day, *_ in scores):
        stored = outreach.rows_of("scores", customer)
        scores = scores + [
            (live.as_of, row["probability"], row["model_version"], "") for row in stored
        ]
    standing = (
        f"{'On' if outreach.rows_of('at_risk', customer) else 'Not on'} the list of {live.as_of}. "
        f"To say what drives the score takes models/ and snapshots/{live.snapshot_id}, which "
        f"{archive.root} lacks"
    )
    return Explanation(standing=standing, reasons=reasons, scores=scores, contributions=[])


def _score_history(
    archive: Archive, customer: int | str, listed: dict[str, dict[str, Any]]
) -> list[tuple[date, float, str, str]]:
    found = []
    for run in last_of_each_day(archive.store.runs.lists()).values():
        if row := listed.get(run.run_id):
            place = "control group" if row["is_control"] else f"rank {row['rank']:,}"
            found.append((run.as_of, row["probability"], str(run.model_version), place))
        elif not run.is_expired:
            with suppress(DamagedFileError):  # one old file must not hide the other days
                if own := StoredScores.of(archive.snapshots, run).find(customer):
                    found.append((run.as_of, own[1], str(run.model_version), ""))
    return found


def _standing(
    archive: Archive, day: date, live: Run, customer: int | str, today: dict[str, Any]
) -> str:
    outreach, rules = archive.store.outreach, archive.settings.at_risk
    if outreach.rows_of("at_risk", customer):
        return f"On the list of {live.as_of}, at rank {today['rank']:,} of {live.listed:,}"
    scores, own = StoredScores.of(archive.snapshots, live), pa.chunked_array([[customer]])

    def holds(written: pa.ChunkedArray) -> bool:
        return bool(
            LooseIdSet(written, (p[0] for p in scores.parts(["customer_id"]))).holds(own)[0]
        )

    for asked in dict.fromkeys((day, live.as_of)):
        if holds(outreach.suppressed(asked)):
            return "Not on the list: the CRM has suppressed them"
        if holds(outreach.cooling_down(asked, rules.cool_down_days)):
            return (
                f"Not on the list: they were contacted within the last {rules.cool_down_days} days"
            )
    if today.get("is_control"):
        return "Not on the list: they passed the cut-off, but are in the control group"
    everyone, (place, _) = candidates_of(archive, live), scores.find(customer) or (0, 0)
    if not everyone.probability[place]:
        return "Not on the list: they were active too recently to lapse within the horizon"
    if everyone.is_excluded[place] and not today:
        return (
            "Not on the list: they were known to have left, and have not been back for long enough"
        )
    rivals = ~everyone.is_excluded & ~everyone.is_control
    if everyone.segments is not None:
        segments = everyone.segments.cast(pa.string())
        rivals &= pc.is_in(segments, segments[place : place + 1]).to_numpy()
    ahead = int((rivals & (everyone.priority > everyone.priority[place])).sum())
    listed = IdSet(outreach.listed(live))
    is_listed = np.concatenate([listed.holds(part[0]) for part in scores.parts(["customer_id"])])
    room = int((rivals & is_listed).sum())
    where = f" in their {rules.per}" if rules.per else ""
    standing = (
        f"Not on the list: {ahead:,} customers rank higher{where}, and it has room for {room:,}"
    )
    return standing + (
        ". Those already on it keep their place near the cut" if ahead < room else ""
    )


def _contributions(
    workspace: Workspace, live: Run, snapshot: Snapshot, row: pa.Table
) -> list[tuple[str, float]]:
    version = workspace.models().usable(live.model_version)
    if version is None:
        return []
    encoder, prepare = (
        version.model.encoder,
        Features(workspace.labels(snapshot).history, version.specs).of,
    )
    others = np.random.default_rng(0).permutation(len(snapshot.sample))[:_BACKGROUND_ROWS]
    row, background = prepare(row), prepare(snapshot.sample.take(others))
    matrices = (encoder.encode(rows, live.as_of) for rows in (row, background))
    reasons, plain = (
        Reasons(workspace.settings, version, live.as_of),
        pa.table(encoder.plain(row, live.as_of)),
    )
    raised, strongest = reasons.by_column(converged_contributions(version.model, *matrices)[None])
    found = []
    for column, amount, feature in zip(reasons.columns, raised[0], strongest[0], strict=True):
        sentence = reasons.phrasings[feature].describe(plain)[0][0].as_py()
        is_protected = column in workspace.settings.columns.protected
        found.append((sentence + (" (protected)" if is_protected else ""), float(amount)))
    return sorted(found, key=lambda entry: -entry[1])
