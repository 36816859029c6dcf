"""Getting alerts to people."""

import hashlib
import logging
from itertools import groupby

from churn_pipeline.delivery.notifications import notify
from churn_pipeline.domain.alerts import Alert
from churn_pipeline.store.store import Store

log = logging.getLogger(__name__)


def alert_directly(urls: list[str], workspace: str, failure: str) -> None:
    """Send an alert without storing it, for when the alerts table is out of reach."""
    for url in urls:
        notify(
            url, f"churn ({workspace}): failed", Alert.of_failure(failure).message, critical=True
        )


def deliver_alerts(store: Store, urls: list[str], workspace: str) -> None:
    """Send each address, as one message for each run, the alerts that it has not had."""
    if not urls:
        return
    addresses = {hashlib.sha256(url.encode()).hexdigest()[:12]: url for url in urls}
    unreachable = set()
    with store.tables.lock("alerts", wait_seconds=60, busy="Alerts are being delivered."):
        for _, of_one_run in groupby(store.alerts.undelivered(), lambda alert: alert.run_id):
            alerts = list(of_one_run)
            for address, url in addresses.items():
                owed = [alert for alert in alerts if address not in alert.reached]
                if not owed or address in unreachable:
                    continue
                kinds = ", ".join(dict.fromkeys(a.kind.replace("_", " ") for a in owed))
                title = f"churn ({workspace}): {kinds}"
                body = "\n".join(alert.message for alert in owed)
                if not notify(
                    url, title, body, critical=any(a.severity == "critical" for a in owed)
                ):
                    unreachable.add(address)
                    continue
                for alert in owed:
                    alert.reached.append(address)
                    complete = addresses.keys() <= set(alert.reached)
                    store.alerts.record_delivery(
                        alert.alert_number, alert.reached, complete=complete
                    )
    if unreachable:
        log.warning(
            "%d alert address(es) did not answer; the next run tries again.", len(unreachable)
        )
