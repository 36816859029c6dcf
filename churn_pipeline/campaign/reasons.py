"""Each listed customer's reasons, with their codes and actions."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.campaign.event_wording import EventPhrasing
from churn_pipeline.campaign.wording import NO_SINGLE_CAUSE, Phrasing
from churn_pipeline.domain import reason_codes
from churn_pipeline.domain.feature_spec import FeatureSpec
from churn_pipeline.domain.schema import SLOTS
from churn_pipeline.domain.settings import Settings, Wording
from churn_pipeline.modeling.encoding import Matrix
from churn_pipeline.modeling.versions import Version

_SMALLEST_CONTRIBUTION = 0.02  # in log-odds; less is noise


class Reasons:
    def __init__(self, settings: Settings, version: Version, as_of: date) -> None:
        self._settings, self._version, self._as_of = settings, version, as_of
        self.phrasings = [*map(self._phrasing, version.specs)]
        self.columns = [*dict.fromkeys(spec.origin for spec in version.specs)]
        self._belongs = np.array([[s.origin == c for c in self.columns] for s in version.specs])

    def _phrasing(self, spec: FeatureSpec) -> Phrasing | EventPhrasing:
        usual, wording = (
            self._version.reference.usual,
            self._settings.reasons.get(spec.origin, Wording()),
        )
        if spec.table is None:
            return Phrasing(spec=spec, usual=usual[spec.name], wording=wording)
        nouns = {events.table: events.noun for events in self._settings.source.events}
        siblings = [other for other in self._version.specs if other.table == spec.table]
        noun = nouns.get(spec.table, "event")
        return EventPhrasing(spec=spec, siblings=siblings, usual=usual, noun=noun, wording=wording)

    def by_column(self, contributions: Matrix) -> tuple[Matrix, np.ndarray]:
        """Return each column's total over the features made from it, and the strongest of those."""
        strongest = np.empty((len(contributions), len(self.columns)), np.intp)
        for place, features in enumerate(map(np.flatnonzero, self._belongs.T)):
            strongest[:, place] = features[contributions[:, features].argmax(axis=1)]
        return contributions @ self._belongs.astype(np.float32), strongest

    def of(self, rows: pa.Table) -> dict[str, pa.Array]:
        """Return the list's columns: what raises the risk most, or else NULL."""
        encoder, protected = self._version.model.encoder, self._settings.columns.protected
        raised, strongest = self.by_column(
            self._version.explainer.contributions(encoder.encode(rows, self._as_of))
        )
        raised[:, [column in protected for column in self.columns]] = 0
        chosen, everyone = np.full((len(rows), len(SLOTS)), -1), np.arange(len(rows))
        for slot in chosen.T:
            best = raised.argmax(axis=1)
            matters = raised[everyone, best] >= _SMALLEST_CONTRIBUTION
            slot[matters], raised[everyone, best] = strongest[everyone, best][matters], 0

        plain, actions = pa.table(encoder.plain(rows, self._as_of)), self._settings.actions
        general = reason_codes.GENERAL
        worded = [
            [
                pa.array([text], pa.string())
                for text in (NO_SINGLE_CAUSE, general, actions.get(general))
            ]
        ]
        places = np.full(chosen.shape, -1)
        places[:, 0] = 0
        for index, phrasing in enumerate(self.phrasings):
            customers, slots = np.nonzero(chosen == index)
            places[customers, slots] = sum(len(s[0]) for s in worded) + np.arange(len(customers))
            sentences, codes = phrasing.describe(plain.select(phrasing.needs).take(customers))
            worded.append([sentences, codes, self._actions(phrasing.spec.origin, codes)])
        joined = [pa.concat_arrays(pieces) for pieces in zip(*worded, strict=True)]
        return {
            f"{name}_{slot}": texts.take(pa.array(of_slot, mask=of_slot < 0))
            for name, texts in zip(("reason", "reason_code", "action"), joined, strict=True)
            for slot, of_slot in zip(SLOTS, places.T, strict=True)
        }

    def _actions(self, column: str, codes: pa.Array) -> pa.Array:
        actions, distinct = self._settings.actions, codes.unique()
        fallback = actions.get(column, actions.get(reason_codes.code_of(column)))
        found = [actions.get(code, fallback) for code in distinct.to_pylist()]
        return pa.array(found, pa.string()).take(pc.index_in(codes, distinct))
