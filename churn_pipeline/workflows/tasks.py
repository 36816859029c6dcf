"""Runs one scheduled task: a JSON request on standard input, JSON replies on its output."""

import json
import logging
import os
import sys
import threading
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from churn_pipeline.domain.errors import is_transient, safe_message
from churn_pipeline.process import tune_process


class _Replies(logging.Handler):
    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream

    def send(self, **reply: Any) -> None:
        print(json.dumps(reply), file=self._stream, flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.send(level=record.levelno, message=record.getMessage())


def _end_with_the_caller() -> None:
    """A task that Airflow has given up on must not go on working beside its retry."""
    os.read(0, 1)
    os._exit(1)


def _run(
    folder: str, task: str, arguments: dict[str, Any], today: Callable[[], date] | None
) -> Any:
    from churn_pipeline.delivery.alerting import alert_directly, deliver_alerts
    from churn_pipeline.pipeline.running import tolerating
    from churn_pipeline.workflows.operations import operate
    from churn_pipeline.workflows.scheduled import TASKS
    from churn_pipeline.workflows.wiring import Environment, open_workspace

    if task == "alert_directly":
        return alert_directly(Environment().alert_addresses(), **arguments)
    opener = partial(open_workspace, Path(folder), today=today)
    if task == "operate":  # which may have to open tables that are not yet its own
        return operate(opener, **arguments)
    with opener() as workspace:
        result = TASKS[task](workspace, **arguments)
        with tolerating():
            if workspace.publishers.admit_us():
                deliver_alerts(workspace.store, workspace.alert_urls, workspace.settings.name)
        return result


def main(today: Callable[[], date] | None = None) -> None:
    tune_process()
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_the_caller, daemon=True).start()
    os.umask(os.umask(0) | 0o007)
    replies = _Replies(os.fdopen(os.dup(1), "w"))
    os.dup2(2, 1)  # whatever a library prints must stay out of the replies
    log = logging.getLogger("churn_pipeline")
    log.addHandler(replies)
    log.setLevel(logging.DEBUG)
    log.propagate = False
    try:
        replies.send(result=_run(**request, today=today))
    except Exception as error:
        retry = is_transient(error)
        replies.send(level=logging.ERROR, message=safe_message(error), retry=retry)


if __name__ == "__main__":
    main()
