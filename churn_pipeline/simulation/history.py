"""The simulated bank from month to month, with known chances of leaving."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil.relativedelta import relativedelta
from numpy.typing import NDArray
from scipy.special import expit, logit

from churn_pipeline.simulation.bank import ID, LABEL, chance_of_leaving, simulate_bank

DATE, LEFT_ON = "Month", "LeftOn"
Columns = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Events:
    """Each is the number of a month, from 0."""

    broken: int | None = None  # balances are extracted in cents
    shift: int | None = None  # an older, German portfolio is bought
    new_cause: int | None = None  # from the month after this, a card fee drives customers away


class Bank:
    """Each leaver is replaced by a newcomer like them, so without events nothing drifts."""

    def __init__(self, customers: int, start: date, seed: int, events: Events) -> None:
        self.month, self._start, self._events = 0, start, events
        self._random, self._last_id = np.random.default_rng(seed), 15_000_000
        self._state = self._newcomers(customers)
        for _ in range(12):  # so that the first month is as lively as the rest
            self._state = _move(self._state, self._random)

    @property
    def day(self) -> date:
        return date.fromordinal((self._start + relativedelta(months=self.month)).toordinal())

    @property
    def ids(self) -> np.ndarray:
        return self._state[ID]

    def rows(self) -> pa.Table:
        """Today's extract."""
        shown = _visible(self._state)
        if self.month == self._events.broken:
            shown["Balance"] = shown["Balance"] * 100
        return pa.table({DATE: pa.repeat(self.day, len(self.ids))} | shown)

    def chances(self, months: int, paths: int = 40, saved_share: float = 0) -> NDArray[np.float64]:
        """Each customer's true chance of leaving within `months`."""
        random, staying = np.random.default_rng(0), np.ones((paths, len(self.ids)))
        for path in staying:
            state = self._state
            for month in range(self.month, self.month + months):
                path *= 1 - self._hazard(state, month) * (1 - saved_share)
                state = _move(state, random)
        return np.asarray(1 - staying.mean(axis=0))

    def advance(self, saved_share: np.ndarray | float = 0) -> pa.Table:
        """Live through a month, and return who left and when."""
        hazard = self._hazard(self._state, self.month) * (1 - saved_share)
        leaves = self._random.random(len(hazard)) < hazard
        days = np.datetime64(self.day) + self._random.integers(1, 29, leaves.sum())
        departures = pa.table({ID: self.ids[leaves], LEFT_ON: days})
        self.month += 1
        state = _move(self._state, self._random)
        fresh = self._newcomers(int(leaves.sum()))
        for name in (ID, "Surname"):
            state[name] = state[name].copy()
            state[name][leaves] = fresh[name]
        state["Tenure"] = np.where(leaves, 0, state["Tenure"])
        state["Age"] = np.where(leaves, np.maximum(state["Age"] - 3, 18), state["Age"])
        if self.month == self._events.shift:
            bought = self._newcomers(len(hazard) * 2 // 5)
            bought |= {
                "Age": bought["Age"] + 16,
                "Geography": np.full_like(bought["Geography"], "Germany"),
            }
            state = {name: np.concatenate([state[name], bought[name]]) for name in state}
        self._state = state
        return departures

    def _newcomers(self, count: int) -> Columns:
        drawn = simulate_bank(max(count, 1), int(self._random.integers(2**31)))[:count]
        state = {
            n: np.asarray(drawn[n]) for n in drawn.column_names if n not in {"RowNumber", LABEL}
        }
        self._last_id += count
        state[ID] = np.arange(self._last_id - count, self._last_id) + 1
        for name in ("Age", "Tenure"):
            state[name] = state[name] + self._random.random(count)
        return state | {"level": np.ones(count), "is_draining": np.zeros(count, bool)}

    def _hazard(self, state: Columns, month: int) -> NDArray[np.float64]:
        if self._events.new_cause is not None and month >= self._events.new_cause:
            resents_fee = state["HasCrCard"] * (state["NumOfProducts"] == 2)
            log_odds = -3 + 2.4 * resents_fee - (state["CreditScore"] - 655) / 110
        else:
            log_odds = logit(chance_of_leaving(_visible(state)))
        is_draining = state["is_draining"] & (state["Balance"] > 0)
        return np.asarray(0.15 * expit(log_odds - 0.7 + 2 * is_draining))


def _move(state: Columns, random: np.random.Generator) -> Columns:
    """Customers age, fall idle or wake up, and now and then drain their savings."""
    count = len(state[ID])
    is_draining = random.random(count) < np.where(state["is_draining"], 0.75, 0.025)
    level = np.where(is_draining, 0.7 * state["level"], 0.7 * state["level"] + 0.3)
    return state | {
        "Age": state["Age"] + 1 / 12,
        "Tenure": state["Tenure"] + 1 / 12,
        "IsActiveMember": state["IsActiveMember"] ^ (random.random(count) < 0.03),
        "is_draining": is_draining,
        "level": level * random.normal(1, 0.01, count),
    }


def _visible(state: Columns) -> Columns:
    shown = {name: values for name, values in state.items() if name not in {"level", "is_draining"}}
    whole_years = {name: state[name].astype(int) for name in ("Age", "Tenure")}
    return shown | whole_years | {"Balance": (state["Balance"] * state["level"]).round(2)}


def simulate_history(bank: Bank, months: int) -> pa.Table:
    """A row for each customer and month, with the leaving date on a leaver's last row."""
    pieces = []
    for month in range(months):
        rows = bank.rows()
        left_on = pa.nulls(len(rows), pa.date32())
        if month < months - 1:
            gone = bank.advance()
            left_on = gone[LEFT_ON].take(pc.index_in(rows[ID], gone[ID]))
        pieces.append(rows.append_column(LEFT_ON, left_on))
    return pa.concat_tables(pieces)
