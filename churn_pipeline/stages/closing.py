"""What ends every run, whatever its outcome: failures recorded, alerts sent, leftovers removed."""

import hashlib
import logging
from datetime import date, timedelta
from itertools import groupby

from churn_pipeline.connections.folders import remove
from churn_pipeline.delivery.notifications import notify
from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.errors import TransientError
from churn_pipeline.stages.context import Context
from churn_pipeline.storage.runs import Run, RunStatus

log = logging.getLogger(__name__)

KEEP_LATEST = 3
KEEP_DAILY = timedelta(days=35)
KEEP_MONTHLY = timedelta(days=3 * 366)


def fail_running(context: Context, origin: str, message: str) -> None:
    """End as failed, with one alert each, the runs of this origin that are still running."""
    for run in context.runs.find(origin=origin, status=RunStatus.RUNNING):
        context.runs.end_unpublished(run.run_id, RunStatus.FAILED, message)
        if not run.dry_run:
            text = f"The run of {run.as_of} failed, so the last list stands. {message}"
            context.alerts.add(Alert(AlertKind.FAILED, text, run.run_id), run.run_id)


def deliver_alerts(context: Context) -> None:
    """Send each address, as one message for each run, the alerts that it has not had."""
    if not context.alert_urls:
        return
    addresses = {hashlib.sha256(url.encode()).hexdigest()[:12]: url for url in context.alert_urls}
    unreachable = set()
    with context.store.lock("alerts", wait_seconds=60, busy="Alerts are being delivered."):
        for _, of_one_run in groupby(context.alerts.undelivered(), lambda alert: alert.run_id):
            alerts = list(of_one_run)
            for address, url in addresses.items():
                owed = [alert for alert in alerts if address not in alert.reached]
                if not owed or address in unreachable:
                    continue
                kinds = ", ".join(dict.fromkeys(a.kind.replace("_", " ") for a in owed))
                title = f"churn ({context.settings.name}): {kinds}"
                body = "\n".join(alert.message for alert in owed)
                if not notify(
                    url, title, body, critical=any(a.severity == "critical" for a in owed)
                ):
                    unreachable.add(address)
                    continue
                for alert in owed:
                    alert.reached.append(address)
                    complete = addresses.keys() <= set(alert.reached)
                    context.alerts.record_delivery(
                        alert.alert_number, alert.reached, complete=complete
                    )
    if unreachable:
        log.warning(
            "%d alert address(es) did not answer; the next run tries again.", len(unreachable)
        )


def tidy(context: Context) -> None:
    runs = context.runs.find()
    kept = _snapshots_to_keep(runs, context.today())
    running = {run.run_id for run in runs if run.status == RunStatus.RUNNING}
    # Folders of runs that this database does not know are not ours to delete.
    ended = {run.run_id for run in runs} - running
    for folder in context.snapshots.glob("*"):
        if folder.name.partition(".")[0] in ended and folder.name not in kept:
            remove(folder)
    for run in runs:
        if run.dry_run and run.run_id in ended:
            context.runs.delete(run.run_id)
    try:
        context.publisher.discard_unneeded()
    except TransientError:
        log.info("A long query holds old rows; the next run will remove them.")


def _snapshots_to_keep(newest_first: list[Run], today: date) -> set[str]:
    extracts = [run for run in newest_first if not (run.dry_run or run.is_replay)]
    validated = [run for run in extracts if run.validated]
    last_of_period: dict[tuple[int, ...], str] = {}
    for run in validated:
        age, day = today - run.as_of, run.as_of.timetuple()
        if age <= KEEP_MONTHLY:
            last_of_period.setdefault(day[:3] if age <= KEEP_DAILY else day[:2], run.snapshot_id)
    in_use = [run for run in newest_first if run.status == RunStatus.RUNNING]
    latest = [*extracts[:KEEP_LATEST], *validated[:KEEP_LATEST], *in_use]
    return {*last_of_period.values(), *(run.snapshot_id for run in latest)}
