"""What the pipeline takes the source's columns to mean."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

IdType = Literal["integer", "bigint", "numeric", "text", "uuid"]
WHOLE_IDS = ("integer", "bigint")


COMMON_ROWS = 10  # rarer values could point to a customer, and are never written down
SLOTS = (1, 2, 3)  # of reasons
LIST_COLUMNS = (
    "customer_id", "probability", "tier", "horizon", "as_of", "run_id", "model_version", "rank",
    "reason_1", "reason_2", "reason_3", "value_at_risk", "is_new",
    *(f"{name}_{slot}" for name in ("reason_code", "action") for slot in SLOTS),
)  # fmt: skip
RESERVED_COLUMNS = ("is_control", "dropped_on", "was_listed_before", "run_number")

# What history tells of a number. The feature's name is the column's, and then one of these.
CHANGE, TREND, AVERAGE = DERIVED = " (change)", " (trend)", " (average)"


def origin(feature: str, columns: Collection[str]) -> str:
    """The source column that a feature is, or is derived from."""
    return feature if feature in columns else feature.rpartition(" (")[0]


class Kind(StrEnum):
    NUMBER = "number"
    CATEGORY = "category"
    BOOLEAN = "boolean"
    DATE = "date"


KIND_GROUPS = {  # their names in the settings
    Kind.NUMBER: "numbers",
    Kind.CATEGORY: "categories",
    Kind.BOOLEAN: "booleans",
    Kind.DATE: "dates",
}


@dataclass(frozen=True, kw_only=True)
class Usual:
    """What a feature is like among current customers: the point of comparison in a reason."""

    quantiles: tuple[float, float, float] = (0, 0, 0)  # 10%, 50% and 90%
    mean: float = 0
    shares: dict[str, float] = field(default_factory=dict)  # of categories, in lower case


@dataclass(frozen=True, kw_only=True)
class Definition:
    """The meaning of the label and of each feature, as text that changes when the meaning does."""

    label: str
    features: dict[str, str]
    horizon: str | None = None  # set if the labels are point-in-time

    def why_unusable(self, current: "Definition") -> str | None:
        """Why a model built on this definition cannot serve under `current`, if it cannot."""
        if self.label != current.label:
            return "it was trained on another label definition"
        if self.horizon not in {None, current.horizon}:
            return "it was trained for another horizon"
        stale = [name for name, was in self.features.items() if current.features.get(name) != was]
        return f"it relies on {', '.join(stale)}, now ignored or redefined" if stale else None
