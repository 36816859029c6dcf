"""What the pipeline takes the source's columns to mean."""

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
    """What a model learns: the meaning of leaving, and the columns with their kinds."""

    label: str
    features: dict[str, str]
    horizon: str | None = None  # set if the labels are point-in-time
    rule_horizon: str | None = None  # set if nothing was learned, and it ranks by days idle
