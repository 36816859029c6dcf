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
from churn_pipeline.connections.ids import IdSet, LooseIdSet
from churn_pipeline.domain.run_kind import RunKind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.features.blocks import Features
from churn_pipeline.features.segments import segment_columns
from churn_pipeline.history.archive import Archive
from churn_pipeline.history.protocol import History
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.history.tonight import Tonight
from churn_pipeline.modeling.versions import Version
from churn_pipeline.sources.values import ARROW_TYPES
from churn_pipeline.store.runs import Run

log = logging.getLogger(__name__)


def candidates(
    archive: Archive, history: History, run: Run, follows: Run | None, scores: StoredScores
) -> Candidates:
    """Return what the list's rules need of each customer, in about seven bytes whatever the id."""
    settings, outreach = archive.settings, archive.store.outreach
    rules, is_past = settings.at_risk, run.kind == RunKind.REPLAY or run.reuses_snapshot
    written = outreach.kept_off(run.as_of, rules.cool_down_days, is_past=is_past)
    excluded = LooseIdSet(written, (part[0] for part in scores.parts(["customer_id"])))
    doubtful = IdSet(Tonight(archive, history).kept_off())
    listed, pieces = IdSet(outreach.listed(follows)), []
    for part in scores.parts():
        ids, cannot_leave = part["customer_id"], pc.equal(part["probability"], 0).to_numpy()
        pieces.append(
            part.drop_columns("customer_id")
            .append_column(
                "is_excluded", pa.array(excluded.holds(ids) | doubtful.holds(ids) | cannot_leave)
            )
            .append_column("was_listed", pa.array(listed.holds(ids)))
            .append_column("is_control", pa.array(in_control(ids, rules.control, settings.id)))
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


def candidates_of(archive: Archive, run: Run) -> Candidates:
    """Return the candidates of a run that has been scored, under today's rules."""
    history, scores = (
        archive.history(archive.snapshot(run.snapshot_id)),
        StoredScores.of(archive.snapshots, run),
    )
    return candidates(archive, history, run, archive.store.runs.published_before(run), scores)


def list_parts(
    settings: Settings,
    champion: Version,
    snapshot: Snapshot,
    features: Features,
    everyone: Candidates,
    chosen: Places,
) -> Generator[tuple[pa.Table, pa.Table], None, None]:
    """Yield each part's listed rows, the control group included, and their segment columns."""
    log.debug("Finding reasons")
    rules, manifest = settings.at_risk, snapshot.manifest
    reasons = Reasons(settings, champion, manifest.as_of)
    is_control, order = everyone.is_control[chosen], chosen.argsort()
    # A control has the rank that it would have had.
    places, ranks = chosen[order], (np.cumsum(~is_control, dtype=np.int32) + is_control)[order]
    described, start = [*segment_columns(settings)], 0
    for part in snapshot.parts():
        end = start + len(part) - snapshot.count_leavers(part)
        own = slice(*places.searchsorted([start, end]))
        rows = snapshot.current(part, places[own] - start)
        probability = pa.array(everyone.probability[places[own]], pa.float64())
        value = rows[rules.value] if rules.value else pa.nulls(len(rows), pa.float64())
        columns = {
            "customer_id": rows[manifest.id],
            "probability": probability,
            "rank": ranks[own],
            **reasons.of(features.of(rows)),
            "value_at_risk": pc.multiply(probability, value),
            "is_new": ~everyone.was_listed[places[own]],
            "is_control": everyone.is_control[places[own]],
            **{name: rows[name].cast(ARROW_TYPES[manifest.kinds[name]]) for name in rules.carry},
        }
        yield pa.table(columns), rows.select(described)
        start = end
