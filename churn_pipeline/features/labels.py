"""The best labels that there are today: matured history, or else the table's own leavers."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property

import pyarrow.compute as pc

from churn_pipeline.domain.errors import ChurnError
from churn_pipeline.domain.feature_spec import FeatureSpec, Operation
from churn_pipeline.domain.schema import Definition, Kind
from churn_pipeline.domain.settings import Settings
from churn_pipeline.features.blocks import Changes, Columns, Features
from churn_pipeline.features.events import can_leave
from churn_pipeline.features.labelled_rows import LabelledRows, labelled_rows
from churn_pipeline.features.point_in_time import PointInTime, Weigh, matured_leavers
from churn_pipeline.history.protocol import ID, History
from churn_pipeline.sources.column_names import is_age

FEWEST_MATURED_LEAVERS = 30
_MOVING_SHARE = 0.01


@dataclass(frozen=True)
class Labels:
    """Everything here is worked out from the history and the settings, and none of it is stored."""

    settings: Settings
    history: History
    weigh: Weigh

    @cached_property
    def from_history(self) -> bool:
        if not self.history.shows_leavers:
            return True
        return self._matured_leavers >= self._needed and bool(self._on_matured_dates)

    @property
    def permitted(self) -> dict[str, Kind]:
        """Return the columns that a model may rely on."""
        columns = self.settings.columns
        tainted = (
            () if self.from_history else (*columns.changed_by_leaving, self.history.leaving.column)
        )
        return {name: kind for name, kind in columns.features.items() if name not in tainted}

    @cached_property
    def too_new(self) -> dict[str, date]:
        """Return each column that no matured date has, with the day on which one should."""
        history, horizon = self.history, self.history.horizon
        if not (self.from_history and history.matured()):
            return {}
        unripe = [day for day in history.grid() if horizon.after(day) > history.today]
        return {
            name: history.settling
            + horizon.after(
                next(
                    (day for day in unripe if name in history.columns_on(day)),
                    horizon.next_period(history.today),
                )
            )
            for name in self.permitted
            if name not in self._on_matured_dates
        }

    @property
    def columns(self) -> dict[str, Kind]:
        """Return the columns that a model would learn from today."""
        return {name: kind for name, kind in self.permitted.items() if name not in self.too_new}

    @property
    def idle_since(self) -> str | None:
        """Return the column that lists are ranked by, while there is nothing to learn from.

        Those who have lapsed show nothing of how they looked when they could still be called.
        """
        return None if self.from_history else self.history.idle_since

    @property
    def definition(self) -> Definition:
        if column := self.idle_since:
            label, horizon = self.history.leaving.meaning, self.history.horizon.text
            return Definition(label=label, features={column: Kind.DATE.value}, rule_horizon=horizon)
        inputs = self.columns | self.settings.source.event_inputs
        return Definition(
            label=self.history.leaving.meaning,
            features={name: kind.value for name, kind in inputs.items()},
            horizon=self.history.horizon.text if self.from_history else None,
        )

    def why_waiting(self) -> str | None:
        """Return why no model can be trained yet, where history is all there is to learn from."""
        if not self.from_history:
            return None
        if self._matured_leavers < self._needed:
            return f"{self.shortfall()}. That should be on {self.expected_on()[0]} or later"
        if not (self.columns or self.settings.source.event_specs):
            return f"every column is too new to learn from, until {min(self.too_new.values())}"
        return None

    def shortfall(self) -> str:
        if self._matured_leavers >= self._needed:
            return "no date whose horizon has passed has today's columns"
        return (
            f"a model needs {self._needed} customers who left within {self.history.horizon.text} "
            f"of a date that has rows, and {self._matured_leavers} are known"
        )

    @property
    def has_matured(self) -> bool:
        return self.from_history and self._matured_leavers >= self._needed

    def expected_on(self) -> tuple[date, bool]:
        """Return when history should suffice, and whether that is only the earliest possible."""
        first, today = self.history.dates()[0], self.history.today
        earliest = max(self.history.horizon.after(first) + self.history.settling, today)
        if not (departed := pc.count_distinct(self.history.departures(first)[ID]).as_py()):
            return earliest, True
        wait = min((today - first).days * self._needed / departed, 36_500)
        return max(earliest, first + timedelta(wait)), False

    def training(self) -> tuple[LabelledRows, list[FeatureSpec]]:
        """Return the labelled rows and the features to learn from."""
        specs = Columns.specs(self.columns)
        if not self.from_history:
            return self._own_leavers(held_out=False), specs
        if why := self.why_waiting():
            raise ChurnError(f"It is too early to train: {why}.")
        columns, of_events = self.settings.columns, self.settings.source.event_specs
        steady = {*columns.clocks, *columns.fixed, *filter(is_age, self.columns)}
        numbers = [s.origin for s in specs if s.kind == Kind.NUMBER and s.origin not in steady]
        changes = Changes.specs(numbers, self.history.horizon)
        changes = [spec for spec in changes if spec.name not in self.history.kinds]
        training = self._point_in_time([*changes, *of_events]).training()
        training = training.where(can_leave(training.rows))
        moving = {
            spec.origin
            for spec in changes
            if spec.operation == Operation.CHANGE
            and (pc.mean(pc.not_equal(training.rows[spec.name], 0)).as_py() or 0) >= _MOVING_SHARE
        }
        return training, specs + of_events + [spec for spec in changes if spec.origin in moving]

    def holdout(self, specs: Collection[FeatureSpec]) -> LabelledRows:
        if self.from_history:
            return self._point_in_time(specs).holdout()
        return self._own_leavers(held_out=True)

    @property
    def _needed(self) -> int:
        has_choice = self.history.shows_leavers
        return self.settings.training.history_leavers if has_choice else FEWEST_MATURED_LEAVERS

    @cached_property
    def _matured_leavers(self) -> int:
        return matured_leavers(self.history, self._needed)

    @cached_property
    def _on_matured_dates(self) -> set[str]:
        stored = {name for day in self.history.matured() for name in self.history.columns_on(day)}
        return stored & self.settings.columns.features.keys()

    def _point_in_time(self, specs: Collection[FeatureSpec]) -> PointInTime:
        return PointInTime(self.history, Features(self.history, specs), self.weigh)

    def _own_leavers(self, *, held_out: bool) -> LabelledRows:
        labelled = labelled_rows(self.history.snapshot, self.columns).side(held_out=held_out)
        weights = self.weigh(None, labelled.rows[self.history.id])
        return replace(labelled, weights=weights * labelled.weights).where(weights > 0)
