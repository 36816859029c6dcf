"""Taking a run through single steps, as a scheduler would."""

from dataclasses import replace
from uuid import uuid4

from churn_pipeline.pipeline.running import perform
from churn_pipeline.pipeline.steps import STEPS, Handover


def take(opened, *names, handed=None, **changes):
    """Returns the last handover, or None if a step ended its lane."""
    handed = replace(handed or Handover(origin=uuid4().hex), **changes)
    for name in names:
        handed = perform(next(step for step in STEPS if step.name == name), opened, handed)
    return handed
