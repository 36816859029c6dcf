"""What differs between the releases of Airflow that the DAGs support."""

import inspect
from typing import TYPE_CHECKING

import airflow

from churn_pipeline.domain.errors import UsageError

OLDEST = (3, 1)  # the first that can ask a person, and show a page of ours
RELEASE = tuple(int(number) for number in airflow.__version__.split(".")[:2])

if RELEASE < OLDEST:
    raise UsageError(
        f"churn-pipeline needs Airflow {OLDEST[0]}.{OLDEST[1]} or later, and this is "
        f"{airflow.__version__}. Upgrade it, or schedule `churn run` as a command."
    )
if TYPE_CHECKING or RELEASE >= (3, 2):
    from airflow.sdk import AssetOrTimeSchedule, CronTriggerTimetable, conf
    from airflow.sdk.exceptions import (
        AirflowException,
        AirflowFailException,
        AirflowNotFoundException,
        AirflowSkipException,
    )
else:
    from airflow.configuration import conf
    from airflow.exceptions import (
        AirflowException,
        AirflowFailException,
        AirflowNotFoundException,
        AirflowSkipException,
    )
    from airflow.timetables.assets import AssetOrTimeSchedule
    from airflow.timetables.trigger import CronTriggerTimetable

# Where this cannot be asked for, events that have queued up always make one run.
BATCHED_EVENTS = dict.fromkeys(
    {"batch_asset_events"} & inspect.signature(AssetOrTimeSchedule).parameters.keys(), True
)
DOUBLING = 2 if RELEASE >= (3, 2) else True  # the wait between two tries

__all__ = [
    "BATCHED_EVENTS",
    "DOUBLING",
    "AirflowException",
    "AirflowFailException",
    "AirflowNotFoundException",
    "AirflowSkipException",
    "AssetOrTimeSchedule",
    "CronTriggerTimetable",
    "conf",
]
