"""Declaring nights unsound, and taking that back. Conclusions follow by themselves."""

import logging
from dataclasses import dataclass, replace
from datetime import date, timedelta

from churn_pipeline.campaign.realised import Review
from churn_pipeline.campaign.scores import StoredScores
from churn_pipeline.connections.folders import remove_file
from churn_pipeline.delivery.report import IMPACT_FILE
from churn_pipeline.domain.alerts import AlertKind
from churn_pipeline.domain.decisions import DecisionKind, Retraction
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.pipeline.measure import review_past_lists
from churn_pipeline.pipeline.running import report, tolerating, with_no_run
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.store.database import now
from churn_pipeline.store.registry import ModelStatus
from churn_pipeline.store.runs import Run

log = logging.getLogger(__name__)

_REACH = timedelta(days=31)  # within which another list may stand for a period, or a leaver be back


@dataclass(frozen=True, kw_only=True)
class RetractionPlan:
    nights: Retraction
    is_undoing: bool
    retracted: set[int]  # the numbers of all runs that will be
    list_run: Run | None  # that will be live
    effects: list[str]


def plan_retraction(
    workspace: Workspace, first: date | None, last: date | None, *, undo: bool = False
) -> RetractionPlan:
    workspace.publishers.require_us()
    store = workspace.store
    runs, standing = store.runs.find(), store.decisions.ledger().retractions()
    if first is None and not (undo and standing):
        raise UsageError(
            "No night is retracted." if undo else "Give the first unsound night, with --from."
        )
    first, last = (first, last) if first else (standing[-1].first, last or standing[-1].last)
    nights = Retraction(first, last or workspace.today(), runs[0].run_number if runs else 0, now())
    if nights.first > nights.last:
        raise UsageError(
            f"--from is {nights.first}, which is later than {nights.last}. Correct it."
        )
    after = [p for whole in standing for p in whole.without(nights.first, nights.last)]
    after = after if undo else [*standing, nights]
    retracted = {r.run_number for r in runs if any(n.covers(r.as_of, r.run_number) for n in after)}
    changed = [run for run in runs if run.is_retracted != (run.run_number in retracted)]
    if not changed:
        raise UsageError(
            f"No run of {nights} is {'retracted' if undo else 'left to retract'}. "
            f"{store.tables.prefix}runs has their dates."
        )
    lists = [run for run in runs if run.went_live and not run.is_expired]
    lists = sorted(
        (r for r in lists if r.run_number not in retracted), key=lambda r: -r.as_of.toordinal()
    )
    live = store.runs.live()
    best = next(
        (r for r in lists if r == live or StoredScores.of(workspace.archive.snapshots, r).files()),
        None,
    )
    models, days = workspace.models(), sorted({run.as_of for run in changed})
    barred = [
        record.model_version
        for record in reversed(store.registry.all())
        if bool(models.unsound_nights(record.model_version, after))
        != bool(models.unsound_nights(record.model_version, standing))
    ]
    effects = [
        f"the runs of {replace(nights, first=days[0], last=days[-1])} will "
        + ("count as history again" if undo else "no longer count as history"),
        f"{', '.join(barred) or 'no model'} learned from them"
        + (", and can serve again" if undo else ", and will be barred") * bool(barred),
        f"the list of {best.as_of} {'stays' if best == live else 'goes'} live"
        if best
        else "no sound list is left, so the CRM will see none until the next run",
    ]
    if best and models.unsound_nights(str(best.model_version), after):
        effects.append(f"that list is by {best.model_version}, so make a new one at once")
    return RetractionPlan(
        nights=nights, is_undoing=undo, retracted=retracted, list_run=best, effects=effects
    )


def retract(workspace: Workspace, plan: RetractionPlan) -> None:
    store, nights, best = workspace.store, plan.nights, plan.list_run
    runs, performance = store.tables["runs"], store.tables["performance"]
    kind = DecisionKind.UNRETRACTED if plan.is_undoing else DecisionKind.RETRACTED
    scores = StoredScores.of(workspace.archive.snapshots, best).parts() if best else ()
    with with_no_run(store):
        store.publisher.go_back_to(
            best,
            (StoredScores.for_the_crm(p.filter(~store.forgotten.among(p[0]))) for p in scores),
            store.decisions.new(kind, str(nights.first), nights.last, after_run=nights.after_run),
            runs.update().values(is_retracted=runs.c.run_number.in_(plan.retracted)),
            performance.delete().where(
                performance.c.as_of <= nights.last + _REACH,
                performance.c.measured_on >= nights.first - _REACH,
            ),
            store.tables["departures"].delete(),
        )
        log.info("%s: %s", "Put back" if plan.is_undoing else "Retracted", nights)
        store.alerts.resolve(AlertKind.RETRACTION_ADVISED)
        workspace.forget_conclusions()
        _settle_models(workspace, plan)
        with tolerating():
            _fill_caches(workspace)
    log.info("Next: `churn run` publishes a list from today's data")


def _settle_models(workspace: Workspace, plan: RetractionPlan) -> None:
    store, models = workspace.store, workspace.models()
    state, records = store.tables.state(), store.registry.all()
    for record in records:
        if record.status == ModelStatus.PENDING and models.unsound_nights(record.model_version):
            store.registry.update(record.model_version, status=ModelStatus.RETIRED)
            store.requests.close(record.model_version)
            store.alerts.resolve(AlertKind.APPROVAL_NEEDED)
    champion = models.champion_name()
    if plan.is_undoing:  # unless a person or a training has chosen another since
        crowned = models.crownings()[-1:]
        if [(made.kind, made.subject) for made in crowned] == [(DecisionKind.FELL_BACK, champion)]:
            champion = crowned[0].detail if models.usable(crowned[0].detail) else champion
    if champion and champion != state.champion:
        how = DecisionKind.REINSTATED if plan.is_undoing else DecisionKind.FELL_BACK
        store.registry.crown(champion, seen=state, how=how)
        log.info("Champion: %s again", champion)
    elif champion and not models.usable(champion):
        store.registry.release()  # a pin would keep the next run from training another
        log.info("Champion: none that can serve, so the next run trains one")


def _fill_caches(workspace: Workspace) -> None:
    remove_file(workspace.reports / IMPACT_FILE)
    if snapshot := workspace.archive.latest():
        history = workspace.labels(snapshot).history
        workspace.archive.copy_departures(history)
        review = Review(workspace.archive, history, workspace.contacts(snapshot))
        review_past_lists(review, workspace.models(), workspace.reports)
    report(workspace)
