"""Taking a run through single steps, as a scheduler would."""

from contextlib import contextmanager
from dataclasses import replace
from uuid import uuid4

from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.pipeline.running import perform
from churn_pipeline.pipeline.steps import STEPS, Handover


@contextmanager
def waiting_for_history():
    try:
        yield
    except ChurnError as error:
        if "Waiting for history" not in str(error):
            raise


def take(opened, *names, handed=None, **changes):
    """Returns the last handover, or None if a step ended its lane."""
    handed = replace(handed or Handover(origin=uuid4().hex), **changes)
    for name in names:
        handed = perform(next(step for step in STEPS if step.name == name), opened, handed)
    return handed
