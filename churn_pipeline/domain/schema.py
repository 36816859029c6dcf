"""What the pipeline takes the source's columns to mean."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

IdType = Literal["integer", "bigint", "numeric", "text", "uuid"]


class Kind(StrEnum):
    NUMBER = "number"
    CATEGORY = "category"
    BOOLEAN = "boolean"
    DATE = "date"


@dataclass(frozen=True, kw_only=True)
class Definition:
    """The meaning of the label and of each feature, as text that changes when the meaning does."""

    label: str
    features: dict[str, str]

    def why_unusable(self, current: "Definition") -> str | None:
        """Why a model built on this definition cannot serve under `current`, if it cannot."""
        if self.label != current.label:
            return "it was trained on another label definition"
        stale = [name for name, was in self.features.items() if current.features.get(name) != was]
        return f"it relies on {', '.join(stale)}, now ignored or redefined" if stale else None
