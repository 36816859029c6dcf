"""What the DAGs of one workspace share: names, assets, schedules and the retry policy."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from airflow.sdk import Asset
from croniter import croniter

from churn_pipeline.airflow.runner import StageFailedError, StageInterruptedError, StageRunner
from churn_pipeline.airflow.versions import (
    BATCHED_EVENTS,
    DOUBLING,
    AirflowSkipException,
    AssetOrTimeSchedule,
    CronTriggerTimetable,
)
from churn_pipeline.domain.settings import Schedule


@dataclass(frozen=True)
class Workspace(StageRunner):
    def named(self, name: str) -> str:
        return self.settings.dag_prefix + name

    def asset(self, name: str) -> Asset:
        return Asset(self.named(name))

    def schedule(self, cron: str, asset: str) -> AssetOrTimeSchedule:
        cron = cron if croniter.is_valid(cron) else Schedule().scoring  # which has its own alert
        # Running at once on the first unpausing picks up whatever was asked for before it.
        clock = CronTriggerTimetable(
            cron, timezone=self.settings.schedule.timezone.key, run_immediately=True
        )
        return AssetOrTimeSchedule(timetable=clock, assets=self.asset(asset), **BATCHED_EVENTS)

    def dag_options(self, name: str) -> dict[str, Any]:
        return {
            "dag_id": self.named(name),
            "tags": {"churn", self.settings.name[:100]},
            "catchup": False,
            "max_active_runs": 1,
            "default_args": {
                "owner": "churn",
                "retries": 3,
                "retry_delay": timedelta(seconds=self.settings.airflow.retry_seconds),
                "retry_exponential_backoff": DOUBLING,
                "execution_timeout": timedelta(minutes=self.settings.airflow.timeout_minutes),
            },
        }


def origin_of(context: Any) -> str:
    return f"{context['ti'].dag_id}/{context['run_id']}"


def skip_unless(condition: object, reason: str) -> None:
    """A skipped task emits no asset, and leaves the run green."""
    if not condition:
        raise AirflowSkipException(reason)


def failure_message(context: Any) -> str:
    error = context.get("exception")
    if isinstance(error, StageFailedError | StageInterruptedError):
        return str(error)
    return (
        f"The task {context['ti'].task_id} timed out, was stopped or could not start; see its log."
    )
