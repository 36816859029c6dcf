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
from churn_pipeline.campaign.listing import candidates_of
from churn_pipeline.campaign.scores import StoredScores
from churn_pipeline.checks.suite_files import SuiteFiles
from churn_pipeline.connections.databases import Database
from churn_pipeline.connections.folders import scratch_folder
from churn_pipeline.connections.queries import Queries
from churn_pipeline.domain.decisions import DecisionKind
from churn_pipeline.domain.errors import ChurnError, UsageError
from churn_pipeline.domain.recipes import BUILT_IN
from churn_pipeline.domain.run_kind import RunKind
from churn_pipeline.features.blocks import Features
from churn_pipeline.features.events import can_leave
from churn_pipeline.history.archive import Archive
from churn_pipeline.history.extraction import copy_snapshot
from churn_pipeline.history.protocol import History
from churn_pipeline.history.snapshots import Snapshot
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
from churn_pipeline.modeling.task import Sample, Task
from churn_pipeline.pipeline import steps
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.store.database import Tables
from churn_pipeline.store.runs import Run, RunStatus
from churn_pipeline.store.store import Store
from churn_pipeline.workflows.cycle import run_cycle
from churn_pipeline.workflows.workspace import SUITES_FOLDER

log = logging.getLogger(__name__)

USUAL_DATES = 12


def backtest(live: Workspace, start: date | None = None, end: date | None = None) -> Backtest:
    with live.some_snapshot(fresh=live.archive.can_read_the_past) as snapshot:
        truth, replayed = live.archive.history(snapshot), []
        days = _days(truth, start, end, needs_a_past=live.archive.can_read_the_past)
        with _sandbox(live) as sandbox:
            for day in () if live.archive.can_read_the_past else truth.grid():
                if day < days[0]:  # the history that had been stored by then
                    with _quietly(), suppress(ChurnError):
                        _store(_on(sandbox, day))
            redefinitions = live.store.decisions.ledger().redefinitions()
            for day in days:
                for name in [n for n, made in redefinitions.items() if (made.since or day) <= day]:
                    since, decisions = redefinitions.pop(name).since, sandbox.store.decisions
                    decisions.add(decisions.new(DecisionKind.REDEFINED, name, since=since))
                with _quietly():
                    replayed.append(_replay(_on(sandbox, day), truth))
                log.info("%s: %s", day, _summary(replayed[-1]))
    return Backtest(subject=live.settings.name, horizon=truth.horizon.text, days=replayed)


def save(found: Backtest, folder: Path) -> None:
    (folder / "backtest.json").write_bytes(TypeAdapter(Backtest).dump_json(found, indent=2))
    (folder / "backtest.html").write_text(backtest_page(found), "utf-8")


def _days(
    history: History, start: date | None, end: date | None, *, needs_a_past: bool
) -> list[date]:
    days = history.matured()
    if needs_a_past:  # there is nothing to learn from at first
        days = [
            day
            for day in days
            if day >= history.horizon.after(history.dates()[0]) + history.settling
        ]
    if not days:
        raise UsageError(
            "There is not enough history to replay: a list can be judged only once its horizon "
            f"({history.horizon.text}) has passed. Use dated history, or let the runs store more."
        )
    chosen = [day for day in days if (start or day) <= day <= (end or day)]
    if not chosen:
        raise UsageError(f"Choose dates from {days[0]} to {days[-1]}, which can be judged.")
    return chosen if start else chosen[-USUAL_DATES:]


@contextmanager
def _sandbox(live: Workspace) -> Iterator[Workspace]:
    """Yield the same source and settings with tables and files of their own, and no approval."""
    gate = live.settings.gate.model_copy(update={"approval": False})
    rules = live.settings.at_risk.model_copy(update={"control": 0})
    settings = live.settings.model_copy(update={"gate": gate, "at_risk": rules})

    def copy_stored(as_of: date, into: Path, _: Snapshot | None) -> Snapshot:
        if stored := live.archive.for_today(as_of=as_of):
            return copy_snapshot(stored, into)
        raise ChurnError(f"The snapshot of {as_of} has other columns than today's.")

    with scratch_folder(live.folder) as folder:
        output = Database("sqlite:///backtest.db", folder, create=True)
        suites = SuiteFiles(shutil.copytree(live.suites.folder, folder / SUITES_FOLDER))
        suites.write_main(live.suites.main() | {"meta": {}})  # which tells of a later day's size
        try:
            store = Store(Tables(output, settings, live.today()), folder)
            yield replace(
                live,
                folder=folder,
                read_source=live.read_source if live.archive.can_read_the_past else copy_stored,
                archive=Archive(folder, settings, store, Queries(folder)),
                suites=suites,
                alert_urls=[],
            )
        finally:
            output.engine.dispose()


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep the steps' progress, but not their outcomes, which would bury the backtest's own."""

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


def _on(sandbox: Workspace, day: date) -> Workspace:
    return replace(sandbox, today=lambda: day)


def _store(sandbox: Workspace) -> None:
    handed = steps.extract(sandbox, steps.Handover(origin="backtest", kind=RunKind.BACKTEST))
    try:
        steps.validate(sandbox, handed)
    finally:
        sandbox.store.runs.end_unpublished(
            handed.run_id, RunStatus.BLOCKED, "It only stored its snapshot."
        )


def _replay(sandbox: Workspace, truth: History) -> ReplayedDay:
    store, day = sandbox.store, sandbox.today()
    alerts_before = {alert.alert_number for alert in store.alerts.open()}
    with suppress(ChurnError):  # it is recorded with the run, and the last list stands
        run_cycle(sandbox, kind=RunKind.BACKTEST)
    run, live = store.runs.find(1)[0], store.runs.live()
    events = [
        f"{m.model_version} ({m.trigger}) {'promoted' if m.promoted_at else 'refused'}"
        for m in store.registry.all()
        if m.as_of == day
    ]
    events += [
        f"{a.kind} alert" for a in store.alerts.open() if a.alert_number not in alerts_before
    ]
    if run.status != RunStatus.PUBLISHED:
        events.append(" ".join(str(run.message).split()))

    figures = {}
    ids = truth.customers(day, [])[truth.id]
    left, known = truth.outcomes(day, truth.horizon, ids)
    weights = known * sandbox.contacts(truth.snapshot).weights(day, truth.horizon, ids)[0].astype(
        float
    )
    if live:
        stored = StoredScores.of(sandbox.archive.snapshots, live).read()
        contenders = {PIPELINE: stored["probability"].to_numpy()}
        if live.run_id == run.run_id:
            contenders |= _rivals(sandbox, sandbox.archive.snapshot(run.snapshot_id))
        places, own = pc.index_in(ids, stored["customer_id"]), store.outreach.listed(live)
        for name, of_stored in contenders.items():
            scores = pa.array(of_stored, pa.float64()).take(places).fill_null(0).to_numpy()
            chosen = own if name == PIPELINE else _rival_list(sandbox, live, stored, of_stored)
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


def _rival_list(sandbox: Workspace, run: Run, stored: pa.Table, scores: Scores) -> pa.ChunkedArray:
    """Return a list under the pipeline's own rules, so that only the model differs."""
    rules, everyone = sandbox.settings.at_risk, candidates_of(sandbox.archive, run)
    cutoff = np.sort(scores)[-(run.listed or 1)]  # a list that aims at a recall is as long as ours
    worth = stored["value"].fill_null(0).to_numpy() if rules.rank_by == "value_at_risk" else 1
    rival = replace(everyone, probability=scores, priority=scores * worth)
    return stored["customer_id"].take(choose_at_risk(rival, rules, [cutoff, cutoff]))


def _rivals(sandbox: Workspace, snapshot: Snapshot) -> dict[str, Scores]:
    """Return the scores of the first champion, and of a logistic regression refitted today."""
    models, labels, as_of = (
        sandbox.models(snapshot),
        sandbox.labels(snapshot),
        snapshot.manifest.as_of,
    )
    promoted = [m.model_version for m in reversed(sandbox.store.registry.all()) if m.promoted_at]
    first = next(filter(None, map(models.usable, promoted)))
    if labels.idle_since:  # no regression can be fitted yet
        rows = Features(labels.history, first.specs).of(pa.concat_tables(snapshot.current_parts()))
        return {NEVER_RETRAINED: first.model.predict(rows, as_of)}
    training, specs = labels.training()
    kinds = {spec.name: spec.kind for spec in specs}
    rows = Features(labels.history, [*first.specs, *specs]).of(
        pa.concat_tables(snapshot.current_parts())
    )
    task = Task(kinds=kinds, as_of=as_of, recipe=BUILT_IN["logistic"], seed=0)
    encoder, examples = task.encode(Sample.labelled(training))
    logistic = fit_classic(examples, task.recipe, task.seed)
    matrix = one_hot(encoder.encode(rows, as_of), encoder.layout)
    return {
        NEVER_RETRAINED: first.model.predict(rows, as_of),
        LOGISTIC: logistic.predict_proba(matrix)[:, 1] * can_leave(rows),
    }


def _summary(day: ReplayedDay) -> str:
    recalls = ", ".join(f"{name} {recall:.2f}" for name, recall in day.recall.items())
    return "; ".join([f"recall: {recalls}" if recalls else "no list", *day.events])
