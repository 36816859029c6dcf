"""The settings of one table of events: `[[source.events]]` in `churn.toml`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from churn_pipeline.domain.schema import Kind
from churn_pipeline.domain.section import Section

EXPECTED_SPEND = "expected spend"  # a column that the pipeline works out, for `list.value`
GRACE_DAYS = 30
Negatives = Literal["refunds", "activity"]


class EventTable(Section):
    table: str
    id: str
    time: str
    is_signal: bool = Field(False, alias="signal")  # its rows inform, but keep nobody current
    noun: str = "event"  # for one row, in reasons
    amount: str | None = None
    negatives: Negatives = "refunds"
    order: str | None = None  # rows with the same value here are lines of one order
    numbers: tuple[str, ...] = ()
    categories: dict[str, tuple[str, ...]] = {}  # each with the values whose shares are learned
    varieties: tuple[str, ...] = ()  # of which only the number of different values is learned

    @property
    def kinds(self) -> dict[str, Kind]:
        """Return the columns that are learned from."""
        numbers = dict.fromkeys(filter(None, (self.amount, *self.numbers)), Kind.NUMBER)
        return numbers | dict.fromkeys((*self.categories, *self.varieties), Kind.CATEGORY)

    @property
    def columns(self) -> list[str]:
        return [*dict.fromkeys(filter(None, (self.id, self.time, self.order, *self.kinds)))]

    def qualified(self, column: str) -> str:
        """Return the name that a column has in checks, spellings and messages."""
        return f"{self.table}.{column}"

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        text = {*self.categories, *self.varieties}
        named = [*filter(None, (self.id, self.time, self.amount, *self.numbers, *text))]
        if twice := [name for name in named if named.count(name) > 1]:
            raise ValueError(f"{self.qualified(twice[0])} has two roles; leave it one")
        return self
