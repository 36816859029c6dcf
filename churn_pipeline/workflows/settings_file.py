"""Writing a first `churn.toml`, and editing one without losing its comments."""

import textwrap
from collections.abc import Collection
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import tomlkit
from tomlkit import TOMLDocument

from churn_pipeline.connections.folders import write_text
from churn_pipeline.domain.reason_codes import codes_of
from churn_pipeline.domain.settings import Settings
from churn_pipeline.workflows.workspace import SETTINGS_FILE

_NAMING_KEYS = {
    "source": ("id", "label", "left_on", "last_active", "snapshot_date", "started_on"),
    "columns": None,  # all of them
    "list": ("value", "per", "carry"),
}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(key).as_string()} = {_toml(held)}" for key, held in value.items())
        return "{ " + ", ".join(pairs) + " }"
    if not isinstance(value, list | tuple):
        return tomlkit.item(value).as_string()
    # Spaces within a name are hidden from the line wrapper.
    names = ", ".join(_toml(name).replace(" ", "\0") for name in value)
    if len(names) > 80:
        lines = textwrap.wrap(names, 92, break_long_words=False, break_on_hyphens=False)
        names = "".join(f"\n    {line}" for line in lines) + ",\n"
    return f"[{names}]".replace("\0", " ")


def render_settings(written: dict[str, Any]) -> TOMLDocument:
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["toml"] = _toml
    template = (files("churn_pipeline.workflows") / "churn.toml.jinja").read_text("utf-8")
    return tomlkit.parse(environment.from_string(template).render(written))


def read_document(folder: Path) -> TOMLDocument:
    return tomlkit.parse((folder / SETTINGS_FILE).read_text("utf-8-sig"))


def write_document(folder: Path, document: TOMLDocument) -> None:
    Settings.parse(document.unwrap())
    write_text(folder / SETTINGS_FILE, tomlkit.dumps(document))


def rename_columns(folder: Path, renames: dict[str, str]) -> None:
    """Give columns their new names wherever `churn.toml` mentions them."""
    document: Any = read_document(folder)
    codes = dict(zip(codes_of(renames), codes_of(renames.values()), strict=True))
    for section, keys in _NAMING_KEYS.items():
        table = document.get(section, {})
        for key in [key for key in table if keys is None or key in keys]:
            if isinstance(table[key], list):
                _rename_items(table[key], renames)
            elif table[key] in renames:
                table[key] = renames[table[key]]
    for section, names in (
        ("reasons", renames),
        ("spellings", renames),
        ("actions", codes | renames),
    ):
        table = document.get(section, {})
        for old in [key for key in table if key in names]:
            table.setdefault(names[old], table.pop(old))
    write_document(folder, document)


def _rename_items(items: list[str], renames: dict[str, str]) -> None:
    for place in reversed(range(len(items))):
        if (new := renames.get(items[place])) in items:
            del items[place]
        elif new:
            items[place] = new


def update_document(document: Any, fresh: Any, managed: dict[str, Collection[str]]) -> None:
    """Set the `managed` keys as they are in `fresh`, and leave all else with its comments."""
    for key, value in fresh.items():
        document.setdefault(key, value)
    for section, keys in managed.items():
        for key in keys:
            table = document[section]
            if key not in fresh[section]:
                table.pop(key, None)
            elif table.get(key) != fresh[section][key]:
                table[key] = fresh[section].item(key)
