"""Score every current customer with the champion, and draw up the at-risk list."""

import logging
from collections.abc import Generator, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import Event
from typing import Any

import pyarrow as pa

from churn_pipeline.campaign.list_rules import Tiers, choose_at_risk
from churn_pipeline.campaign.listing import candidates, list_parts
from churn_pipeline.campaign.scores import StoredScores
from churn_pipeline.campaign.summary import SUMMARY, SUMMARY_FILE, Tally
from churn_pipeline.connections.folders import write_bytes
from churn_pipeline.connections.overlap import one_ahead
from churn_pipeline.domain.run_kind import RunKind
from churn_pipeline.features.blocks import Features
from churn_pipeline.history.archive import Archive
from churn_pipeline.history.protocol import History
from churn_pipeline.modeling.versions import Version
from churn_pipeline.store.runs import Run, RunStatus

log = logging.getLogger(__name__)


def is_drafted(archive: Archive, run: Run) -> bool:
    """Whether a run has its list, with every row in place."""
    if run.scored is None or run.status == RunStatus.PUBLISHED:
        return run.scored is not None
    is_loaded = run.kind == RunKind.DRY or archive.store.publisher.is_loaded(run)
    return is_loaded and bool(StoredScores.of(archive.snapshots, run).files())


class Scorer:
    """One run's scoring by one model. Nothing that it loads is seen until the run is published."""

    def __init__(self, archive: Archive, history: History, champion: Version, run: Run) -> None:
        self._archive, self._champion, self._run = archive, champion, run
        self._settings, self._publisher = archive.settings, archive.store.publisher
        self._snapshot, self._features = history.snapshot, Features(history, champion.specs)
        self._history = history
        self._scores = StoredScores.of(archive.snapshots, run, champion.name)
        self._loads_rows = run.kind != RunKind.DRY
        self._given_up = Event()

    def score_shard(self, shard: int, shards: int) -> None:
        count, name = self._score_parts(self._snapshot.shard(shard, shards)), self._champion.name
        log.info("Scored: %d part(s) with %s, in shard %d of %d", count, name, shard + 1, shards)

    def finish(self) -> None:
        """Do whatever shards, or an earlier draft with the same model, have not done."""
        runs, run, name = self._archive.store.runs, self._run, self._champion.name
        if not (run.model_version == name and is_drafted(self._archive, run)):
            runs.update(run.run_id, **self.draft())
        log.info("Scored: %s current customers with %s", f"{runs.get(run.run_id).scored:,}", name)

    def draft(self, given_up: Event | None = None) -> dict[str, Any]:
        """Score, list and load, and return the figures for the run's record.

        Setting `given_up` from another thread ends the work after the present part.
        """
        self._given_up = given_up or self._given_up
        self._snapshot.require_current_customers()
        rows, number, name = self._publisher.scores, self._run.run_number, self._champion.name
        if any(load.model_version != name for load in rows.loads(number)):
            self._publisher.clear(rows, self._run)
        self._scores.drop_other_versions()
        self._score_parts(self._snapshot.shard())
        with ThreadPoolExecutor(1) as server:
            indexed = server.submit(rows.index, number) if self._loads_rows else None
            tally = self._draw_up_list()
            write_bytes(self._scores.folder / SUMMARY_FILE, SUMMARY.dump_json(tally.summary()))
            if indexed:
                indexed.result()
        card, figures = self._champion.card, tally.run_figures()
        if card.definition.rule_horizon:  # whose chances are too rough to promise anything
            figures |= {"expected_precision": None, "expected_recall": None}
        return figures | {
            "model_version": name,
            "horizon": card.horizon or self._settings.source.horizon,
        }

    def _score_parts(self, parts: Iterable[int]) -> int:
        """Score the parts that are not yet stored and loaded, and return their count."""
        rows, run_number = self._publisher.scores, self._run.run_number
        if self._loads_rows:
            rows.prepare(run_number)
        loaded = {load.part for load in rows.loads(run_number)}
        done = loaded & self._scores.files().keys()
        wanted = [number for number in parts if number not in done]
        for number, part in one_ahead(self._scored(wanted)):
            self._go_on()
            self._scores.write(number, part)
            if self._loads_rows and number not in loaded:
                rows.load(run_number, number, self._champion.name, self._scores.for_the_crm(part))
        return len(wanted)

    def _scored(self, numbers: list[int]) -> Generator[tuple[int, pa.Table], None, None]:
        manifest, rules = self._snapshot.manifest, self._settings.at_risk
        needed = {"value": rules.value, "segment": rules.per}
        for number in numbers:
            log.debug("Scoring: part %d of %d", number + 1, len(manifest.parts))
            part = self._snapshot.current(self._snapshot.part(number))
            probability = self._champion.model.predict(self._features.of(part), manifest.data_date)
            columns = {"customer_id": part[manifest.id], "probability": probability}
            yield number, pa.table(columns | {k: part[name] for k, name in needed.items() if name})

    def _draw_up_list(self) -> Tally:
        store = self._archive.store
        run = self._run
        champion = self._champion
        rows = self._publisher.list
        follows = store.runs.published_before(run)
        everyone = candidates(self._archive, self._history, run, follows, self._scores)
        chosen = choose_at_risk(everyone, self._settings.at_risk, champion.reference.recall_cutoffs)
        tally = Tally(
            self._settings, everyone, Tiers.around(champion.card.data.churn_rate), follows
        )
        parts = list_parts(
            self._settings, champion, self._snapshot, self._features, everyone, chosen
        )
        for number, (part, described) in enumerate(one_ahead(parts)):
            self._go_on()
            tally.add(part, described)
            if not self._loads_rows:
                continue
            if number == 0:
                rows.carry(part.schema)
                rows.prepare(run.run_number)
                if rows.loads(run.run_number):
                    self._publisher.clear(rows, run)
            rows.load(run.run_number, number, champion.name, part)
        if self._loads_rows:
            rows.index(run.run_number)
        return tally

    def _go_on(self) -> None:
        if self._given_up.is_set():
            raise CancelledError
