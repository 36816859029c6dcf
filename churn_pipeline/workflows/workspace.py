"""A workspace is a folder with `churn.toml`, `expectations/` and `models/`."""

import tomllib
from pathlib import Path

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.settings import Settings

SETTINGS_FILE = "churn.toml"
SUITES_FOLDER = "expectations"


def read_settings(folder: Path) -> Settings:
    file = folder / SETTINGS_FILE
    if not file.exists():
        raise UsageError(
            f"There is no {SETTINGS_FILE} in {folder.resolve()}. Go to the workspace's folder, "
            "or make one here with `churn init`."
        )
    try:
        return Settings.parse(tomllib.loads(file.read_text("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UsageError(f"{file} is not valid TOML in UTF-8: {error}. Correct it.") from None
