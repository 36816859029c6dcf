"""The page of `churn profile`."""

from itertools import cycle, product

import numpy as np

from churn_pipeline.delivery.line_charts import COLOURS
from churn_pipeline.delivery.pages import render
from churn_pipeline.domain.schema import Kind
from churn_pipeline.lab.charts import address, drawing, short
from churn_pipeline.lab.profile import Profile, Spread


def profile_page(profile: Profile) -> str:
    return render(
        "profile.html",
        profile=profile,
        spreads={c.name: _spread(c.spread, c.kind) for c in profile.columns if c.spread},
        heat_map=_heat_map(profile.correlations) if len(profile.correlations) > 1 else None,
        pairs=_pairs(profile) if len(profile.pair_values) > 1 else None,
    )


def _spread(spread: Spread, kind: Kind) -> str:
    # A fixed layout: working one out would triple the time of a table with many columns.
    with drawing(4.6, 2.7, layout=None) as figure:
        margins = {"left": 0.15, "right": 0.96, "top": 0.97, "bottom": 0.14, "hspace": 0.06}
        bars, boxes = figure.subplots(2, sharex=True, height_ratios=[5, 2], gridspec_kw=margins)
        bars.stairs(spread.counts, spread.edges, fill=True, color="#8fb0d6")
        bars.locator_params(nbins=4)
        drawn = boxes.bxp(
            [box | {"label": short(name, 9)} for name, box in spread.boxes.items()],
            orientation="horizontal",
            widths=0.6,
            showfliers=False,
            patch_artist=True,
            medianprops={"color": "white"},
        )
        for box, colour in zip(drawn["boxes"], cycle(COLOURS)):
            box.set(facecolor=colour, edgecolor=colour)
        if kind == Kind.DATE:
            boxes.xaxis_date()
        return address(figure)


def _heat_map(correlations: dict[str, list[float]]) -> str:
    names, values = [short(name) for name in correlations], np.array([*correlations.values()])
    side = 2.6 + 0.3 * len(names)
    with drawing(side + 0.8, side) as figure:
        axes = figure.subplots()
        figure.colorbar(axes.imshow(values, "RdBu_r", vmin=-1, vmax=1), shrink=0.6)
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
        axes.set_yticks(range(len(names)), names)
        for row, column in zip(*np.nonzero(np.abs(values) >= 0.1), strict=True):
            value = values[row, column]
            colour = "white" if abs(value) > 0.6 else "black"
            text = "1" if value > 0.995 else f"{value:.2f}".replace("0.", ".")
            axes.text(column, row, text, ha="center", va="center", size=7, color=colour)
        return address(figure)


def _pairs(profile: Profile) -> str:
    values = {name: np.array(numbers) for name, numbers in profile.pair_values.items()}
    classes = {c: np.array(profile.pair_classes) == c for c in dict.fromkeys(profile.pair_classes)}
    with drawing(2.2 * len(values), 2 * len(values)) as figure:
        grid = figure.subplots(len(values), len(values), sharex="col")
        for (row, down), (column, across) in product(enumerate(values), repeat=2):
            axes, x = grid[row, column], values[across]
            for members in classes.values():
                if row == column:
                    present = ~np.isnan(x)
                    edges = np.histogram_bin_edges(x[present], 20)
                    axes.hist(x[members & present], edges, histtype="stepfilled", alpha=0.55)
                    axes.set_yticks([])
                else:
                    y = values[down][members]
                    axes.plot(x[members], y, ".", ms=3, alpha=0.35, rasterized=True)
            axes.locator_params(axis="x", nbins=3)
            axes.set_ylabel(short(down) if column == 0 else "")
            axes.set_xlabel(short(across) if row == len(values) - 1 else "")
        if len(classes) > 1:
            labels = [short(name) for name in classes]
            figure.legend(grid[0, 0].patches, labels, loc="outside upper center", ncols=5)
        return address(figure)
