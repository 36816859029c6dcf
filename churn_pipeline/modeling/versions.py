"""Opening a stored model version under today's names, and telling when it is unfit to serve."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from pydantic import BaseModel

from churn_pipeline.checks.drift import Histogram
from churn_pipeline.connections.folders import read_json
from churn_pipeline.domain.decisions import Decision, DecisionKind, Ledger, Retraction
from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.domain.feature_spec import FeatureSpec
from churn_pipeline.domain.horizon import DEFAULT_HORIZON, Horizon
from churn_pipeline.domain.schema import Definition, Kind, Usual
from churn_pipeline.domain.settings import Settings
from churn_pipeline.features.blocks import Changes, Columns
from churn_pipeline.features.labels import Labels
from churn_pipeline.history.leaving import column_in, leaving_of, renamed_meaning
from churn_pipeline.modeling.encoding import Encoder
from churn_pipeline.modeling.explainer import EXPLAINER_FILE, Explainer
from churn_pipeline.modeling.inference import ENCODER_FILE, ONNX_FILE, ServedModel
from churn_pipeline.modeling.model_store import Card, ModelStore
from churn_pipeline.store.store import Store

REFERENCE_FILE = "reference.json"
CHECKED_FILES = [ONNX_FILE, ENCODER_FILE, EXPLAINER_FILE, REFERENCE_FILE]
_NEAR = timedelta(days=14)  # a night this soon after a horizon's end can still change its labels
_CROWNINGS = (
    DecisionKind.PROMOTED,
    DecisionKind.PREFERRED,
    DecisionKind.REINSTATED,
    DecisionKind.ROLLED_BACK,
    DecisionKind.FELL_BACK,
)


class Reference(BaseModel):
    """What the data was like when a version was trained."""

    histograms: dict[str, Histogram]
    drift_weights: dict[str, float]  # by how much the model uses each column
    usual: dict[str, Usual]
    recall_cutoffs: list[float]
    sketches: dict[str, list[int]]


@dataclass(frozen=True)
class Version:
    """All but the card speak of columns by the names that they have today."""

    card: Card
    specs: list[FeatureSpec]  # in the order of the encoder's features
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


@dataclass(frozen=True)
class Models:
    """The stored versions, judged by today's settings and labels."""

    files: ModelStore
    store: Store
    settings: Settings
    labels: Labels | None  # None while no stored snapshot can be read under these settings
    _opened: dict[str, Version] = field(default_factory=dict, init=False)

    def open(self, name: str) -> Version:
        record, ledger = self.store.registry.get(name), self.store.decisions.ledger()
        try:
            card = self.files.card(name)  # afresh, as the gate adds its verdict
            is_intact = (
                name in self._opened or self.files.checksum(name, CHECKED_FILES) == record.checksum
            )
        except (FileNotFoundError, ValueError):
            is_intact = False
        if not is_intact:
            why: str | None = f"its files in {self.files.folder(name)} are gone or damaged"
        else:
            why = self._why_unfit(card, ledger)
        if why:
            raise UnusableModelError(f"{name} cannot be used: {why}")
        if name not in self._opened:
            self._opened[name] = self._load(card, ledger)
        return replace(self._opened[name], card=card)

    def usable(self, name: str | None) -> Version | None:
        try:
            return self.open(name) if name else None
        except UnusableModelError:
            return None

    def champion_name(self) -> str | None:
        """Return the champion; or the one before, if an edit was undone or a night retracted."""
        state, ledger = self.store.tables.state(), self.store.decisions.ledger()
        champion = state.champion
        is_barred = champion and self.unsound_nights(champion)
        if champion is None or not (
            is_barred or (not state.pinned and self.fits(champion) is False)
        ):
            return champion
        how = [made.kind for made in self.crownings() if made.subject == champion]
        was_chosen = not how or how[-1] in {DecisionKind.PREFERRED, DecisionKind.ROLLED_BACK}
        if was_chosen and self.usable(champion):
            return champion
        turned_down = {made.detail for made in ledger.of(DecisionKind.ROLLED_BACK)}
        promoted = [
            (m.promoted_at, m.model_version) for m in self.store.registry.all() if m.promoted_at
        ]
        former = [name for _, name in sorted(promoted, reverse=True) if name not in turned_down]
        former = [name for name in former if not self.unsound_nights(name)]
        options = former if is_barred else [*filter(self.fits, former)][:1]
        return next(filter(self.usable, options), champion)

    def crownings(self) -> list[Decision]:
        return self.store.decisions.ledger().of(*_CROWNINGS)

    def unsound_nights(self, name: str, among: list[Retraction] | None = None) -> Retraction | None:
        """Return retracted nights that a version learned from, if there are any."""
        among = self.store.decisions.ledger().retractions() if among is None else among
        try:
            card = self.files.card(name) if among else None
        except (FileNotFoundError, ValueError):
            card = None
        if card is None:
            return None
        data, trained_at = card.data, self.store.registry.get(name).trained_at
        periods = [(card.level.as_of, card.level.measured_on)] if card.level else []
        if card.definition.horizon and (
            not self.labels or self.labels.history.rests_on_earlier_nights
        ):
            periods.append(
                (
                    date.min,
                    min(Horizon(card.definition.horizon).after(data.dated_to) + _NEAR, data.as_of),
                )
            )
        for nights in among:
            overlaps = any(start <= nights.last and nights.first <= end for start, end in periods)
            if nights.covers(data.as_of, self._run_number(card)) or (
                overlaps and trained_at < nights.made_at
            ):
                return nights
        return None

    def champion(self) -> Version | None:
        return self.usable(self.champion_name())

    def has_learned_from_history(self) -> bool:
        """Whether any version that has served was trained on point-in-time rows."""
        for record in (record for record in self.store.registry.all() if record.promoted_at):
            with suppress(FileNotFoundError, ValueError):
                if self.files.card(record.model_version).definition.horizon:
                    return True
        return False

    def fits(self, name: str) -> bool | None:
        """Whether a version was trained as one would be today; None if that cannot be told."""
        try:
            card = self.files.card(name)
        except (FileNotFoundError, ValueError):
            return None
        if self.labels is None:
            return None
        return self._definition_today(
            card, self.store.decisions.ledger()
        ) == self.labels.definition and card.recipe == self.settings.recipe.model_dump(mode="json")

    def has_todays_label(self, card: Card) -> bool:
        trained = self._definition_today(card, self.store.decisions.ledger())
        return trained.label == leaving_of(self.settings.source).meaning

    def _run_number(self, card: Card) -> int:
        return self.store.runs.get(card.data.snapshot_id).run_number

    def _names_today(self, card: Card, ledger: Ledger) -> dict[str, str]:
        names = [*card.definition.features, *column_in(card.definition.label)]
        return ledger.names_today(names, self._run_number(card))

    def _definition_today(self, card: Card, ledger: Ledger) -> Definition:
        then, names = card.definition, self._names_today(card, ledger)
        # In format 1, a kind may be followed by the moment of the column's last redefinition.
        kinds = {names.get(n, f"the former {n}"): k.split()[0] for n, k in then.features.items()}
        return replace(then, label=renamed_meaning(then.label, names), features=kinds)

    def _why_unfit(self, card: Card, ledger: Ledger) -> str | None:
        trained, labels = self._definition_today(card, ledger), self.labels
        for barred in ledger.of(DecisionKind.BARRED):
            if barred.subject == card.model_version:
                return barred.detail
        if nights := self.unsound_nights(card.model_version):
            return f"it learned from {nights}, which was retracted"
        if not self.has_todays_label(card):
            return "it was trained on another label definition"
        if card.horizon not in {None, self.settings.source.churn_horizon.text}:
            return "it was trained for another horizon"
        if trained.rule_horizon:
            return None
        if not trained.horizon and labels and labels.history.idle_since:
            return "it learned from customers who had lapsed already, which says little of who will"
        if trained.horizon and labels and not labels.from_history:
            return "it relies on history that is no longer stored, or no longer enough"
        permitted = labels.permitted if labels else self.settings.columns.features
        permitted = permitted | self.settings.source.event_inputs
        redefined = ledger.redefined_after(self._run_number(card))
        if changed := [name for name in trained.features if name in redefined]:
            return f"it relies on {', '.join(changed)}, whose meaning has changed since"
        unused = [name for name, kind in trained.features.items() if permitted.get(name) != kind]
        return (
            f"it relies on {', '.join(unused)}, which is no longer learned from" if unused else None
        )

    def _load(self, card: Card, ledger: Ledger) -> Version:
        folder, columns = self.files.folder(card.model_version), self._names_today(card, ledger)
        model = ServedModel.load(folder)
        stored = {spec.name: spec for spec in card.features or _specs_of_format_1(card)}
        specs = {
            n: replace(stored[n], origin=columns.get(stored[n].origin, stored[n].origin))
            for n in model.encoder.names
        }
        names = {name: spec.name for name, spec in specs.items()}
        encoder = Encoder(
            features=[f.model_copy(update={"name": names[f.name]}) for f in model.encoder.features]
        )
        written = read_json(folder / REFERENCE_FILE)
        for part in ("histograms", "drift_weights", "usual"):
            written[part] = {names.get(name, name): value for name, value in written[part].items()}
        return Version(
            card,
            [*specs.values()],
            replace(model, encoder=encoder),
            Explainer.load(folder, encoder),
            Reference.model_validate(written),
        )


def _specs_of_format_1(card: Card) -> list[FeatureSpec]:
    """Return every feature that release 0.1.0 could have made from a card's columns."""
    kinds = {name: Kind(kind.split()[0]) for name, kind in card.definition.features.items()}
    horizon = Horizon(card.definition.horizon or DEFAULT_HORIZON)
    return [*Changes.specs(kinds, horizon), *Columns.specs(kinds)]
