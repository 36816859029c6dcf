"""The workbook of `churn compare`."""

from pathlib import Path

from churn_pipeline.delivery.workbooks import Sheet, write_workbook
from churn_pipeline.lab.comparison import Comparison


def write_comparison_workbook(comparison: Comparison, file: Path) -> None:
    entries, headings = comparison.entries, comparison.headings
    ranking = [
        [e.recipe, place, comparison.standing(e)]
        + [round(e.figures[name].value, 4) for name in headings]
        + [round(e.seconds, 2)]
        for place, e in enumerate(entries, start=1)
    ]
    figures = [
        [e.recipe, heading, found.value, found.low, found.high, e.spread[name], e.train[name]]
        + ([e.test[name]] if e.test else [])
        for e in entries
        for name, heading in headings.items()
        for found in [e.figures[name]]
    ]
    detail = ["Validation", "95% from", "95% to", "Spread between splits", "Train"]
    classes = [
        [e.recipe, report.name, report.rows, report.precision, report.recall, report.f1, *called]
        for e in entries
        for report, called in zip(e.by_class, e.confusion, strict=True)
    ]
    called = [f"Predicted {name}" for name in comparison.classes]
    about = [
        ["Table", f"{comparison.subject}, {comparison.rows:,} rows, label {comparison.label}"],
        ["Splits", comparison.method],
        ["Best", comparison.verdict],
        *(["Note", note] for note in comparison.notes),
        *(["Skipped", f"{name}: {why}"] for name, why in comparison.skipped.items()),
    ]
    sheets: dict[str, Sheet] = {
        "Ranking": (["Recipe", "Rank", "Standing", *headings.values(), "Seconds a fit"], ranking),
        "Figures": (["Recipe", "Figure", *detail, *(["Test"] if entries[0].test else [])], figures),
        "Classes": (["Recipe", "Class", "Rows", "Precision", "Recall", "F1", *called], classes),
        "About": (["Item", "Text"], about),
    }
    write_workbook(file, sheets)
