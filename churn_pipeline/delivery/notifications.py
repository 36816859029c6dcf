"""Sending a message through Apprise."""

import logging
from typing import Any

from churn_pipeline.domain.errors import UsageError


def _notifier(url: str) -> Any:
    import apprise

    # Apprise logs addresses, and the address of a webhook is its secret.
    logging.getLogger("apprise").disabled = True
    notifier = apprise.Apprise()
    return notifier if notifier.add(url) else None


def check_urls(urls: list[str]) -> None:
    for place, url in enumerate(urls, start=1):
        if _notifier(url) is None:
            raise UsageError(
                f"Entry {place} of CHURN_ALERT_URLS is not an Apprise URL. Expected one such as "
                "slack://…, mailtos://… or, for a plain webhook, jsons://host/path."
            )


def notify(url: str, title: str, body: str, *, critical: bool) -> bool:
    notifier = _notifier(url)
    return notifier is not None and bool(
        notifier.notify(
            body, title, notify_type="failure" if critical else "warning", body_format="text"
        )
    )
