"""Reading enough of a faulty `churn.toml` to keep its DAGs in place."""

import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from croniter import croniter

from churn_pipeline.domain.errors import UsageError
from churn_pipeline.domain.settings import Airflow, Gate, Output, Schedule, Settings
from churn_pipeline.workflows.workspace import SETTINGS_FILE, read_settings

_SECTIONS: dict[str, Any] = {
    "output": Output,
    "schedule": Schedule,
    "airflow": Airflow,
    "gate": Gate,
}


def settings_for_dags(folder: Path) -> tuple[Settings, str | None]:
    """Return the settings; or as much of them as names and schedules the DAGs, and what is wrong.

    A DAG that vanished would tell nobody, while one that fails sends an alert.
    """
    try:
        return (settings := read_settings(folder)), _wrong_schedule(settings)
    except UsageError as error:
        written = _readable_part(folder / SETTINGS_FILE)
        sections = {name: _sound_keys(kind, written.get(name)) for name, kind in _SECTIONS.items()}
        name = str(written.get("name") or folder.name)
        return Settings.model_construct(name=name, **sections), str(error)


def _wrong_schedule(settings: Settings) -> str | None:
    """Return what is wrong with a schedule that Airflow would accept, and never run."""
    for cron in (settings.schedule.scoring, settings.schedule.training):
        if not croniter.is_valid(cron):
            return (
                f'[schedule] in churn.toml has "{cron}". Expected a cron expression: "0 2 * * *".'
            )
    return None


def _readable_part(file: Path) -> dict[str, Any]:
    """Return the settings that stand on a line of their own, and can be read."""
    written: dict[str, Any] = {}
    section = written
    with suppress(OSError):
        for line in file.read_text("utf-8-sig", errors="replace").splitlines():
            if heading := re.match(r"\s*\[\s*([\w.]+)", line):
                section = written[heading[1]] = {}
            else:
                with suppress(tomllib.TOMLDecodeError):
                    section.update(tomllib.loads(line))
    return written


def _sound_keys(kind: Any, written: Any) -> Any:
    sound: dict[str, Any] = {}
    for key, value in written.items() if isinstance(written, dict) else ():
        with suppress(UsageError):
            kind.parse({key: value})
            sound[key] = value
    return kind.parse(sound)
