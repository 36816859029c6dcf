"""Model versions on disk: one folder each, with a card."""

import hashlib
import re
from contextlib import AbstractContextManager, suppress
from datetime import date
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from churn_pipeline.connections.folders import (
    CARD_FILE,
    PARTIAL,
    Place,
    building,
    children,
    read_json,
    remove,
    write_json,
)
from churn_pipeline.domain.errors import DeletionDeniedError
from churn_pipeline.domain.feature_spec import FeatureSpec
from churn_pipeline.domain.gate import Evidence, PromotionVerdict, Rival
from churn_pipeline.domain.intervals import Estimate
from churn_pipeline.domain.list_size import ListSize
from churn_pipeline.domain.schema import Definition
from churn_pipeline.modeling.performance import Performance


class TrainingData(BaseModel):
    snapshot_id: str
    as_of: date
    rows: int
    customers: int
    leavers: int
    churn_rate: float
    dated_from: date  # the dates that the rows describe
    dated_to: date


class Level(BaseModel):
    """A shift of the log-odds, which a past list's outcomes called for."""

    shift: float
    horizon: str
    as_of: date  # of that list
    measured_on: date
    of_version: str | None = None  # whose network this is, if nothing else has changed


class Distillation(BaseModel):
    teacher: Rival | None  # on the holdout
    lag: float  # in ROC AUC on unseen training rows, if customers left as the teacher says
    courses: int


class Card(BaseModel):
    format: int = 2
    model_version: str
    trigger: str
    trigger_reason: str
    data: TrainingData
    definition: Definition
    features: list[FeatureSpec] = []  # format 1 has only their names, in the encoder
    recipe_name: str
    recipe: dict[str, Any]
    seed: int
    min_recall: float | None
    device: str
    epochs: int
    seconds: float
    libraries: dict[str, str]
    list_size: ListSize
    list_share: float  # of the holdout, at which the gate measures recall
    cross_validated_recall: float | None  # of the training leavers, where held-out ones are few
    level: Level | None = None
    counts_copies_once: bool = False
    baselines: list[Rival] = []
    distillation: Distillation | None = None
    metrics: dict[str, Estimate] = {}
    by_segment: list[Performance] = []  # on the holdout
    evidence: Evidence | None = None
    verdict: PromotionVerdict | None = None

    @property
    def horizon(self) -> str | None:
        """Return the period that its scores are chances for, if they are for any."""
        own = self.definition.horizon or self.definition.rule_horizon
        return own or (self.level.horizon if self.level else None)


class ModelStore:
    def __init__(self, folder: Place, workspace: Path) -> None:
        self._folder, self._workspace = folder, workspace

    def folder(self, version: str) -> Place:
        return self._folder / version

    def next_version(self, registered: list[str]) -> str:
        """Return the next name. This clears away a killed training, so hold the training lock."""
        for folder in children(self._folder):
            is_ours = (
                re.fullmatch(rf"v\d+({PARTIAL})?", folder.name) and folder.name not in registered
            )
            if is_ours and (folder.suffix == PARTIAL or not (folder / CARD_FILE).exists()):
                with suppress(DeletionDeniedError):  # it holds no customer, and its name is skipped
                    remove(folder)
        names = [*registered, *(path.name for path in children(self._folder))]
        return f"v{max((int(n[1:]) for n in names if n[1:].isdigit()), default=0) + 1}"

    def building(self, version: str) -> AbstractContextManager[Path]:
        return building(self.folder(version), self._workspace)

    def card(self, version: str) -> Card:
        return Card.model_validate(read_json(self.folder(version) / CARD_FILE))

    def write_card(self, card: Card, folder: "Place | None" = None) -> None:
        folder = folder or self.folder(card.model_version)
        write_json(folder / CARD_FILE, card.model_dump(mode="json"))

    def checksum(self, version: str, files: list[str]) -> str:
        digest = hashlib.sha256()
        for name in files:
            digest.update((self.folder(version) / name).read_bytes())
        return digest.hexdigest()
