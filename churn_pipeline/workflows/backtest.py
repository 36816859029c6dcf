"""Replaying the whole policy over past dates, in a scratch workspace."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter

from churn_pipeline.campaign.list_rules import choose_at_risk
from churn_pipeline.campaign.listing import candidates
from churn_pipeline.checks.suite_files import SuiteFiles
from churn_pipeline.connections.databases import Database
from churn_pipeline.connections.folders import children, scratch_folder
from churn_pipeline.domain.errors import ChurnError, UsageError
from churn_pipeline.domain.recipes import BUILT_IN
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.history.timeline import Timeline
from churn_pipeline.lab.backtest_page import backtest_page
from churn_pipeline.lab.backtest_result import (
    LOGISTIC,
    NEVER_RETRAINED,
    PIPELINE,
    Backtest,
    ReplayedDay,
)
from churn_pipeline.modeling.classics import fit_classic
from churn_pipeline.modeling.encoding import one_hot
from churn_pipeline.modeling.metrics import Scores
from churn_pipeline.modeling.performance import ListOutcome
from churn_pipeline.modeling.task import Task
from churn_pipeline.pipeline.campaign import campaign_weights
from churn_pipeline.pipeline.champion import open_version
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.extract import extract, some_snapshot, start_run
from churn_pipeline.pipeline.history import timeline_of, with_history
from churn_pipeline.pipeline.labelled import as_sample, training_rows
from churn_pipeline.pipeline.validate import validate
from churn_pipeline.store.runs import Run, RunStatus
from churn_pipeline.workflows.cycle import run_cycle
from churn_pipeline.workflows.wiring import stores
from churn_pipeline.workflows.workspace import SUITES_FOLDER

log = logging.getLogger(__name__)

USUAL_DATES = 12


def backtest(context: Context, start: date | None = None, end: date | None = None) -> Backtest:
    with some_snapshot(context, fresh=bool(context.settings.source.snapshot_date)) as snapshot:
        timeline = timeline_of(context, snapshot)
        days = _days(timeline, start, end)
        with _sandbox(context) as sandbox:
            replayed = []
            for day in timeline.grid if timeline.is_stored else ():
                if day < days[0]:  # the history that had been stored by then
                    with _quietly(), suppress(ChurnError):
                        _store(_on(sandbox, day))
            for day in days:
                with _quietly():
                    replayed.append(_replay(_on(sandbox, day), timeline))
                log.info("%s: %s", day, _summary(replayed[-1]))
    return Backtest(subject=context.settings.name, horizon=timeline.horizon.text, days=replayed)


def save(found: Backtest, folder: Path) -> None:
    (folder / "backtest.json").write_bytes(TypeAdapter(Backtest).dump_json(found, indent=2))
    (folder / "backtest.html").write_text(backtest_page(found), "utf-8")


def _days(timeline: Timeline, start: date | None, end: date | None) -> list[date]:
    days = timeline.matured()
    if not timeline.is_stored:  # a dated source has nothing to learn from at first
        days = [day for day in days if day >= timeline.horizon.after(timeline.dates[0])]
    if not days:
        raise UsageError(
            "There is not enough history to replay: a list can be judged only once its horizon "
            f"({timeline.horizon.text}) has passed. Use dated history, or let the runs store more."
        )
    chosen = [day for day in days if (start or day) <= day <= (end or day)]
    if not chosen:
        raise UsageError(f"Choose dates from {days[0]} to {days[-1]}, which can be judged.")
    return chosen if start else chosen[-USUAL_DATES:]


@contextmanager
def _sandbox(live: Context) -> Iterator[Context]:
    """The same source and settings, with its own tables and files, no approval and no alerts."""
    gate = live.settings.gate.model_copy(update={"approval": False})
    rules = live.settings.at_risk.model_copy(update={"control": 0})
    settings = live.settings.model_copy(update={"gate": gate, "at_risk": rules})

    def copy_stored(as_of: date, into: Path) -> Snapshot:
        for stored in live.validated_snapshots(as_of=as_of):
            for file in children(stored.folder):
                (into / file.name).write_bytes(file.read_bytes())
            return Snapshot.open(into)
        raise ChurnError(f"The snapshot of {as_of} has other columns than today's.")

    with scratch_folder(live.folder) as folder:
        output = Database("sqlite:///backtest.db", folder, create=True)
        suites = SuiteFiles(shutil.copytree(live.suites.folder, folder / SUITES_FOLDER))
        suites.write_main(live.suites.main() | {"meta": {}})  # which tells of a later day's size
        try:
            yield replace(
                live,
                settings=settings,
                take_snapshot=live.take_snapshot if settings.source.snapshot_date else copy_stored,
                suites=suites,
                alert_urls=[],
                **stores(folder, folder, output, settings),
            )
        finally:
            output.engine.dispose()


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep the stages' progress, but not their outcomes, which would bury the backtest's own."""

    def is_progress(record: logging.LogRecord) -> bool:
        return record.levelno == logging.DEBUG

    handlers = [*logging.getLogger("churn_pipeline").handlers]
    for handler in handlers:
        handler.addFilter(is_progress)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_progress)


def _on(context: Context, day: date) -> Context:
    return replace(context, today=lambda: day)


def _store(context: Context) -> None:
    run_id = start_run(context, None, "backtest")
    try:
        extract(context, run_id)
        validate(context, run_id)
    finally:
        context.runs.end_unpublished(run_id, RunStatus.BLOCKED, "It only stored its snapshot.")


def _replay(context: Context, truth: Timeline) -> ReplayedDay:
    day, alerts_before = context.today(), {a.alert_number for a in context.alerts.open()}
    with suppress(ChurnError):  # it is recorded with the run, and the last list stands
        run_cycle(context)
    run, live = context.runs.find(1)[0], context.runs.live()
    events = [
        f"{m.model_version} ({m.trigger}) {'promoted' if m.promoted_at else 'refused'}"
        for m in context.registry.all()
        if m.as_of == day
    ]
    events += [
        f"{a.kind} alert" for a in context.alerts.open() if a.alert_number not in alerts_before
    ]
    if run.status != RunStatus.PUBLISHED:
        events.append(" ".join(str(run.message).split()))

    figures = {}
    ids = truth.customers(day)[truth.id]
    left, known = truth.outcome(day, ids)
    weights = known * campaign_weights(context, day, ids)[0].astype(float)
    if live:
        stored = context.scores(live).read()
        contenders = {PIPELINE: stored["probability"].to_numpy()}
        if live.run_id == run.run_id:
            contenders |= _rivals(context, context.snapshot(run.snapshot_id))
        places, own = pc.index_in(ids, stored["customer_id"]), context.outreach.listed(live)
        for name, of_stored in contenders.items():
            scores = pa.array(of_stored, pa.float64()).take(places).fill_null(0).to_numpy()
            chosen = own if name == PIPELINE else _rival_list(context, live, stored, of_stored)
            listed = pc.is_in(ids, chosen).to_numpy()
            outcome = ListOutcome(scores=scores, listed=listed, left=left, weights=weights)
            figures[name] = outcome.figures()
    return ReplayedDay(
        as_of=day,
        status=run.status,
        model_version=live.model_version if live else None,
        events=events,
        leavers=float(left.sum()),
        recall={name: f["recall"] for name, f in figures.items() if f["recall"] is not None},
        roc_auc={name: f["roc_auc"] for name, f in figures.items() if f["roc_auc"] is not None},
    )


def _rival_list(context: Context, run: Run, stored: pa.Table, scores: Scores) -> pa.ChunkedArray:
    """Under the pipeline's own rules, so that only the model differs."""
    rules, everyone = context.settings.at_risk, candidates(context, run, context.scores(run))
    cutoff = np.sort(scores)[-(run.listed or 1)]  # a list that aims at a recall is as long as ours
    worth = stored["value"].fill_null(0).to_numpy() if rules.rank_by == "value_at_risk" else 1
    rival = replace(everyone, probability=scores, priority=scores * worth)
    return stored["customer_id"].take(choose_at_risk(rival, rules, [cutoff, cutoff]))


def _rivals(context: Context, snapshot: Snapshot) -> dict[str, Scores]:
    """The first champion, and a logistic regression refitted today on the pipeline's features."""
    promoted = [model for model in context.registry.all() if model.promoted_at]
    first, as_of = open_version(context, promoted[-1].model_version), snapshot.manifest.as_of
    training, kinds = training_rows(context, snapshot)
    rows = pa.concat_tables(snapshot.current_parts())
    rows = with_history(context, snapshot, [*first.features, *kinds])(rows)
    task = Task(kinds=kinds, as_of=as_of, recipe=BUILT_IN["logistic"], seed=0)
    encoder, examples = task.encode(as_sample(training))
    logistic = fit_classic(examples, task.recipe, task.seed)
    matrix = one_hot(encoder.encode(rows, as_of), encoder.layout)
    return {
        NEVER_RETRAINED: first.model.predict(rows, as_of),
        LOGISTIC: logistic.predict_proba(matrix)[:, 1],
    }


def _summary(day: ReplayedDay) -> str:
    recalls = ", ".join(f"{name} {recall:.2f}" for name, recall in day.recall.items())
    return "; ".join([f"recall: {recalls}" if recalls else "no list", *day.events])
