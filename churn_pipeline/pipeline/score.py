"""Score every current customer with the champion, and draw up the at-risk list."""

import logging
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from churn_pipeline.campaign.list_rules import Tiers, choose_at_risk
from churn_pipeline.campaign.listing import candidates, list_parts
from churn_pipeline.campaign.summary import SUMMARY, SUMMARY_FILE, Tally
from churn_pipeline.connections.folders import write_bytes
from churn_pipeline.connections.overlap import one_ahead
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.pipeline.champion import Version, open_version
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.history import Prepare, with_history
from churn_pipeline.pipeline.serving import serving_model
from churn_pipeline.store.runs import Run

log = logging.getLogger(__name__)

Figures = dict[str, Any]  # for the run's record


def score(context: Context, run_id: str, drafted: Figures | None = None) -> None:
    """Do whatever shards, or a `draft` with the same champion, have not done already."""
    if context.is_published(run_id):
        return
    with context.stage(run_id, "score") as run:
        champion = serving_model(context, run)
        if not (drafted and drafted["model_version"] == champion.name):
            drafted = draft(context, run, champion)
        context.runs.update(run_id, **drafted)
    log.info("Scored: %s current customers with %s", f"{drafted['scored']:,}", champion.name)


def score_shard(context: Context, run_id: str, version: str, shard: int, shards: int) -> None:
    if context.is_published(run_id):
        return
    run, champion = context.runs.get(run_id), open_version(context, version)
    snapshot = context.snapshot(run.snapshot_id)
    prepare = with_history(context, snapshot, champion.features)
    count = _score_parts(context, run, champion, snapshot, prepare, snapshot.shard(shard, shards))
    log.info("Scored: %d part(s) with %s, in shard %d of %d", count, version, shard + 1, shards)


def draft(
    context: Context, run: Run, champion: Version, go_on: Callable[[], None] = lambda: None
) -> Figures:
    """Score, list and load, all unseen until publishing. `go_on` may raise between parts."""
    snapshot, number = context.snapshot(run.snapshot_id), run.run_number
    scores, publisher = context.scores(run, champion.name), context.publisher
    prepare = with_history(context, snapshot, champion.features)
    if any(load.model_version != champion.name for load in publisher.scores.loads(number)):
        publisher.clear(publisher.scores, run)
    scores.drop_other_versions()
    _score_parts(context, run, champion, snapshot, prepare, snapshot.shard(), go_on)
    with ThreadPoolExecutor(1) as server:
        indexed = None if run.dry_run else server.submit(publisher.scores.index, number)
        tally = _draw_up_list(context, run, champion, snapshot, prepare, go_on)
        write_bytes(scores.folder / SUMMARY_FILE, SUMMARY.dump_json(tally.summary()))
        if indexed:
            indexed.result()
    horizon = champion.card.definition.horizon or context.settings.source.horizon
    return tally.run_figures() | {"model_version": champion.name, "horizon": horizon}


def _score_parts(
    context: Context,
    run: Run,
    champion: Version,
    snapshot: Snapshot,
    prepare: Prepare,
    parts: Iterable[int],
    go_on: Callable[[], None] = lambda: None,
) -> int:
    """Those that are not both stored and loaded. Says how many that was."""
    scores = context.scores(run, champion.name)
    rows, rules, manifest = context.publisher.scores, context.settings.at_risk, snapshot.manifest
    if not run.dry_run:
        rows.prepare(run.run_number)
    loaded = {load.part for load in rows.loads(run.run_number)}
    done = loaded & scores.files().keys()
    wanted = [number for number in parts if number not in done]
    needed = {"value": rules.value, "segment": rules.per}

    def scored() -> Generator[tuple[int, pa.Table], None, None]:
        for number in wanted:
            log.debug("Scoring: part %d of %d", number + 1, len(manifest.parts))
            part = snapshot.current(snapshot.part(number))
            probability = champion.model.predict(prepare(part), manifest.as_of)
            columns = {"customer_id": part[manifest.id], "probability": probability}
            yield number, pa.table(columns | {k: part[name] for k, name in needed.items() if name})

    for number, part in one_ahead(scored()):
        go_on()
        scores.write(number, part)
        if not (run.dry_run or number in loaded):
            exact = pa.table({"customer_id": part[0], "probability": part[1].cast(pa.float64())})
            rows.load(run.run_number, number, champion.name, exact)
    return len(wanted)


def _draw_up_list(
    context: Context,
    run: Run,
    champion: Version,
    snapshot: Snapshot,
    prepare: Prepare,
    go_on: Callable[[], None],
) -> Tally:
    everyone, rows = (
        candidates(context, run, context.scores(run, champion.name)),
        context.publisher.list,
    )
    chosen = choose_at_risk(everyone, context.settings.at_risk, champion.reference.recall_cutoffs)
    tiers = Tiers.around(champion.card.data.churn_rate)
    tally = Tally(context, everyone, tiers, context.runs.published_before(run))
    parts = one_ahead(list_parts(context, champion, snapshot, prepare, everyone, chosen))
    for number, (part, described) in enumerate(parts):
        go_on()
        tally.add(part, described)
        if run.dry_run:
            continue
        if number == 0:
            rows.carry(part.schema)
            rows.prepare(run.run_number)
            if rows.loads(run.run_number):
                context.publisher.clear(rows, run)
        rows.load(run.run_number, number, champion.name, part)
    if not run.dry_run:
        rows.index(run.run_number)
    return tally
