"""Pictures drawn with matplotlib, as SVG data addresses."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure

from churn_pipeline.delivery.line_charts import COLOURS, svg_address

_STYLE: Any = {
    "svg.fonttype": "none",  # the browser's fonts know every script
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.formatter.limits": (-4, 7),
    "axes.formatter.useoffset": False,
    "date.converter": "concise",
    "legend.frameon": False,
}


@contextmanager
def drawing(width: float, height: float, layout: Any = "constrained") -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        yield Figure((width, height), layout=layout)


def address(figure: Figure) -> str:
    """Call this inside `drawing`."""
    drawn = io.BytesIO()
    figure.savefig(drawn, format="svg", dpi=110, metadata={"Date": None, "Creator": None})
    return svg_address(drawn.getvalue())


def short(name: str, most: int = 22) -> str:
    return name if len(name) <= most else name[: most - 1] + "…"
