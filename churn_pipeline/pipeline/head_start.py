"""Scoring while the data is still being checked, so that `churn run` keeps every core busy.

Nothing of it is seen unless the run passes and the champion stays. Otherwise it is discarded.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from threading import Event
from typing import Any

from churn_pipeline.pipeline.steps import Handover, scorer_for
from churn_pipeline.pipeline.workspace import Workspace


class HeadStart:
    def __init__(self, workspace: Workspace, pool: ThreadPoolExecutor) -> None:
        self._workspace, self._pool, self._given_up = workspace, pool, Event()
        self._draft: Future[dict[str, Any]] | None = None

    def begin(self, handed: Handover) -> None:
        """Start scoring in a thread, if the list is likely to be the champion's."""
        workspace, store = self._workspace, self._workspace.store
        run = store.runs.get(handed.run_id)
        snapshot = workspace.archive.snapshot(run.snapshot_id)
        # Checking the dates that no run has checked yet changes the features that come from them.
        if store.runs.is_past(run) or store.requests.open() or not snapshot.manifest.rows:
            return
        if workspace.labels(snapshot).history.unchecked_dates():
            return

        def draft() -> dict[str, Any]:
            champion = workspace.models(snapshot).champion_name() or ""
            return scorer_for(workspace, replace(handed, version=champion)).draft(self._given_up)

        self._draft = self._pool.submit(draft)

    def end(self, handed: Handover) -> None:
        """Wait for the draft and record it, or give it up if a new model is to be trained."""
        if handed.training_due:
            self.give_up()
        # Any trouble comes again when the run scores for itself, and is reported then.
        if self._draft and not self._draft.exception() and not handed.training_due:
            self._workspace.store.runs.update(handed.run_id, **self._draft.result())

    def give_up(self) -> None:
        self._given_up.set()


@contextmanager
def head_start(workspace: Workspace) -> Iterator[HeadStart]:
    """Also import Great Expectations meanwhile, which takes as long as reading a million rows."""
    # It imports the ORM, and while that is half imported, statements fail in every other thread.
    import_module("sqlalchemy.orm")
    with ThreadPoolExecutor(2) as pool:
        pool.submit(import_module, "churn_pipeline.checks.expectations")
        ahead = HeadStart(workspace, pool)
        try:
            yield ahead
        finally:
            ahead.give_up()
