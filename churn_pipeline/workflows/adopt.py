"""Making a recipe the pipeline's."""

import logging
from pathlib import Path

from churn_pipeline.connections.folders import read_json
from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.settings import Settings
from churn_pipeline.workflows.settings_file import read_document, write_document
from churn_pipeline.workflows.workspace import read_settings

log = logging.getLogger(__name__)


def adopt(folder: Path, recipe: str | None, comparison: Path) -> None:
    """Without a name, take the best network of the comparison."""
    settings = read_settings(folder)
    current, recipe = settings.training.recipe, recipe or _winner(comparison, settings)
    if recipe == current:
        log.info("Unchanged: %s is the pipeline's recipe already", recipe)
        return
    document = read_document(folder)
    document.setdefault("training", {})["recipe"] = recipe
    write_document(folder, document)
    log.info(
        "Adopted: %s in place of %s. The next run trains it, and promotes it if it passes the gate",
        *(recipe, current),
    )


def _winner(comparison: Path, settings: Settings) -> str:
    if not comparison.exists():
        raise UsageError(f"There is no {comparison}. Run `churn compare`, or name a recipe.")
    found = read_json(comparison)
    if not found["is_of_workspace"]:
        raise UsageError(
            f"The last comparison was of {found['subject']}, not of this workspace. "
            "Run `churn compare` without a file, or name a recipe."
        )
    entries = found["entries"]
    networks = [entry for entry in entries if entry["is_network"]]
    if not networks:
        raise UsageError("The pipeline serves networks, and none was compared. Name a recipe.")
    if not entries[0]["is_network"]:
        log.info("Note: %s won, but only a network can be served", entries[0]["recipe"])
    name = str(networks[0]["recipe"])
    own = settings.recipes.get(name)
    if own and own.model_dump(mode="json", exclude_unset=True) != networks[0]["settings"]:
        raise UsageError(f"{name} has been edited since it won. Compare again, or name it.")
    return name
