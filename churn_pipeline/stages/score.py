"""Score every current customer with the champion, and draw up the at-risk list."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from churn_pipeline.connections.folders import building
from churn_pipeline.domain.errors import ChurnError, UsageError, WaitingError
from churn_pipeline.domain.schema import DERIVED
from churn_pipeline.ingest.snapshots import Snapshot
from churn_pipeline.modeling.reasons import top_reasons
from churn_pipeline.retention.listing import Tiers, choose_at_risk
from churn_pipeline.stages.champion import UnusableModelError, Version, open_version
from churn_pipeline.stages.context import Context
from churn_pipeline.stages.history import Prepare, why_waiting, with_history
from churn_pipeline.storage.runs import Run, RunStatus

log = logging.getLogger(__name__)

SCORES_FILE, LIST_FILE = "scores.parquet", "list.parquet"


def score(context: Context, run_id: str) -> None:
    if context.is_published(run_id):
        return
    with context.stage(run_id, "score") as run, building(context.scores_folder(run_id)) as folder:
        if not run.validated:
            raise ChurnError(f"Run {run_id} has not passed validation, so it cannot be scored.")
        snapshot = context.snapshot(run.snapshot_id)
        champion = _champion(context, run, snapshot)
        if not snapshot.manifest.current_customers:
            raise ChurnError(
                f"{snapshot.manifest.label} marks every customer as having left, so there is no "
                "one to score. Check the source, and source.positive in churn.toml."
            )
        prepare = with_history(context, snapshot, champion.features)
        scores = _score_everyone(champion, snapshot, prepare)
        at_risk = _draw_up_list(context, run, champion, snapshot, scores, prepare)
        on_list = pc.sum(at_risk["probability"]).as_py() or 0
        for rows, name in ((scores, SCORES_FILE), (at_risk, LIST_FILE)):
            pq.write_table(rows, folder / name, use_dictionary=False, write_statistics=False)
        tiers = Tiers.around(champion.card.data.churn_rate)
        context.runs.update(
            run_id,
            model_version=champion.name,
            horizon=champion.card.definition.horizon or context.settings.source.horizon,
            expected_precision=on_list / max(len(at_risk), 1),
            expected_recall=on_list / pc.sum(scores["probability"]).as_py(),
            scored=len(scores),
            listed=len(at_risk),
            medium_from=tiers.medium_from,
            high_from=tiers.high_from,
        )
    log.info("Scored: %s current customers with %s", f"{len(scores):,}", champion.name)


def _champion(context: Context, run: Run, snapshot: Snapshot) -> Version:
    if run.is_past and not run.is_replay:
        return _champion_of_the_time(context, run)
    state = context.store.state()
    try:
        if state.champion:
            return open_version(context, state.champion)
        problem = "There is no champion yet"
    except UnusableModelError as error:
        problem = f"The champion {error}"
    if why := why_waiting(context, snapshot):
        message = f"Waiting for history: {why}."
        context.runs.end_unpublished(run.run_id, RunStatus.BLOCKED, message)
        raise WaitingError(message)
    remedy = "`churn release` lets a new model replace it" if state.pinned else _remedy(context)
    raise ChurnError(f"{problem}, so nothing was published. {remedy}.")


def _champion_of_the_time(context: Context, run: Run) -> Version:
    for record in context.registry.all():
        if record.promoted_at and record.as_of <= run.as_of:
            return open_version(context, record.model_version)
    raise UsageError(
        f"Every champion has learned from data later than {run.as_of}. "
        "To see what the pipeline would have done then, use `churn backtest`."
    )


def _remedy(context: Context) -> str:
    newest = next(iter(context.registry.all()), None)
    if newest is None or newest.promoted_at:
        return "`churn run --retrain` trains one"
    if newest.passed:
        return f"`churn promote {newest.model_version}` approves the model that is waiting"
    return (
        f"{newest.model_version} was refused ({newest.reason}). Check the label and the columns, "
        "then run `churn run --retrain`"
    )


def _score_everyone(champion: Version, snapshot: Snapshot, prepare: Prepare) -> pa.Table:
    manifest, parts = snapshot.manifest, []
    for part in snapshot.current_parts():
        probability = champion.model.predict(prepare(part), manifest.as_of).astype(np.float64)
        parts.append(pa.table({"customer_id": part[manifest.id], "probability": probability}))
        log.debug(
            "Scoring: %s of %s", f"{sum(map(len, parts)):,}", f"{manifest.current_customers:,}"
        )
    return pa.concat_tables(parts)


def _draw_up_list(
    context: Context,
    run: Run,
    champion: Version,
    snapshot: Snapshot,
    scores: pa.Table,
    prepare: Prepare,
) -> pa.Table:
    settings = context.settings
    suppressed = context.publisher.suppressed_ids(run.as_of)
    places = choose_at_risk(
        scores, settings.at_risk.size, champion.reference.recall_cutoffs, suppressed
    )
    ranks = np.zeros(len(scores), np.int32)
    ranks[places] = np.arange(1, len(places) + 1)

    log.debug("Finding reasons")
    withheld = [p + suffix for p in settings.columns.protected for suffix in ("", *DERIVED)]
    pieces, start = [], 0
    for part in snapshot.current_parts():
        within = np.flatnonzero(ranks[start : start + len(part)])
        rows, listed = part.take(within), scores.take(start + within)
        value = (
            rows[settings.at_risk.value] if settings.at_risk.value else pa.nulls(len(rows), "f8")
        )
        columns = {
            **dict(zip(listed.column_names, listed.columns, strict=True)),
            "rank": ranks[start + within],
            **top_reasons(champion.model, prepare(rows), run.as_of, withheld),
            "value_at_risk": pc.multiply(listed["probability"], value),
        }
        pieces.append(pa.table(columns))
        start += len(part)
    at_risk = pa.concat_tables(pieces).sort_by("rank")
    before = context.publisher.listed_ids(context.runs.published_before(run))
    return at_risk.append_column("is_new", pc.invert(pc.is_in(at_risk["customer_id"], before)))
