"""What a table holds, as plain data for its page."""

from dataclasses import dataclass

from churn_pipeline.domain.schema import Kind


@dataclass(frozen=True, kw_only=True)
class Band:
    """The rows with one category of a column, or in one range of it."""

    name: str
    rows: int
    labelled: int
    rate: float | None  # of churn, among the labelled ones


@dataclass(frozen=True, kw_only=True)
class Spread:
    """Of a number, or of a date in days since 1970."""

    summary: dict[str, str]
    edges: list[float]
    counts: list[int]
    boxes: dict[str, dict[str, float]]  # by class, as matplotlib's `bxp` takes them


@dataclass(frozen=True, kw_only=True)
class ColumnProfile:
    name: str
    kind: Kind
    distinct: int
    gaps: int
    placeholders: dict[str, int]
    unreadable: int
    left_out: str | None
    leak: str | None
    strength: float | None  # its ROC AUC on its own
    spread: Spread | None
    bands: list[Band]


@dataclass(frozen=True, kw_only=True)
class Profile:
    subject: str
    rows: int
    studied_rows: int
    read_rows: int  # among which repeats were counted
    repeated_rows: int
    lookalike_rows: int  # repeats, once ids and other unused columns are set aside
    outcome: str | None  # such as "Exited = 1"
    rate: float | None
    classes: dict[str, int]
    columns: list[ColumnProfile]
    correlations: dict[str, list[float]]
    pair_values: dict[str, list[float]]
    pair_classes: list[str]
    segments: list[str]
