"""A recipe says, as data, how a network is built and trained."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    layers: tuple[PositiveInt, ...] = Field((64, 64), min_length=1)
    members: PositiveInt = 8
    dropout: float = Field(0.1, ge=0, lt=1)
    learning_rate: PositiveFloat = 3e-3
    batch_size: PositiveInt = 256
    epochs: PositiveInt = 200
    patience: PositiveInt = 12
    imbalance: Literal["none", "class_weights", "smote"] = "none"


BUILT_IN = {"default": Recipe()}
