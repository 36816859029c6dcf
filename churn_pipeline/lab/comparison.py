"""What comparing recipes found: plain data for the terminal, the page, the workbook and JSON."""

from dataclasses import dataclass
from typing import Any, Literal

from churn_pipeline.domain.intervals import Estimate

Figure = Literal[
    "roc_auc", "pr_auc", "log_loss", "accuracy", "recall", "precision", "f1",
    "precision_at_recall", "recall_in_top_fifth",
]  # fmt: skip
Line = tuple[list[float], list[float]]


@dataclass(frozen=True, kw_only=True)
class ClassReport:
    name: str
    rows: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, kw_only=True)
class TreeNode:
    text: str  # a question, or in a leaf the class
    share: float  # of the training rows
    children: "list[TreeNode]"  # for yes, then for no


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One recipe. A figure is the mean over the splits, on rows that its model had not seen."""

    recipe: str
    settings: dict[str, Any]
    is_network: bool
    figures: dict[str, Estimate]
    spread: dict[str, float | None]  # the standard deviation between splits
    train: dict[str, float]
    test: dict[str, float] | None  # where rows are set aside for neither fitting nor ranking
    seconds: float  # for one fit
    behind_best: Estimate  # in the figure that ranks
    by_epoch: dict[str, list[float]]
    curves: dict[str, Line]  # roc, pr and calibration
    confusion: list[list[int]]  # a row for each true class
    by_class: list[ClassReport]
    tree: TreeNode | None
    rules: list[str]

    @property
    def is_within_noise(self) -> bool:
        return self.behind_best.low <= 0


@dataclass(frozen=True, kw_only=True)
class Comparison:
    subject: str
    is_of_workspace: bool
    label: str
    classes: list[str]
    rows: int
    method: str
    notes: list[str]
    rank_by: str
    target_recall: float
    entries: list[Entry]  # best first
    skipped: dict[str, str]

    @property
    def headings(self) -> dict[str, str]:
        """Of each figure, starting with the one that ranks."""
        headings = {
            "roc_auc": "ROC AUC",
            "pr_auc": "PR AUC",
            "log_loss": "Log loss",
            "accuracy": "Accuracy",
            "recall": "Recall",
            "precision": "Precision",
            "f1": "F1",
            "precision_at_recall": f"Precision at recall {self.target_recall:g}",
            "recall_in_top_fifth": "Recall in the top fifth",
        }
        return {self.rank_by: headings[self.rank_by]} | headings

    def standing(self, entry: Entry) -> str:
        if entry is self.entries[0]:
            return "best"
        return "within noise" if entry.is_within_noise else "behind"

    @property
    def verdict(self) -> str:
        best, *others = self.entries
        said = f"{best.recipe}, with {self.headings[self.rank_by]} {best.figures[self.rank_by]}"
        if close := [entry.recipe for entry in others if entry.is_within_noise]:
            return f"{said}. Its lead over {', '.join(close)} is noise"
        return f"{said}. Its lead over each of the others is more than noise" if others else said
