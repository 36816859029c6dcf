"""A workspace is a folder with `churn.toml`, `expectations/` and `models/`."""

import tomllib
from pathlib import Path
from typing import Any

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.recipes import Recipe
from churn_pipeline.domain.settings import OwnRecipes, Settings

SETTINGS_FILE = "churn.toml"
SUITES_FOLDER = "expectations"


def read_settings(folder: Path) -> Settings:
    file = folder / SETTINGS_FILE
    if not file.exists():
        raise UsageError(
            f"There is no {SETTINGS_FILE} in {folder.resolve()}. Go to the workspace's folder, "
            "or make one here with `churn init`."
        )
    written = _read(file)
    if written.keys() <= {"recipes"}:
        raise UsageError(
            f"{file} names no source, so this folder is no workspace. `churn init --force` makes "
            "it one, and keeps the recipes."
        )
    return Settings.parse(written)


def read_written(folder: Path) -> dict[str, Any]:
    """Return what `churn.toml` holds, unchecked, or nothing if there is none."""
    return _read(folder / SETTINGS_FILE) if (folder / SETTINGS_FILE).exists() else {}


def read_recipes(folder: Path) -> dict[str, Recipe]:
    """To compare recipes on a file, `churn.toml` need hold nothing else, or not exist."""
    written = read_written(folder)
    return OwnRecipes.parse({"recipes": written.get("recipes", {})}).recipes


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UsageError(f"{file} is not valid TOML in UTF-8: {error}. Correct it.") from None
