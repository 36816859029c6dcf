"""Which model scores a run and, if none can, why not."""

from churn_pipeline.domain.alerts import Alert, AlertKind
from churn_pipeline.domain.errors import ChurnError, FirstTrainingError, UsageError
from churn_pipeline.features.labels import Labels
from churn_pipeline.modeling.versions import Models, UnusableModelError, Version
from churn_pipeline.store.runs import Run, RunStatus
from churn_pipeline.store.store import Store


def serving_model(models: Models, labels: Labels, run: Run, *, can_wait: bool) -> Version:
    """With `can_wait`, a training that goes on apart from this run may yet bring a champion."""
    store = models.store
    if not run.validated:
        raise ChurnError(f"Run {run.run_id} has not passed validation, so it cannot be scored.")
    if store.runs.is_past(run) and not run.reuses_snapshot:
        return _champion_of_the_time(models, run)
    try:
        if name := models.champion_name():
            return models.open(name)
        problem = "There is no champion yet"
    except UnusableModelError as error:
        problem = f"The champion {error}"
    is_coming = can_wait and _champion_is_coming(store)
    if is_coming:
        waiting = f"{problem}. A list follows as soon as the training DAG has promoted a new one."
    elif why := labels.why_waiting():
        waiting = f"Waiting for history: {why}."
    else:
        raise ChurnError(f"{problem}, so nothing was published. {_remedy(store)}.")
    store.runs.end_unpublished(run.run_id, RunStatus.BLOCKED, waiting)
    if is_coming and not store.runs.lists():
        raise FirstTrainingError(waiting)
    if run.kind.observes:
        store.alerts.add(Alert(AlertKind.NO_LIST, f"Nothing was published. {waiting}"), run.run_id)
    raise ChurnError(waiting)


def _champion_of_the_time(models: Models, run: Run) -> Version:
    for record in models.store.registry.all():
        if record.promoted_at and record.as_of <= run.as_of:
            return models.open(record.model_version)
    raise UsageError(
        f"Every champion has learned from data later than {run.as_of}. "
        "To see what the pipeline would have done then, use `churn backtest`."
    )


def _champion_is_coming(store: Store) -> bool:
    """Whether training is under way, with nothing known to be wrong."""
    stuck = {AlertKind.TRAINING_FAILED, AlertKind.TRAINING_WAITING}
    if any(alert.kind in stuck for alert in store.alerts.open()):
        return False
    return bool(store.requests.open())


def _remedy(store: Store) -> str:
    newest = next(iter(store.registry.all()), None)
    if store.tables.state().pinned:
        return "`churn release` lets a new model replace it"
    if newest is None or newest.promoted_at:
        return "`churn run --retrain` trains one"
    if newest.passed:
        return f"`churn promote {newest.model_version}` approves the model that is waiting"
    return (
        f"{newest.model_version} was refused ({newest.reason}). Mend that, or check the label and "
        "the columns; then run `churn run --retrain`"
    )
