"""Past lists against who really left. The `performance` table is a cache of what this finds."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow.compute as pc
import sqlalchemy as sa

from churn_pipeline.campaign.contacts import Contacts
from churn_pipeline.campaign.scores import StoredScores
from churn_pipeline.domain.errors import DamagedFileError
from churn_pipeline.domain.horizon import DEFAULT_HORIZON, Horizon
from churn_pipeline.features.segments import segment_columns, segments_of
from churn_pipeline.history.archive import Archive, meaning_today
from churn_pipeline.history.protocol import History
from churn_pipeline.modeling.performance import EVERYONE, ListOutcome, Performance
from churn_pipeline.store.database import Tables
from churn_pipeline.store.runs import Run, last_of_each_day

log = logging.getLogger(__name__)


def realised(tables: Tables, **equal: object) -> list[Performance]:
    """Return the measured lists' rows, oldest first: by default, those of all customers."""
    statement = tables["performance"].select().filter_by(**equal or {"segment_by": EVERYONE})
    return tables.select(Performance, statement.order_by("as_of"))


@dataclass(frozen=True)
class Review:
    archive: Archive
    history: History
    contacts: Contacts

    def bring_up_to_date(self) -> tuple[bool, list[str]]:
        """Measure what has changed. Return whether anything had, and what could not be read."""
        tables, table = self.archive.store.tables, self.archive.store.tables["performance"]
        with tables.database.reading() as connection:
            cached = set(
                connection.scalars(sa.select(table.c.cache_key).filter_by(segment_by=EVERYONE))
            )
        has_changed, damaged = False, []
        for run, horizon, key in self._matured():
            try:
                rows = [] if key in cached else self._measure(run, horizon)
            except DamagedFileError as error:
                if run.scores_folder not in error.file:
                    raise
                damaged.append(str(error))
                continue
            if not rows:
                continue
            if realised(tables, as_of=run.as_of, segment_by=EVERYONE) != rows[:1]:
                has_changed = True
                log.info("Realised: %s", rows[0])
            with tables.changing_state() as (connection, _):
                connection.execute(table.delete().filter_by(as_of=run.as_of))
                connection.execute(
                    table.insert(), [asdict(row) | {"cache_key": key} for row in rows]
                )
        return has_changed, damaged

    def latest(self) -> Performance | None:
        """Return the last measured list for which leaving meant what it does today."""
        lists = {run.run_id for run in self._lists()}
        return next(
            (r for r in reversed(realised(self.archive.store.tables)) if r.run_id in lists), None
        )

    def _lists(self) -> list[Run]:
        ledger, meaning = self.archive.store.decisions.ledger(), self.history.leaving.meaning
        sound = self.archive.store.runs.find(went_live=True, is_retracted=False)
        return [run for run in sound if meaning_today(run, ledger) == meaning]

    def _matured(self) -> Iterator[tuple[Run, Horizon, str]]:
        """Yield each period's first list once its own horizon has passed, with its cache's key."""
        history, forgotten = self.history, self.archive.store.forgotten.count()
        by_day = last_of_each_day(self._lists())
        horizons = {day: Horizon(run.horizon or DEFAULT_HORIZON) for day, run in by_day.items()}
        firsts = {horizon: {*horizon.first_of_periods(by_day)} for horizon in {*horizons.values()}}
        for day, run in by_day.items():
            horizon, on = horizons[day], run.data_date
            if day in firsts[horizon] and not run.is_expired and history.horizon_end(on, horizon):
                inputs = (
                    run.run_id,
                    history.outcomes_key(on, horizon),
                    self.contacts.were_made(on, horizon),
                    self._segment_columns(run),
                    forgotten,
                )
                yield run, horizon, hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]

    def _segment_columns(self, run: Run) -> list[str]:
        stored = self.history.columns_on(run.data_date)
        return [name for name in segment_columns(self.archive.settings) if name in stored]

    def _measure(self, run: Run, horizon: Horizon) -> list[Performance]:
        history, on = self.history, run.data_date
        stored = StoredScores.of(self.archive.snapshots, run)
        if not stored.files():
            return []
        scores = stored.read()
        ids, chances = scores["customer_id"], scores["probability"].to_numpy().astype(float)
        left, known = history.outcomes(on, horizon, ids)
        weights, is_biased = self.contacts.weights(on, horizon, ids)
        listed = np.flatnonzero(pc.is_in(ids, self.archive.store.outreach.listed(run)))
        if weights.max(initial=0) > 1:
            # Controls never cool down, so together they would stand for a much longer list.
            listed = listed[np.argsort(-chances[listed], kind="stable")]
            listed = listed[weights[listed].cumsum() <= (run.listed or 0)]
        outcome = ListOutcome(
            scores=chances,
            listed=np.isin(np.arange(len(ids)), listed),
            left=left,
            weights=known * weights.astype(float),
        )
        segments = {}
        if columns := self._segment_columns(run):
            rows = history.customers(on, columns)
            segments = segments_of(self.archive.settings, rows.take(pc.index_in(ids, rows[0])))
        return [
            Performance(
                run_id=run.run_id,
                as_of=run.as_of,
                measured_on=min(day for day in history.looked_on() if day >= horizon.after(on)),
                model_version=str(run.model_version),
                is_biased=is_biased,
                decay=outcome.decay()
                if figures["segment_by"] == EVERYONE
                and not is_biased
                and run.expected_recall is not None
                else None,
                **figures,
            )
            for figures in outcome.by_segment(segments)
        ]
