"""Getting alerts to people."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterator
from functools import partial

from churn_pipeline.delivery.notifications import longest_message, notify
from churn_pipeline.domain.alerts import Alert
from churn_pipeline.store.alert_log import AlertRecord
from churn_pipeline.store.store import Store

log = logging.getLogger(__name__)

# An address that fails this slowly, so many times in a row, is down for every alert.
PATIENCE_SECONDS, SLOW_FAILURES = 3, 3


def alert_directly(urls: list[str], workspace: str, failure: str) -> None:
    """Send an alert without storing it, for when the alerts table is out of reach."""
    for url in urls:
        notify(
            url, f"churn ({workspace}): failed", Alert.of_failure(failure).message, critical=True
        )


def deliver_alerts(store: Store, urls: list[str], workspace: str) -> None:
    """Send each address the alerts that it has not had, with those of one run together."""
    if not urls:
        return
    addresses = {hashlib.sha256(url.encode()).hexdigest()[:12]: url for url in urls}

    def send(address: str, alerts: list[AlertRecord]) -> bool:
        kinds = ", ".join(dict.fromkeys(alert.kind.replace("_", " ") for alert in alerts))
        body = "\n".join(alert.message for alert in alerts)
        title, critical = f"churn ({workspace}): {kinds}", any(map(_is_critical, alerts))
        if not notify(addresses[address], title, body, critical=critical):
            return False
        for alert in alerts:
            alert.reached.append(address)
            complete = addresses.keys() <= set(alert.reached)
            store.alerts.record_delivery(alert.alert_number, alert.reached, complete=complete)
        return True

    with store.tables.lock("alerts", wait_seconds=60, busy="Alerts are being delivered."):
        waiting = store.alerts.undelivered()
        for address, url in addresses.items():
            if owed := [alert for alert in waiting if address not in alert.reached]:
                _deliver([*_messages(owed, longest_message(url))], partial(send, address))
    if left := [address for address in addresses if any(address not in a.reached for a in waiting)]:
        log.warning(
            "%d alert address(es) did not answer, or refused an alert; the next run tries again.",
            len(left),
        )


def _messages(alerts: list[AlertRecord], room: int) -> Iterator[list[AlertRecord]]:
    together: list[AlertRecord] = []
    for alert in alerts:
        length = sum(len(one.message) + len(one.kind) + 3 for one in (*together, alert))
        if together and (alert.run_id != together[0].run_id or length > room):
            yield together
            together = []
        together.append(alert)
    yield together


def _deliver(messages: list[list[AlertRecord]], send: Callable[[list[AlertRecord]], bool]) -> None:
    """Send them in order. Once one fails, try each alert alone, with the most urgent first."""
    while messages and send(messages[0]):
        messages.pop(0)
    untried = [alert for message in messages for alert in message]
    if messages and len(messages[0]) == 1:
        untried.pop(0)
    slow_failures = 0
    for alert in sorted(untried, key=lambda a: (_is_critical(a), a.alert_number), reverse=True):
        started = time.monotonic()
        is_slow_failure = not send([alert]) and time.monotonic() - started > PATIENCE_SECONDS
        slow_failures = slow_failures + 1 if is_slow_failure else 0
        if slow_failures == SLOW_FAILURES:
            return


def _is_critical(alert: AlertRecord) -> bool:
    return alert.severity == "critical"
