"""Line charts from a template. Every run draws some, and matplotlib would add seconds to each."""

import base64
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from churn_pipeline.delivery.pages import render

COLOURS = ["#2563a8", "#d9622b", "#2e8b6a", "#8a56ac", "#b8901a", "#c2436f", "#3aa0b8", "#6b7280"]
_LEFT, _RIGHT, _TOP, _PLOT_HEIGHT = 62, 30, 10, 210


def svg_address(svg: bytes) -> str:
    """Inside an image, a name from the data can only ever be text."""
    legal = re.sub(rb"[\x00-\x08\x0b-\x1f]", b" ", svg)  # XML forbids these
    return "data:image/svg+xml;base64," + base64.b64encode(legal).decode()


@dataclass(frozen=True)
class _Axis:
    ticks: dict[float, str]
    start: float  # in pixels
    end: float

    @classmethod
    def spanning(cls, values: Sequence[Any], start: float, end: float) -> "_Axis":
        low: Any
        high: Any
        low, high = min(values, default=0), max(values, default=1)
        if isinstance(low, date):
            first, span = low.toordinal(), max((high - low).days, 1)
            # On dates that have a point, so that a month's name stands under that month's.
            known = sorted({value.toordinal() for value in values} | {first + span})
            days = [min(known, key=lambda day: abs(day - first - span * n / 3)) for n in range(4)]
            pattern = "%b %Y" if span > 130 else "%d %b"
            return cls({day: date.fromordinal(day).strftime(pattern) for day in days}, start, end)
        rough = ((high - low) or abs(high) or 1) / 5
        unit = 10 ** math.floor(math.log10(rough))
        step = unit * next(size for size in (1, 2, 5, 10) if size * unit >= rough * 0.999)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        ticks = [place * step for place in range(first, max(last, first + 1) + 1)]
        return cls({tick: _label(tick) for tick in ticks}, start, end)

    def __call__(self, value: Any) -> float:
        low, high = min(self.ticks), max(self.ticks)
        number = value.toordinal() if isinstance(value, date) else value
        return float(round(self.start + (number - low) / (high - low) * (self.end - self.start), 1))


def _label(tick: float) -> str:
    size, suffix = next(
        (s for s in ((1e9, "bn"), (1e6, "m"), (1e3, "k")) if abs(tick) >= s[0]), (1, "")
    )
    return f"{tick / size:.4g}{suffix}"


def line_chart(
    lines: Mapping[str, tuple[Sequence[Any], Sequence[float]]],
    x_title: str,
    y_title: str,
    *,
    diagonal: bool = False,
    dots: bool = False,
    from_zero: bool = False,
    width: int = 380,
) -> str:
    xs, ys = ([value for line in lines.values() for value in line[side]] for side in (0, 1))
    if diagonal:
        xs = ys = [0, *xs, *ys]
    x = _Axis.spanning(xs, _LEFT, width - _RIGHT)
    y = _Axis.spanning([*ys, 0] if from_zero else ys, _TOP + _PLOT_HEIGHT, _TOP)
    points = {
        name: [(x(a), y(b)) for a, b in zip(*line, strict=True)] for name, line in lines.items()
    }
    titles = {"x_title": x_title, "y_title": y_title}
    style = {"width": width, "colours": COLOURS, "diagonal": diagonal, "dots": dots}
    return svg_address(render("line_chart.svg", x=x, y=y, lines=points, **titles, **style).encode())
