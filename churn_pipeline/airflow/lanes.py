"""The scoring, training and performance DAGs, each made from its lane of the cycle's steps."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from airflow.sdk import DAG, Param, get_current_context, task

from churn_pipeline.airflow import manuals
from churn_pipeline.airflow.versions import conf
from churn_pipeline.airflow.workspace import Workspace, failure_message, origin_of, skip_unless
from churn_pipeline.domain.run_kind import RunKind
from churn_pipeline.pipeline import steps
from churn_pipeline.pipeline.steps import HANDOVER, Handover, Lane, Step


def scoring_dag(workspace: Workspace) -> DAG:
    def request(context: Any) -> Handover:
        form, run = context["params"], context["dag_run"]
        backfilled = run.run_after.astimezone(workspace.settings.schedule.timezone).date()
        as_of = date.fromisoformat(form["as_of"]) if form["as_of"] else None
        return Handover(
            origin=origin_of(context),
            kind=RunKind.DRY if form["dry_run"] else RunKind.LIVE,
            as_of=backfilled if run.run_type == "backfill" else as_of,
            retrain=form["force_retraining"],
            has_own_trainer=True,
        )

    with DAG(
        **workspace.dag_options("scoring"),
        description="Extract, validate, score and publish the at-risk list",
        doc_md=manuals.SCORING,
        schedule=workspace.schedule(workspace.settings.schedule.scoring, "scoring_due"),
        params={
            "as_of": Param(
                None,
                type=["null", "string"],
                format="date",
                title="As-of date",
                description="Empty for today. A past date replays that day's snapshot.",
            ),
            "force_retraining": _switch(False, "Force retraining", "The gate still applies."),
            "dry_run": _switch(False, "Dry run", "Check and score; publish nothing."),
        },
    ) as dag:
        outlets = {steps.publish: {"outlets": [workspace.asset("list_published")]}}
        tasks = _Chain(workspace, Lane.SCORING, request).of_steps(outlets)
        _request_training(workspace, tasks[steps.drift])
        _request_approval(workspace, tasks[steps.drift])
    return dag


def training_dag(workspace: Workspace) -> DAG:
    options = workspace.settings.airflow
    wait = timedelta(minutes=options.training_wait_minutes)

    def request(context: Any) -> Handover:
        cause = context["dag_run"].run_type
        return Handover(
            origin=origin_of(context),
            retrain=cause == "manual" and context["params"]["force_retraining"],
            is_scheduled=cause in {"manual", "scheduled"},
        )

    @task.sensor(
        mode="reschedule",
        poke_interval=min(wait.total_seconds() + 1, 20),
        timeout=wait.total_seconds() + 3600,
        soft_fail=True,
    )
    def watch_queue() -> bool:
        """Send an alert if no worker takes up the training in time."""
        return not workspace("watch_queue")

    @task(outlets=[workspace.asset("scoring_due")])
    def request_scoring(handover: Any) -> None:
        """Wake the scoring DAG: with a new champion, or to fail aloud for the want of one."""
        skip_unless(handover["scoring_due"], "The champion has not changed.")

    forcing = "Train even if little has changed. The gate still applies."
    with DAG(
        **workspace.dag_options("training"),
        description="Train a challenger, evaluate it and promote it",
        doc_md=manuals.TRAINING,
        schedule=workspace.schedule(workspace.settings.schedule.training, "retraining_due"),
        params={"force_retraining": _switch(True, "Force retraining", forcing)},
    ) as dag:
        on_the_trainer = {
            "execution_timeout": timedelta(minutes=options.training_timeout_minutes),
            "queue": options.training_queue or conf.get("operators", "default_queue"),
        }
        tasks = _Chain(workspace, Lane.TRAINING, request).of_steps({steps.train: on_the_trainer})
        tasks[steps.plan] >> watch_queue()
        request_scoring(tasks[steps.promote])
        _request_approval(workspace, tasks[steps.promote])
    return dag


def performance_dag(workspace: Workspace) -> DAG:
    with DAG(
        **workspace.dag_options("performance"),
        description="Compare past lists with who really left",
        doc_md=manuals.PERFORMANCE,
        schedule=workspace.asset("list_published"),
        is_paused_upon_creation=False,
    ) as dag:
        chain = _Chain(
            workspace, Lane.PERFORMANCE, lambda context: Handover(origin=origin_of(context))
        )
        _request_training(workspace, chain.of_steps({})[steps.measure])
    return dag


@dataclass(frozen=True)
class _Chain:
    workspace: Workspace
    lane: Lane
    request: Callable[[Any], Handover]  # what the DAG run asks for, given Airflow's context

    def of_steps(self, options: dict[Any, Any]) -> dict[Any, Any]:
        """Add a task for each step of the lane, and return their outputs by the steps' work."""
        shards, tasks = self.workspace.settings.airflow.shards, {}
        upstream = None
        for step in (step for step in steps.cycle(shards) if step.lane == self.lane):
            operator = self._task(step, shards, options.get(step.work, {}))
            if step.for_each_shard:
                upstream = operator.partial(upstream=upstream).expand(shard=[*range(shards)])
            else:
                upstream = operator(upstream)
            tasks[step.work] = upstream
        return tasks

    def _task(self, step: Step, shards: int, options: dict[str, Any]) -> Any:
        @task(
            task_id=step.name, doc_md=step.work.__doc__, on_failure_callback=self._alert, **options
        )
        def run(upstream: Any, shard: int = 0) -> Any:
            if upstream is None:
                handover = HANDOVER.dump_python(self.request(get_current_context()), mode="json")
            else:
                handovers = [upstream] if isinstance(upstream, dict) else [*upstream]
                screenings = [found for one in handovers for found in one["screenings"]]
                handover = handovers[0] | {"screenings": screenings, "shard": [shard, shards]}
            result = self.workspace("run_step", name=step.name, handover=handover)
            skip_unless(result, "There is nothing more to do; the log above says why.")
            return result

        return run

    def _alert(self, context: Any) -> None:
        asked = self.request(context)
        is_routine = asked.as_of is None and asked.kind != RunKind.DRY
        self.workspace.report(
            failure_message(context), is_routine, lane=self.lane, origin=asked.origin
        )


def _request_training(workspace: Workspace, upstream: Any) -> None:
    @task(outlets=[workspace.asset("retraining_due")])
    def request_training(handover: Any) -> None:
        """Wake the training DAG, if retraining is due. Scoring does not wait for it."""
        skip_unless(handover["training_due"], "No retraining is due.")

    request_training(upstream)


def _request_approval(workspace: Workspace, upstream: Any) -> None:
    @task(outlets=[workspace.asset("approval_due")])
    def request_approval(handover: Any) -> None:
        """Wake the approval DAG, if a model waits for a person."""
        skip_unless(handover["verdict"] == "pending", "There is nothing to approve.")

    if workspace.settings.gate.approval:
        request_approval(upstream)


def _switch(default: bool, title: str, description: str) -> Param:
    return Param(default, type="boolean", title=title, description=description)
