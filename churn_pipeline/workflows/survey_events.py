"""Working out what each column of a table of events is."""

import logging
from collections.abc import Iterable
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.domain.errors import UsageError, suggest
from churn_pipeline.domain.reason_codes import words_of
from churn_pipeline.domain.schema import COMMON_ROWS, IdType, Kind
from churn_pipeline.domain.settings import Spelling
from churn_pipeline.history.leaving import real_dates
from churn_pipeline.sources.column_kinds import infer_kind
from churn_pipeline.sources.column_names import is_named_like_a_key, is_personal, is_protected
from churn_pipeline.sources.event_times import days_of
from churn_pipeline.sources.table import SourceTable
from churn_pipeline.sources.text import as_text
from churn_pipeline.sources.values import conform
from churn_pipeline.workflows.survey import SAMPLE_ROWS, InitOptions
from churn_pipeline.workflows.survey_spellings import Spellings, require_exact_ids

log = logging.getLogger(__name__)

MOST_NEGATIVE_SHARE = 0.2
_MOST_COLUMNS = 8  # of each kind
_FEW_VALUES, _MOST_SHARES, _SMALLEST_SHARE = 12, 4, 0.03
_PARTS = {"line", "item", "row", "detail", "log", "history", "data", "table", "fact", "view"}
# A later state of the row, which would tell a model what happened afterwards.
_OVERWRITTEN = {
    "status", "state", "stage", "refunded", "returned", "cancelled", "canceled", "resolved",
    "closed", "churned", "active", "deleted", "updated", "last", "lifetime", "current",
}  # fmt: skip


class EventSurvey:
    """One table of events, judged on a sample of its rows."""

    def __init__(
        self, source: SourceTable, name: str, options: InitOptions, settled: dict[str, Any]
    ) -> None:
        source.require_table()
        self._source, self._name, self._options = source, name, options
        self._earlier: dict[str, Any] = next(
            (e for e in settled.get("source", {}).get("events", ()) if e["table"] == name), {}
        )
        self.id = self._required([*options.log.ids, options.id], "customers", "--event-id")
        self.time = self._required(options.log.times, "times", "--time")
        self.amount = self.first_of(options.log.amounts)
        log.debug("Reading %s", name)
        sample, self._count = source.sample(None, SAMPLE_ROWS)
        if not self._count:
            raise UsageError(f"{name} has no rows. Load the events first.")
        self._rows = sample.filter(as_text(sample[self.id]).is_valid())
        self._anonymous = 1 - len(self._rows) / len(sample)
        if not len(self._rows):
            raise UsageError(
                f"{name}.{self.id} is empty. Name the customer's column with --event-id."
            )
        require_exact_ids(self.id, self._rows[self.id])
        self.id_type: IdType = source.id_type(self.id, self._rows[self.id])
        earlier = {
            column.removeprefix(f"{name}."): spelling
            for column, spelling in settled.get("spellings", {}).items()
            if column.startswith(f"{name}.")
        }
        self._ignored = {
            self.first_of([column.removeprefix(f"{name}.")]) for column in options.ignore
        }
        self._spellings = Spellings(options.spelling, earlier)
        unasked = [column for column in (self.id, *self._ignored) if column]
        self._spellings.survey(source, self._rows.drop_columns([*dict.fromkeys(unasked)]))
        self._days = self._read_days()

    def first_of(self, names: Iterable[str]) -> str | None:
        columns = {column.lower(): column for column in self._source.columns}
        found = (
            name if name in self._source.columns else columns.get(name.lower()) for name in names
        )
        return next(filter(None, found), None)

    def spellings(self, written: dict[str, Any]) -> dict[str, Spelling]:
        read = (self.time, self.amount, *written.get("numbers", ()))
        return {f"{self._name}.{n}": s for n, s in self._spellings.found.items() if n in read}

    def written(self, today: date, *, is_signal: bool) -> dict[str, Any]:
        """Return the table's settings, and say what became of each column."""
        written: dict[str, Any] = {"table": self._name, "id": self.id, "time": self.time}
        written |= {"signal": is_signal, "amount": self.amount, "negatives": self._negatives()}
        others = [n for n in self._source.columns if n not in (self.id, self.time, self.amount)]
        order = self._order([name for name in others if name not in self._ignored])
        written |= {"order": order, "noun": self._earlier.get("noun") or self._noun(order)}
        roles: dict[str, Any] = {"numbers": [], "categories": {}, "varieties": []}
        left_out = [
            f"{name} ({why})"
            for name in others
            if name != order and (why := self._give_role(name, roles))
        ]
        written = {key: setting for key, setting in (written | roles).items() if setting}
        self._tell(written, left_out, today)
        return written

    def _required(self, names: Iterable[str], what: str, option: str) -> str:
        if found := self.first_of(names := [*names]):
            return found
        raise UsageError(
            f"{self._name} has no column {' or '.join(names)}. "
            f"{suggest(names[0], [*self._source.columns])} Name its column of {what} with {option}."
        )

    def _read_days(self) -> pa.ChunkedArray:
        times, zone = self._rows[self.time], self._options.timezone or "UTC"
        days = real_dates(days_of(times, zone, self._spellings.found.get(self.time)))
        if days.null_count > len(days) / 2:
            raise UsageError(
                f"{self._name}.{self.time} must hold times, as dates, text or seconds since 1970, "
                "and most of its values are none. Name another column with --time."
            )
        return days

    def _values(self, name: str, kind: Kind) -> tuple[pa.ChunkedArray, int]:
        return conform(self._rows[name], kind, spelling=self._spellings.found.get(name), name=name)

    def _negatives(self) -> str | None:
        if not self.amount:
            return None
        amounts, unreadable = self._values(self.amount, Kind.NUMBER)
        if unreadable > len(amounts) / 20:
            raise UsageError(
                f"{self._name}.{self.amount} must hold amounts of money in one currency, and "
                f"{unreadable / len(amounts):.0%} of its values are none. Correct it, or --amount."
            )
        answer = self._options.log.negatives or self._earlier.get("negatives")
        share = pc.mean(pc.less(amounts, 0)).as_py() or 0
        if share > MOST_NEGATIVE_SHARE and not answer:
            raise UsageError(
                f"{share:.0%} of {self._name}.{self.amount} is negative, as in a ledger. If those "
                "rows are the customer's own doing, add --negatives activity. If they are refunds, "
                "which keep nobody current, add --negatives refunds."
            )
        return answer if share > MOST_NEGATIVE_SHARE or answer == "activity" else None

    def _order(self, names: list[str]) -> str | None:
        """Return a column whose rows are each of one customer on one day, as an invoice's are."""
        found = {}
        for name in (*names, self.time):
            keys = [as_text(self._rows[name]), as_text(self._rows[self.id]), self._days]
            if name == self.time:  # lines with no number still share their moment
                if pc.count_distinct(keys[0]).as_py() < 3 * pc.count_distinct(self._days).as_py():
                    continue
                keys[0] = pc.binary_join_element_wise(keys[0], keys[1], " ")
            rows = pa.table(keys, ["key", "customer", "day"]).drop_null()
            counts = [([], "count_all"), ("customer", "count_distinct"), ("day", "count_distinct")]
            groups = rows.group_by("key").aggregate(counts)
            shared = groups.filter(pc.field("count_all") > 1)
            is_one = (pc.field("customer_count_distinct") == 1) & (
                pc.field("day_count_distinct") == 1
            )
            # In a sample of a long log, few lines of one order meet.
            enough = max(COMMON_ROWS, 0.1 * len(groups) * len(self._rows) / self._count)
            if len(shared) >= enough and len(shared.filter(is_one)) >= 0.95 * len(shared):
                found[name] = len(groups)
        return min(found.keys() - {self.time} or found, key=found.__getitem__, default=None)

    def _noun(self, order: str | None) -> str:
        words = [_singular(word.lower()) for word in words_of(self._name.rpartition(".")[2])]
        if order and (words[-1] in _PARTS or self.amount):
            return next((w for w in words if w in {"invoice", "purchase", "booking"}), "order")
        return next(
            (word for word in reversed(words) if word not in _PARTS and word.isalpha()), "event"
        )

    def _give_role(self, name: str, roles: dict[str, Any]) -> str | None:
        """Add a column to one of the roles, or return why it has none."""
        if name in self._ignored:
            return "as asked"
        is_listed = any(name in self._earlier.get(role, ()) for role in roles)
        if self._earlier and not is_listed:
            return "as before; list it in churn.toml to use it"
        if not is_listed and {word.lower() for word in words_of(name)} & _OVERWRITTEN:
            return "it may be overwritten later, and so tell the future"
        if not is_listed and (
            (is_personal(name) and self._is_of_the_customer(name)) or is_protected(name)
        ):
            return "it describes the person"
        kind = infer_kind(self._rows[name], self._spellings.found.get(name))
        if kind == Kind.DATE:
            return "another date"
        values = self._values(name, kind)[0].drop_null()
        distinct = pc.count_distinct(values).as_py()
        if distinct < 2:
            return "constant or empty"
        is_key = is_named_like_a_key(name) or "code" in name.lower()
        is_number = kind == Kind.NUMBER and (
            name in self._earlier.get("numbers", ()) or not is_key or _counts(name)
        )
        if not is_number and distinct > 0.95 * len(values):
            return "an identifier, or free text"
        role = "numbers" if is_number else "varieties" if distinct > _FEW_VALUES else "categories"
        if role == "varieties" and self._is_of_the_customer(name):
            role = "categories"
        if len(roles[role]) == _MOST_COLUMNS:
            return f"there are {_MOST_COLUMNS} such columns already"
        if role != "categories":
            roles[role].append(name)
            return None
        rows = pa.table(
            {"value": pc.utf8_lower(as_text(self._rows[name])), "id": self._rows[self.id]}
        )
        counts = (
            rows.drop_null()
            .group_by("value")
            .aggregate([([], "count_all"), ("id", "count_distinct")])
        )
        common = [
            count["value"]
            for count in sorted(counts.to_pylist(), key=lambda c: (-c["count_all"], c["value"]))
            if count["count_all"] >= _SMALLEST_SHARE * len(values)
            if count["id_count_distinct"] >= COMMON_ROWS  # or it could point to a customer
        ][:_MOST_SHARES]
        if common := self._earlier.get(role, {}).get(name) or common:
            roles[role][name] = common
        return None if common else "no value is common"

    def _is_of_the_customer(self, name: str) -> bool:
        """Whether nearly everyone has the same value in all their rows, as with a country."""
        rows = pa.table({"id": self._rows[self.id], "value": as_text(self._rows[name])})
        found = rows.group_by("id").aggregate([([], "count_all"), ("value", "count_distinct")])
        varied = found.filter(pc.field("count_all") > 1)["value_count_distinct"]
        return (pc.mean(pc.greater(varied, 1)).as_py() or 0) < 0.05

    def _tell(self, written: dict[str, Any], left_out: list[str], today: date) -> None:
        name, noun = self._name, written["noun"]
        said = [f"{self.id} is the customer", f"{self.time} the time"]
        said += [f"{self.amount} the amount"] * bool(self.amount)
        if order := written.get("order"):
            said.append(f"rows with the same {order} are one {noun}")
        phrases = {"numbers": "added up", "categories": "as shares", "varieties": "by its variety"}
        said += [
            f"{', '.join(written[role])} {how}" for role, how in phrases.items() if role in written
        ]
        heading = "Signals" if written.get("signal") else "Events"
        log.info("%s: %s, with %s rows. %s", heading, name, f"{self._count:,}", "; ".join(said))
        if left_out:
            log.info("Left out: of %s, %s", name, "; ".join(left_out))
        rows_of_each = self._rows[self.id].value_counts().field("counts")
        if (
            len(rows_of_each) > 100
            and (most := pc.max(rows_of_each).as_py() / len(self._rows)) > 0.1
        ):
            log.warning(
                "One id has %.0f%% of the rows of %s. If it means guests, make it NULL in a view.",
                *(100 * most, name),
            )
        unused = {
            "have no customer": self._anonymous,
            "have no time that can be read": self._days.null_count / len(self._days),
            "are dated after today, and count only from then": pc.mean(
                pc.greater(self._days, today)
            ).as_py(),
        }
        for why, share in unused.items():
            if share:
                log.info("Note: about %.2g%% of the rows of %s %s", 100 * share, name, why)


def _counts(name: str) -> bool:
    """Whether a name says how many, as number_of_items does, and not which."""
    first, *rest = (word.lower() for word in words_of(name))
    return first in {"number", "num", "no", "nr"} and bool(rest)


def _singular(word: str) -> str:
    if word.endswith("ies"):
        return word[:-3] + "y"
    return word if word.endswith(("ss", "us")) else word.removesuffix("s")
