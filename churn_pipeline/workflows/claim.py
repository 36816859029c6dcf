"""Letting this copy of a workspace publish."""

import logging

from churn_pipeline.pipeline.publishers import UnclaimedError
from churn_pipeline.pipeline.workspace import Workspace
from churn_pipeline.workflows.wiring import Opener

log = logging.getLogger(__name__)


def effects_of_claim(opener: Opener) -> list[str]:
    try:
        with opener() as workspace:
            publishers, champion = workspace.publishers, workspace.store.tables.state().champion
            others = " and ".join(sorted(publishers.names() - {*publishers.applicant.names}))
            effects = [f"{publishers.applicant.names[0]} will train and publish"]
            if others:
                is_shared = _shares_storage(workspace)
                effects.append(f"{others} {'still can, too' if is_shared else 'no longer can'}")
            if not publishers.applicant.holds(champion):
                effects.append(
                    f"the champion {champion} is not here, so the next run trains another, and "
                    "promotes it unopposed. `churn restore` would bring it"
                )
            if workspace.store.forgotten.by_key()[1]:
                effects.append("forget.key is not here either, and no run succeeds without it")
            return effects
    except UnclaimedError as error:
        return [str(error), "this folder takes the tables as they are, and will publish to them"]


def _shares_storage(workspace: Workspace) -> bool:
    """Those who share a bucket share the models and the history, and can work side by side."""
    champion = workspace.store.tables.state().champion
    return bool(workspace.settings.output.storage) and workspace.publishers.applicant.holds(
        champion
    )


def claim(opener: Opener) -> None:
    with opener(is_claiming=True) as workspace:
        workspace.publishers.claim(beside_others=_shares_storage(workspace))
        log.info("Claimed: %s may publish", workspace.publishers.applicant.names[0])
