"""Scoring while the data is still being checked, so that `churn run` keeps every core busy.

Nothing of it is seen unless the run passes and the champion stays. Otherwise it is discarded.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from threading import Event

from churn_pipeline.pipeline.champion import usable_champion
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.score import Figures, draft


@contextmanager
def importing_checks() -> Iterator[None]:
    """Import Great Expectations meanwhile, which takes as long as reading a million rows."""
    # It imports the ORM, and while that is half imported, statements fail in every other thread.
    import_module("sqlalchemy.orm")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(import_module, "churn_pipeline.checks.expectations")
        yield


@contextmanager
def scoring_ahead(context: Context, run_id: str) -> Iterator[Callable[[], Figures | None]]:
    """Yields what waits for the draft. Leaving the block gives up on one that is unfinished."""
    given_up = Event()

    def go_on() -> None:
        if given_up.is_set():
            raise CancelledError

    def attempt() -> Figures | None:
        run = context.runs.get(run_id)
        # Checking a dated source's past changes the features that come from it.
        if run.is_past or context.settings.source.snapshot_date or context.requests.open():
            return None
        champion = usable_champion(context)
        return draft(context, run, champion, go_on) if champion else None

    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(attempt)
        try:
            # Any trouble comes again when the run scores for itself, and is reported then.
            yield lambda: None if ahead.exception() else ahead.result()
        finally:
            given_up.set()
