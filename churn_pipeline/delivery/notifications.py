"""Sending a message through Apprise."""

import logging
from typing import Any

from churn_pipeline.domain.errors import UsageError

_CUT_SHORT = "… (`churn status` has the rest)"
_ROOM_FOR_THE_TITLE = 60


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


def longest_message(url: str) -> int:
    """Return how many characters the service takes. Some count the title among them."""
    notifier = _notifier(url)
    return int(notifier[0].body_maxlen) - _ROOM_FOR_THE_TITLE if notifier else 0


def notify(url: str, title: str, body: str, *, critical: bool) -> bool:
    if (notifier := _notifier(url)) is None:
        return False
    service = notifier[0]
    if service.overflow_mode != "split":  # which the URL may ask for
        service.overflow_mode = "truncate"
        room = service.body_maxlen - max(len(title) + 10, _ROOM_FOR_THE_TITLE)
        if len(body) > room:
            body = body[: max(room - len(_CUT_SHORT), 0)] + _CUT_SHORT
    kind = "failure" if critical else "warning"
    return bool(notifier.notify(body, title, notify_type=kind, body_format="text"))
