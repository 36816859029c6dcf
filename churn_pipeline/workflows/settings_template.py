"""Writing a first `churn.toml`, with its comments."""

import textwrap
from importlib.resources import files
from typing import Any

import jinja2
import tomlkit


def _toml(value: object) -> str:
    if not isinstance(value, list):
        return tomlkit.item(value).as_string()
    # Spaces within a name are hidden from the line wrapper.
    names = ", ".join(_toml(name).replace(" ", "\0") for name in value)
    if len(names) > 80:
        lines = textwrap.wrap(names, 92, break_long_words=False, break_on_hyphens=False)
        names = "".join(f"\n    {line}" for line in lines) + ",\n"
    return f"[{names}]".replace("\0", " ")


def render_settings(written: dict[str, Any]) -> str:
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["toml"] = _toml
    template = (files("churn_pipeline.workflows") / "churn.toml.jinja").read_text("utf-8")
    return environment.from_string(template).render(written)
