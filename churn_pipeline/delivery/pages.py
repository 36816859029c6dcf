"""Self-contained HTML pages. Every value is escaped, and nothing is loaded from outside."""

from functools import cache
from typing import Any

import jinja2

_FORMATS = {"count": ",.0f", "percent": ".0%", "share": ".1%", "figure": ".3f"}


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("churn_pipeline.delivery"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    for name, pattern in _FORMATS.items():
        environment.filters[name] = lambda value, pattern=pattern: (
            "–" if value is None else format(value, pattern)
        )
    return environment
