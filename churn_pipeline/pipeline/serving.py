"""Which model scores a run and, if none can, why not."""

from churn_pipeline.domain.errors import ChurnError, UsageError, WaitingError
from churn_pipeline.history.snapshots import Snapshot
from churn_pipeline.pipeline.champion import UnusableModelError, Version, open_version
from churn_pipeline.pipeline.context import Context
from churn_pipeline.pipeline.history import why_waiting
from churn_pipeline.store.runs import Run, RunStatus


def serving_model(context: Context, run: Run) -> Version:
    if not run.validated:
        raise ChurnError(f"Run {run.run_id} has not passed validation, so it cannot be scored.")
    snapshot = context.snapshot(run.snapshot_id)
    champion = _champion(context, run, snapshot)
    require_current_customers(snapshot)
    return champion


def _champion(context: Context, run: Run, snapshot: Snapshot) -> Version:
    if run.is_past and not run.is_replay:
        return _champion_of_the_time(context, run)
    state = context.store.state()
    try:
        if state.champion:
            return open_version(context, state.champion)
        problem = "There is no champion yet"
    except UnusableModelError as error:
        problem = f"The champion {error}"
    if why := why_waiting(context, snapshot):
        message = f"Waiting for history: {why}."
        context.runs.end_unpublished(run.run_id, RunStatus.BLOCKED, message)
        raise WaitingError(message)
    remedy = "`churn release` lets a new model replace it" if state.pinned else _remedy(context)
    raise ChurnError(f"{problem}, so nothing was published. {remedy}.")


def _champion_of_the_time(context: Context, run: Run) -> Version:
    for record in context.registry.all():
        if record.promoted_at and record.as_of <= run.as_of:
            return open_version(context, record.model_version)
    raise UsageError(
        f"Every champion has learned from data later than {run.as_of}. "
        "To see what the pipeline would have done then, use `churn backtest`."
    )


def _remedy(context: Context) -> str:
    newest = next(iter(context.registry.all()), None)
    if newest is None or newest.promoted_at:
        return "`churn run --retrain` trains one"
    if newest.passed:
        return f"`churn promote {newest.model_version}` approves the model that is waiting"
    return (
        f"{newest.model_version} was refused ({newest.reason}). Mend that, or check the label and "
        "the columns; then run `churn run --retrain`"
    )


def require_current_customers(snapshot: Snapshot) -> None:
    if not snapshot.manifest.current_customers:
        raise ChurnError(
            f"{snapshot.manifest.label} marks every customer as having left, so there is no "
            "one to score. Check the source, and source.positive in churn.toml."
        )
