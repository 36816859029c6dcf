"""A new version that ranks as the champion does, at the level that its lists turned out to have."""

import numpy as np
from scipy.special import expit, logit

from churn_pipeline.checks.drift import SCORES
from churn_pipeline.connections.folders import read_json, write_json
from churn_pipeline.features.labels import Labels
from churn_pipeline.modeling.explainer import EXPLAINER_FILE
from churn_pipeline.modeling.inference import KERAS_FILE, ServedModel
from churn_pipeline.modeling.model_store import Card, Level, ModelStore
from churn_pipeline.modeling.versions import REFERENCE_FILE, Version
from churn_pipeline.modeling.watching import Watched
from churn_pipeline.store.requests import TrainingRequest


def build_recalibrated(
    champion: Version,
    level: Level,
    labels: Labels,
    files: ModelStore,
    version: str,
    request: TrainingRequest,
) -> Card:
    from churn_pipeline.modeling.training import export, shifted

    card, stored = champion.card, files.folder(champion.name)
    shift = level.shift - (card.level.shift if card.level else 0)

    def moved(scores: list[float]) -> list[float]:
        return [*map(float, expit(logit(np.array(scores)) + shift))]

    with files.building(version) as folder:
        for name in (KERAS_FILE, EXPLAINER_FILE):
            (folder / name).write_bytes((stored / name).read_bytes())
        sample = Watched.of(champion.model, champion.specs, labels.history, ()).matrix[:2000]
        encoder = ServedModel.load(stored).encoder  # under the names that its card has
        export(shifted(folder / KERAS_FILE, shift), encoder, folder, sample)
        reference = read_json(stored / REFERENCE_FILE)
        reference["recall_cutoffs"] = moved(reference["recall_cutoffs"])
        reference["histograms"][SCORES]["edges"] = moved(reference["histograms"][SCORES]["edges"])
        write_json(folder / REFERENCE_FILE, reference)
        changes = {
            "model_version": version,
            "trigger": request.trigger,
            "trigger_reason": request.reason,
            "data": card.data.model_copy(update={"churn_rate": moved([card.data.churn_rate])[0]}),
            "level": level.model_copy(update={"of_version": champion.name}),
            # Those of the holdout's figures that depend on the level no longer hold.
            "metrics": {name: found for name, found in card.metrics.items() if name != "log_loss"},
            "by_segment": [],
            "verdict": None,
        }
        files.write_card(card := card.model_copy(update=changes), folder)
    return card
