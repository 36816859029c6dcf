"""Score every current customer with the champion, and draw up the at-risk list."""

import logging

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from churn_pipeline.connections.folders import building
from churn_pipeline.domain.errors import ChurnError, UsageError, WaitingError
from churn_pipeline.domain.summary import ListSummary
from churn_pipeline.ingest.snapshots import Snapshot
from churn_pipeline.retention.listing import Tiers
from churn_pipeline.stages.champion import UnusableModelError, Version, open_version
from churn_pipeline.stages.context import Context
from churn_pipeline.stages.history import Prepare, why_waiting, with_history
from churn_pipeline.stages.listing import draw_up_list
from churn_pipeline.storage.runs import Run, RunStatus

log = logging.getLogger(__name__)

SCORES_FILE, LIST_FILE, SUMMARY_FILE = "scores.parquet", "list.parquet", "summary.json"
SUMMARY = TypeAdapter(ListSummary)


def score(context: Context, run_id: str) -> None:
    if context.is_published(run_id):
        return
    with context.stage(run_id, "score") as run, building(context.scores_folder(run_id)) as folder:
        if not run.validated:
            raise ChurnError(f"Run {run_id} has not passed validation, so it cannot be scored.")
        snapshot = context.snapshot(run.snapshot_id)
        champion = _champion(context, run, snapshot)
        require_current_customers(snapshot)
        prepare, rules = (
            with_history(context, snapshot, champion.features),
            context.settings.at_risk,
        )
        scores = _score_everyone(context, champion, snapshot, prepare)
        at_risk, summary = draw_up_list(context, run, champion, snapshot, scores, prepare)
        for rows, name in ((scores, SCORES_FILE), (at_risk, LIST_FILE)):
            pq.write_table(rows, folder / name, use_dictionary=False, write_statistics=False)
        (folder / SUMMARY_FILE).write_bytes(SUMMARY.dump_json(summary))
        listed = at_risk["probability"].filter(pc.invert(at_risk["is_control"]))
        on_list, previous = pc.sum(listed).as_py() or 0, context.runs.published_before(run)
        tiers = Tiers.around(champion.card.data.churn_rate)
        context.runs.update(
            run_id,
            model_version=champion.name,
            horizon=champion.card.definition.horizon or context.settings.source.horizon,
            expected_precision=on_list / max(len(listed), 1),
            expected_recall=on_list / pc.sum(scores["probability"]).as_py(),
            scored=len(scores),
            listed=len(listed),
            value_at_risk=pc.sum(
                at_risk["value_at_risk"].filter(pc.invert(at_risk["is_control"]))
            ).as_py(),
            follows=previous.run_number if previous else None,
            control_share=rules.control,
            cool_down_days=rules.cool_down_days,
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


def require_current_customers(snapshot: Snapshot) -> None:
    if not snapshot.manifest.current_customers:
        raise ChurnError(
            f"{snapshot.manifest.label} marks every customer as having left, so there is no "
            "one to score. Check the source, and source.positive in churn.toml."
        )


def _score_everyone(
    context: Context, champion: Version, snapshot: Snapshot, prepare: Prepare
) -> pa.Table:
    """With `value` and `segment`, if the list's rules need them."""
    manifest, rules, parts = snapshot.manifest, context.settings.at_risk, []
    needed = {"value": rules.value, "segment": rules.per}
    for part in snapshot.current_parts():
        probability = champion.model.predict(prepare(part), manifest.as_of)
        columns = {"customer_id": part[manifest.id], "probability": probability}
        parts.append(pa.table(columns | {key: part[name] for key, name in needed.items() if name}))
        log.debug(
            "Scoring: %s of %s", f"{sum(map(len, parts)):,}", f"{manifest.current_customers:,}"
        )
    return pa.concat_tables(parts)
