"""The page of `churn compare`."""

from churn_pipeline.delivery.line_charts import COLOURS, line_chart
from churn_pipeline.delivery.pages import render
from churn_pipeline.lab.charts import address, drawing, short
from churn_pipeline.lab.comparison import Comparison, Entry, TreeNode

_DRAWN_DEPTH = 3
_CURVES = {
    "roc": ("ROC", "False positive rate", "Recall"),
    "pr": ("Precision and recall", "Recall", "Precision"),
    "calibration": ("Calibration", "Predicted", "Observed"),
}


def comparison_page(comparison: Comparison) -> str:
    return render(
        "comparison.html",
        comparison=comparison,
        curves=_curves(comparison.entries[: len(COLOURS)]),
        charts={entry.recipe: _of_entry(entry, comparison) for entry in comparison.entries},
        trees={entry.recipe: _tree(entry.tree) for entry in comparison.entries if entry.tree},
    )


def _curves(entries: list[Entry]) -> dict[str, str]:
    return {
        title: line_chart({e.recipe: e.curves[key] for e in entries}, x, y, diagonal=key != "pr")
        for key, (title, x, y) in _CURVES.items()
    }


def _of_entry(entry: Entry, comparison: Comparison) -> dict[str, str]:
    charts = {}
    for figure, title in (("log_loss", "Loss"), ("recall", "Recall")) if entry.by_epoch else ():
        lines = {
            side: (range(1, len(values) + 1), values)
            for side in ("train", "validation")
            if (values := entry.by_epoch.get(f"{side}_{figure}"))
        }
        sides = " and ".join(lines)
        charts[f"{title} by epoch ({sides})"] = line_chart(lines, "Epoch", title)
    has_no_colour = comparison.entries.index(entry) >= len(COLOURS)
    return charts | (_curves([entry]) if has_no_colour else {})


def _tree(root: TreeNode) -> str:
    with drawing(13, 4.2) as figure:
        axes = figure.subplots()
        axes.set(xlim=(0, 1), ylim=(_DRAWN_DEPTH + 0.4, -0.4))
        axes.axis("off")

        def draw(node: TreeNode, x: float, depth: int) -> None:
            text = short(node.text, 44 if depth < _DRAWN_DEPTH else 24)
            colour = "#e8eff8" if node.children else "#fbe9df"
            box = {"boxstyle": "round", "facecolor": colour, "edgecolor": "#9ca3af"}
            label = f"{text}{'?' if node.children else ''}\n{node.share:.0%} of the rows"
            axes.text(x, depth, label, ha="center", va="center", size=8, bbox=box)
            if depth < _DRAWN_DEPTH:
                for child, side, answer in zip(node.children, (-1, 1), ("yes", "no"), strict=False):
                    below = x + side / 2 ** (depth + 2)
                    axes.plot([x, below], [depth, depth + 1], color="#9ca3af", lw=0.8)
                    axes.text((x + below) / 2, depth + 0.5, answer, size=8, backgroundcolor="white")
                    draw(child, below, depth + 1)

        draw(root, 0.5, 0)
        return address(figure)
