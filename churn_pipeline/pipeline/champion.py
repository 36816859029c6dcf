"""Opening a stored model version, and telling when it is unfit to serve."""

from dataclasses import dataclass

from pydantic import BaseModel

from churn_pipeline.checks.drift import Histogram
from churn_pipeline.connections.folders import read_json
from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.domain.schema import Usual
from churn_pipeline.modeling.explainer import EXPLAINER_FILE, Explainer
from churn_pipeline.modeling.inference import ENCODER_FILE, ONNX_FILE, ServedModel
from churn_pipeline.modeling.model_store import Card
from churn_pipeline.pipeline.context import Context

REFERENCE_FILE = "reference.json"
CHECKED_FILES = [ONNX_FILE, ENCODER_FILE, EXPLAINER_FILE, REFERENCE_FILE]


class Reference(BaseModel):
    """What the data was like when a version was trained."""

    histograms: dict[str, Histogram]
    drift_weights: dict[str, float]  # by how much the model uses each column
    usual: dict[str, Usual]
    recall_cutoffs: list[float]
    sketches: dict[str, list[int]]


@dataclass(frozen=True)
class Version:
    card: Card
    model: ServedModel
    explainer: Explainer
    reference: Reference

    @property
    def name(self) -> str:
        return self.card.model_version

    @property
    def features(self) -> list[str]:
        return self.model.encoder.names


class UnusableModelError(ChurnError):
    pass


def open_version(context: Context, name: str) -> Version:
    folder = context.models.folder(name)
    try:
        card = context.models.card(name)
        intact = context.models.checksum(name, CHECKED_FILES) == context.registry.get(name).checksum
    except (FileNotFoundError, ValueError):
        intact = False
    if not intact:
        raise UnusableModelError(
            f"{name} cannot be used: its files in {folder} are gone or damaged"
        )
    if why := card.definition.why_unusable(context.definition()):
        raise UnusableModelError(f"{name} cannot be used: {why}")
    reference = Reference.model_validate(read_json(folder / REFERENCE_FILE))
    model = ServedModel.load(folder)
    return Version(card, model, Explainer.load(folder, model.encoder), reference)


def usable_version(context: Context, name: str | None) -> Version | None:
    try:
        return open_version(context, name) if name else None
    except UnusableModelError:
        return None


def usable_champion(context: Context) -> Version | None:
    return usable_version(context, context.store.state().champion)
