"""The cycle, as one list of steps from which both `churn run` and the DAGs are made.

Airflow imports this to build its DAGs, so each step imports its own work only when it runs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal

from pydantic import TypeAdapter

from churn_pipeline.domain.run_kind import RunKind

if TYPE_CHECKING:
    from churn_pipeline.checks.inspection import Inspection
    from churn_pipeline.features.labels import Labels
    from churn_pipeline.history.snapshots import Snapshot
    from churn_pipeline.modeling.versions import Models
    from churn_pipeline.pipeline.score import Scorer
    from churn_pipeline.pipeline.workspace import Workspace


class Lane(StrEnum):
    """Each lane is a DAG. Only trouble in the scoring lane costs a night its list."""

    SCORING = "scoring"
    TRAINING = "training"
    PERFORMANCE = "performance"


@dataclass(frozen=True, kw_only=True)
class Handover:
    """What a step hands to the next: a request and some ids, and never a customer's data."""

    origin: str  # the command line, or the DAG run
    kind: RunKind = RunKind.LIVE  # as asked for; a date that has been overtaken makes it a replay
    as_of: date | None = None
    retrain: bool = False
    is_scheduled: bool = False  # the training DAG's own schedule has come round
    has_own_trainer: bool = False  # training goes on apart from this run, which may wait for it
    run_id: str = ""
    shard: tuple[int, int] = (0, 1)  # which one, and of how many
    screenings: tuple[Any, ...] = ()
    training_due: bool = False
    version: str = ""
    verdict: str = ""
    scoring_due: bool = False


HANDOVER = TypeAdapter(Handover)


@dataclass(frozen=True)
class Step:
    # Its docstring describes the task in Airflow. Returning None skips the rest of the lane.
    work: Callable[["Workspace", Handover], Handover | None]
    lane: Lane
    only: Literal["sharded", "whole"] | None = None  # if it depends on airflow.shards
    for_each_shard: bool = False

    @property
    def name(self) -> str:
        return self.work.__name__


def extract(workspace: "Workspace", handed: Handover) -> Handover:
    """Start a run, and read the source in one statement into a Parquet snapshot."""
    from churn_pipeline.pipeline.extract import follow_the_crm, start_run, take_snapshot

    run = start_run(workspace.archive, handed.origin, handed.kind, handed.as_of, workspace.today())
    follow_the_crm(workspace.store, workspace.settings, run)
    take_snapshot(workspace.archive, workspace.read_source, run)
    return replace(handed, run_id=run.run_id)


def check_shard(workspace: "Workspace", handed: Handover) -> Handover:
    """Run Great Expectations over one shard's rows."""
    from churn_pipeline.pipeline.validate import screen_shard

    run, inspection = workspace.store.runs.get(handed.run_id), _inspection(workspace, handed)
    return replace(handed, screenings=(screen_shard(inspection, run, *handed.shard),))


def validate(workspace: "Workspace", handed: Handover) -> Handover:
    """Check the snapshot with Great Expectations. Broken data fails, and is not retried."""
    from churn_pipeline.pipeline.validate import validate_run

    run = workspace.store.runs.get(handed.run_id)
    validate_run(_inspection(workspace, handed), run, handed.screenings)
    return replace(handed, screenings=())


def measure(workspace: "Workspace", handed: Handover) -> Handover | None:
    """Measure each past list whose horizon has passed, and look for decay."""
    from churn_pipeline.campaign.realised import Review
    from churn_pipeline.pipeline.measure import review_past_lists
    from churn_pipeline.pipeline.retraining import act_on, consider_retraining

    if (snapshot := _observed(workspace, handed)) is None:
        return None
    labels = workspace.labels(snapshot)
    review = Review(workspace.archive, labels.history, workspace.contacts(snapshot))
    if (
        not review_past_lists(review, workspace.models(snapshot), workspace.reports)
        or handed.run_id
    ):
        return handed  # within a run, `drift` decides on training
    decision = consider_retraining(workspace.models(snapshot), labels)
    return replace(handed, training_due=act_on(workspace.store.requests, decision))


def drift(workspace: "Workspace", handed: Handover) -> Handover:
    """Compare today's customers with those at training, and decide whether to retrain."""
    from churn_pipeline.pipeline.drift import check_drift
    from churn_pipeline.pipeline.notices import report_on_history
    from churn_pipeline.pipeline.retraining import watch_queue

    run = workspace.store.runs.get(handed.run_id)
    labels = _labels(workspace, handed)
    models = _models(workspace, handed)
    if models.labels is labels:
        report_on_history(workspace.archive, models, labels, run)
    is_due = check_drift(models, labels, run, retrain=handed.retrain)
    if handed.has_own_trainer:  # the training DAG cannot watch while it is paused
        watch_queue(workspace.store, workspace.settings.airflow)
    waiting = workspace.store.registry.awaiting_approval() if run.kind.observes else None
    return replace(handed, training_due=is_due, verdict=waiting.status if waiting else "")


def plan(workspace: "Workspace", handed: Handover) -> Handover | None:
    """See whether training is wanted, and whether a validated snapshot is ready for it."""
    from churn_pipeline.pipeline.retraining import plan_training

    if handed.run_id:  # `drift` has just decided
        return handed if handed.training_due else None
    snapshot = workspace.archive.for_today()
    models = workspace.models(snapshot) if snapshot else None
    return (
        handed
        if plan_training(models, forced=handed.retrain, scheduled=handed.is_scheduled)
        else None
    )


def train(workspace: "Workspace", handed: Handover) -> Handover | None:
    """Train a Keras network, on a GPU if this worker has one."""
    from churn_pipeline.pipeline.train import train_challenger

    snapshot = workspace.archive.for_today()
    version = train_challenger(workspace.store, workspace.models(snapshot) if snapshot else None)
    return replace(handed, version=version) if version else None


def evaluate(workspace: "Workspace", handed: Handover) -> Handover:
    """Score challenger and champion on the same held-out customers, and give a verdict."""
    from churn_pipeline.pipeline.evaluate import evaluate_challenger

    evaluate_challenger(workspace.models(), handed.version)
    return handed


def promote(workspace: "Workspace", handed: Handover) -> Handover:
    """Act on the verdict: promote, refuse, or leave the model pending for a person."""
    from churn_pipeline.pipeline.promote import apply_verdict

    verdict = apply_verdict(workspace.models(), handed.version, handed.run_id or None)
    # A first run that waited for this verdict has not yet told anyone that there is no list.
    is_due = verdict == "champion" or (verdict == "refused" and not workspace.store.runs.lists())
    return replace(handed, verdict=verdict.value, scoring_due=is_due)


def choose_model(workspace: "Workspace", handed: Handover) -> Handover:
    """Name the champion, so that every shard scores with the same one."""
    from churn_pipeline.pipeline.serving import serving_model

    run = workspace.store.runs.get(handed.run_id)
    labels = _labels(workspace, handed)
    champion = serving_model(
        _models(workspace, handed), labels, run, can_wait=handed.has_own_trainer
    )
    return replace(handed, version=champion.name)


def score_shard(workspace: "Workspace", handed: Handover) -> Handover:
    """Score one shard's customers, and load their scores where the CRM does not look yet."""
    scorer_for(workspace, handed).score_shard(*handed.shard)
    return handed


def score(workspace: "Workspace", handed: Handover) -> Handover:
    """Score every current customer with the champion, and draw up the list."""
    handed = choose_model(workspace, handed)
    scorer_for(workspace, handed).finish()
    return handed


def publish(workspace: "Workspace", handed: Handover) -> Handover | None:
    """Switch the CRM's views to the new list. Ends as skipped if they stay as they were."""
    from churn_pipeline.pipeline.publish import publish_run
    from churn_pipeline.pipeline.score import is_drafted

    # Shards leave the ranking to this step, and a run that failed may have lost its rows.
    if not is_drafted(workspace.archive, workspace.store.runs.get(handed.run_id)):
        score(workspace, handed)
    return handed if publish_run(workspace.store, handed.run_id, workspace.today()) else None


STEPS = (
    Step(extract, Lane.SCORING),
    Step(check_shard, Lane.SCORING, only="sharded", for_each_shard=True),
    Step(validate, Lane.SCORING),
    Step(measure, Lane.PERFORMANCE),
    Step(drift, Lane.SCORING),
    Step(plan, Lane.TRAINING),
    Step(train, Lane.TRAINING),
    Step(evaluate, Lane.TRAINING),
    Step(promote, Lane.TRAINING),
    Step(choose_model, Lane.SCORING, only="sharded"),
    Step(score_shard, Lane.SCORING, only="sharded", for_each_shard=True),
    Step(score, Lane.SCORING, only="whole"),
    Step(publish, Lane.SCORING),
)


def cycle(shards: int = 1) -> list[Step]:
    return [step for step in STEPS if step.only in {None, "sharded" if shards > 1 else "whole"}]


def scorer_for(workspace: "Workspace", handed: Handover) -> "Scorer":
    from churn_pipeline.pipeline.score import Scorer

    history = _labels(workspace, handed).history
    champion = _models(workspace, handed).open(handed.version)
    return Scorer(workspace.archive, history, champion, workspace.store.runs.get(handed.run_id))


def _snapshot(workspace: "Workspace", handed: Handover) -> "Snapshot":
    return workspace.archive.snapshot(workspace.store.runs.get(handed.run_id).snapshot_id)


def _labels(workspace: "Workspace", handed: Handover) -> "Labels":
    return workspace.labels(_snapshot(workspace, handed))


def _observed(workspace: "Workspace", handed: Handover) -> "Snapshot | None":
    """Return the snapshot that shows the source as it is now, if this step has one."""
    if not handed.run_id:
        return workspace.archive.for_today()
    run = workspace.store.runs.get(handed.run_id)
    return workspace.archive.snapshot(run.snapshot_id) if run.kind.observes else None


def _models(workspace: "Workspace", handed: Handover) -> "Models":
    """Return the versions as they stand today, even in a run for an earlier date."""
    runs = workspace.store.runs
    is_past = runs.is_past(runs.get(handed.run_id))
    return workspace.models(None if is_past else _snapshot(workspace, handed))


def _inspection(workspace: "Workspace", handed: Handover) -> "Inspection":
    from churn_pipeline.checks.inspection import Inspection

    history = _labels(workspace, handed).history
    return Inspection(workspace.archive, workspace.suites, history)
