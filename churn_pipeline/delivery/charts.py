"""Charts as SVG data addresses. Inside an image, a name from the data can only ever be text."""

import base64
import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure

COLOURS = ["#2563a8", "#d9622b", "#2e8b6a", "#8a56ac", "#b8901a", "#c2436f", "#3aa0b8", "#6b7280"]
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
    legal = re.sub(rb"[\x00-\x08\x0b-\x1f]", b" ", drawn.getvalue())  # XML forbids these
    return "data:image/svg+xml;base64," + base64.b64encode(legal).decode()


def short(name: str, most: int = 22) -> str:
    return name if len(name) <= most else name[: most - 1] + "…"


def line_chart(
    lines: Mapping[str, tuple[Sequence[Any], Sequence[float]]],
    x: str,
    y: str,
    *,
    diagonal: bool = False,
    marker: str = "",
    size: tuple[float, float] = (4.2, 3.2),
) -> str:
    with drawing(*size) as figure:
        axes = figure.subplots()
        drawn = [axes.plot(*points, marker=marker, ms=3.5, lw=1.4)[0] for points in lines.values()]
        if diagonal:
            axes.axline((0, 0), slope=1, color="#9ca3af", lw=0.8, ls=":")
        axes.set(xlabel=x, ylabel=y)
        axes.grid(color="#eceef1")
        if len(lines) > 1:
            axes.legend(drawn, [short(name) for name in lines], fontsize=8)
        return address(figure)
