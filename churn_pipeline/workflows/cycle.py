"""One whole cycle in one process: what `churn run` does."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from datetime import date
from pathlib import Path

from churn_pipeline.domain.errors import ChurnError, safe_message
from churn_pipeline.pipeline.alerting import alert_directly
from churn_pipeline.pipeline.champion import usable_champion
from churn_pipeline.pipeline.closing import fail_running, finish, sole_run
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.drift import check_drift
from churn_pipeline.pipeline.evaluate import evaluate
from churn_pipeline.pipeline.extract import extract, start_run
from churn_pipeline.pipeline.head_start import importing_checks, scoring_ahead
from churn_pipeline.pipeline.performance import review_past_lists
from churn_pipeline.pipeline.promote import apply_verdict
from churn_pipeline.pipeline.publish import publish
from churn_pipeline.pipeline.score import score
from churn_pipeline.pipeline.train import record_training_failure, train_challenger
from churn_pipeline.pipeline.validate import validate
from churn_pipeline.store.runs import COMMAND_LINE
from churn_pipeline.workflows.wiring import Environment, open_workspace

log = logging.getLogger(__name__)


def run_workspace(
    folder: Path,
    *,
    as_of: date | None = None,
    retrain: bool = False,
    dry_run: bool = False,
    today: Callable[[], date] | None = None,
) -> str:
    """`run_cycle`, with an alert even if the workspace or its database cannot be opened."""
    environment = Environment()
    with ExitStack() as stack:
        try:
            context = stack.enter_context(open_workspace(folder, environment, today))
        except Exception as error:
            if not dry_run:
                alert_directly(
                    environment.alert_addresses(), folder.resolve().name, safe_message(error)
                )
            raise
        return run_cycle(context, as_of=as_of, retrain=retrain, dry_run=dry_run)


def run_cycle(
    context: Context, *, as_of: date | None = None, retrain: bool = False, dry_run: bool = False
) -> str:
    """Returns the run's id, or raises with the last list left in place."""
    busy = "Another `churn run` is under way on this database. Wait for it to end."
    with sole_run(context, busy):
        run_id = start_run(context, as_of, COMMAND_LINE, dry_run=dry_run)
        try:
            with importing_checks():
                extract(context, run_id)
                with scoring_ahead(context, run_id) as await_draft:
                    validate(context, run_id)
                    review_past_lists(context, run_id)
                    is_due = check_drift(context, run_id, retrain=retrain)
                    drafted = None if is_due else await_draft()
            if is_due:
                _retrain(context, run_id)
            score(context, run_id, drafted)
            publish(context, run_id)
        except BaseException as error:
            try:
                fail_running(context, COMMAND_LINE, safe_message(error))
            except ChurnError:
                alert_directly(context.alert_urls, context.settings.name, safe_message(error))
            raise
        finally:
            finish(context)
    return run_id


def _retrain(context: Context, run_id: str) -> None:
    try:
        with context.stage(run_id, "train"):
            version = train_challenger(context)
        if version:
            with context.stage(run_id, "evaluate"):
                evaluate(context, version)
                apply_verdict(context, version, run_id)
    except Exception as error:
        if usable_champion(context) is None:
            raise
        log.warning("Training failed, so the champion scores. %s", safe_message(error))
        record_training_failure(context, safe_message(error), run_id)
