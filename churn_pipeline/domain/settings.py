"""The contents of `churn.toml`."""

import re
from collections import Counter
from datetime import date
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from churn_pipeline.domain.errors import suggest
from churn_pipeline.domain.event_features import event_specs
from churn_pipeline.domain.feature_spec import FeatureSpec
from churn_pipeline.domain.horizon import DEFAULT_HORIZON, Horizon
from churn_pipeline.domain.list_size import DEFAULT_SHARE, ListSize
from churn_pipeline.domain.log_settings import EXPECTED_SPEND, GRACE_DAYS, EventTable
from churn_pipeline.domain.reason_codes import GENERAL, codes_of
from churn_pipeline.domain.recipes import BUILT_IN, GROUPS, Recipe
from churn_pipeline.domain.schema import KIND_GROUPS, LIST_COLUMNS, RESERVED_COLUMNS, IdType, Kind
from churn_pipeline.domain.section import Section

EXPORTS_FOLDER, REPORTS_FOLDER, REPORT_FILE = "exports", "reports", "report.html"
DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]


class Source(Section):
    url: str | None = None
    table: str | None = None
    query: str | None = None
    id: str
    id_type: IdType
    # Who has left is told by one of: label, left_on, last_active or leavers_deleted.
    label: str | None = None
    positive: str = Field("1", coerce_numbers_to_str=True)
    left_on: str | None = None
    left_table: str | None = None
    last_active: str | None = None
    inactive_days: PositiveInt | None = None
    leavers_deleted: bool = False
    never: date | None = None  # a date that stands for none, beside the usual ones
    snapshot_date: str | None = None
    max_row_age_days: PositiveInt = 65
    horizon: str | None = Field(None, pattern=r"^[1-9]\d{0,2}[dm]$")
    changes_every_days: PositiveInt | None = None
    # A log has events, or subscriptions from started_on to left_on, or both.
    events: tuple[EventTable, ...] = ()
    started_on: str | None = None
    grace_days: int = Field(GRACE_DAYS, ge=0, le=999)
    lag_days: int = Field(0, ge=0, le=100)

    @property
    def is_log(self) -> bool:
        return bool(self.events or self.started_on)

    @property
    def has_table(self) -> bool:
        return self.table is not None or self.query is not None

    @property
    def signals(self) -> set[str]:
        """Return the tables of events that keep nobody current."""
        return {events.table for events in self.events if events.is_signal}

    @property
    def event_specs(self) -> list[FeatureSpec]:
        return event_specs(self.events, has_subscriptions=bool(self.started_on))

    @property
    def event_columns(self) -> dict[str, Kind]:
        """Return the columns of events that are learned from, each with its table's name."""
        return {t.qualified(name): kind for t in self.events for name, kind in t.kinds.items()}

    @property
    def event_inputs(self) -> dict[str, Kind]:
        """Return all that a model of the log relies on."""
        return self.event_columns | {spec.name: spec.kind for spec in self.event_specs}

    @property
    def churn_horizon(self) -> Horizon:
        usual = f"{self.inactive_days}d" if self.events and self.inactive_days else DEFAULT_HORIZON
        return Horizon(self.horizon or usual)

    @property
    def label_column(self) -> str:
        """Return the name of the snapshot's column that says who has left."""
        return self.label or "has left"

    @property
    def positive_text(self) -> str:
        return self.positive.strip().lower()

    @property
    def key_columns(self) -> list[str]:
        """Return the columns that say who a row is of, when, and whether they have left."""
        left_on = None if self.left_table else self.left_on
        named = (
            self.id,
            self.snapshot_date,
            self.label,
            self.started_on,
            left_on,
            self.last_active,
        )
        return [name for name in named if name]

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.is_log:
            return self._coherent_log()
        if (self.table is None) == (self.query is None):
            raise ValueError("set either table or query")
        if sum(map(bool, (self.label, self.left_on, self.last_active, self.leavers_deleted))) != 1:
            raise ValueError("set one of label, left_on, last_active and leavers_deleted")
        if bool(self.last_active) != bool(self.inactive_days):
            raise ValueError("set last_active and inactive_days together")
        if self.left_table and not self.left_on:
            raise ValueError("left_table needs left_on, its column of leaving dates")
        if len(set(self.key_columns)) < len(self.key_columns):
            raise ValueError("the id, the label and the dates must be different columns")
        return self

    def _coherent_log(self) -> Self:
        others = ("label", "last_active", "leavers_deleted", "left_table", "snapshot_date")
        if idle := [name for name in others if getattr(self, name)]:
            raise ValueError(f"{idle[0]} does not go with events or started_on. Remove it")
        if self.table is not None and self.query is not None:
            raise ValueError("set either table or query")
        if len({table.table for table in self.events}) < len(self.events):
            raise ValueError("a table of events is listed twice")
        if self.started_on or self.left_on:
            if not (self.started_on and self.left_on and self.has_table) or self.inactive_days:
                raise ValueError(
                    "subscriptions need table, started_on and left_on, and no inactive_days"
                )
            if len(set(self.key_columns)) < len(self.key_columns):
                raise ValueError("the id and the dates must be different columns")
        elif not 0 < (self.inactive_days or 0) < 1000:
            raise ValueError("events need inactive_days, from 1 to 999")
        elif all(table.is_signal for table in self.events):
            raise ValueError("signals keep nobody current, so add a table of events that is none")
        return self


class Columns(Section):
    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    booleans: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    trusted: tuple[str, ...] = ()
    changed_by_leaving: tuple[str, ...] = ()
    audit_only: tuple[str, ...] = ()
    clocks: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()

    @property
    def read(self) -> dict[str, Kind]:
        in_order = (Kind.NUMBER, Kind.DATE, Kind.BOOLEAN, Kind.CATEGORY)  # of the model's input
        listed = {name: kind for kind in in_order for name in getattr(self, KIND_GROUPS[kind])}
        return {name: kind for name, kind in listed.items() if name not in self.ignore}

    @property
    def features(self) -> dict[str, Kind]:
        return {name: kind for name, kind in self.read.items() if name not in self.audit_only}

    @model_validator(mode="after")
    def _one_kind_each(self) -> Self:
        counts = Counter(self.numbers + self.categories + self.booleans + self.dates)
        if twice := [name for name, count in counts.items() if count > 1]:
            raise ValueError(f"{', '.join(twice)} is listed twice; keep it under one kind")
        by_lower = {name.lower(): name for name in counts}
        for name in self.ignore:
            if name.lower() in by_lower and name not in counts:
                raise ValueError(f'there is no column "{name}". {suggest(name, [*counts])}')
        return self


def _share(written: object) -> float:
    if written in {0, "0", "0%"}:
        return 0
    match = re.fullmatch(r"(\d*\.?\d+)\s*%", str(written).strip())
    if not match or not 0 < float(match[1]) <= 50:
        raise ValueError(f'got "{written}"; expected a share of up to half, such as "10%"')
    return float(match[1]) / 100


Size = Annotated[ListSize, PlainValidator(ListSize.parse)]


class AtRiskList(Section):
    size: Size = ListSize("share", DEFAULT_SHARE)
    per: str | None = None
    sizes: dict[str, Size] = {}
    value: str | None = None
    rank_by: Literal["probability", "value_at_risk"] = "probability"
    carry: tuple[str, ...] = ()
    control: Annotated[float, PlainValidator(_share)] = 0
    cool_down_days: int = Field(30, ge=0, le=3650)
    hold: float = Field(0.1, ge=0, le=1)
    contact_cost: NonNegativeFloat | None = None
    save_rate: float | None = Field(None, gt=0, le=1)
    stale_after_hours: PositiveFloat = 36

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.sizes and not self.per:
            raise ValueError("sizes needs per, the column whose values it names")
        if self.rank_by == "value_at_risk" and not self.value:
            raise ValueError("ranking by value_at_risk needs value, the column of customers' worth")
        aims_at_recall = any(size.unit == "recall" for size in (self.size, *self.sizes.values()))
        if self.rank_by == "value_at_risk" and aims_at_recall:
            raise ValueError(
                "a list ranked by value cannot aim at a recall. Give a count or a share"
            )
        taken = [*LIST_COLUMNS, *RESERVED_COLUMNS]
        for name in self.carry:
            if name.lower() in taken or len(name.encode()) > 63:
                raise ValueError(
                    f'the list cannot carry "{name}". Rename it with AS in source.query'
                )
            taken.append(name.lower())
        return self


class Wording(Section):
    label: str | None = None
    unit: str = "{}"
    yes: str | None = None
    no: str | None = None

    def with_unit(self, number: str) -> str:
        return self.unit.replace("{}", number) if "{}" in self.unit else f"{number} {self.unit}"


class Spelling(Section):
    """How a column of text writes its numbers or dates."""

    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    gaps: tuple[str, ...] = ()  # words that stand for no value


class Training(Section):
    recipe: str = "default"
    device: Literal["auto", "cpu", "gpu"] = "auto"
    seed: NonNegativeInt = 0
    every_days: PositiveInt = 30
    min_interval_days: NonNegativeInt = 3
    drift_threshold: PositiveFloat = 0.3
    history_leavers: int = Field(200, ge=30)


class Gate(Section):
    min_recall: float | None = Field(None, gt=0, le=1)
    approval: bool = False


class Output(Section):
    prefix: str = Field("churn_", pattern=r"^[a-z][a-z0-9_]{0,29}$")
    history_days: int = Field(1200, ge=7, le=36_500)
    storage: str | None = None

    @model_validator(mode="after")
    def _names_a_bucket(self) -> Self:
        if self.storage is not None and not re.fullmatch(r"s3://[^/:@?]+(/[^?]*)?", self.storage):
            raise ValueError('storage must be like "s3://bucket/path", with no key in it')
        return self


class Schedule(Section):
    timezone: ZoneInfo = ZoneInfo("UTC")
    scoring: str = "0 2 * * *"
    training: str = "0 4 1 * *"


class Airflow(Section):
    dag_prefix: str | None = Field(None, pattern=r"^[\w.-]+$")
    connection: str | None = None
    output_connection: str | None = None
    python: str | None = None
    training_queue: str | None = None
    shards: int = Field(1, ge=1, le=1000)
    training_wait_minutes: PositiveFloat = 20
    timeout_minutes: PositiveFloat = 120
    training_timeout_minutes: PositiveFloat = 360
    retry_seconds: PositiveFloat = 30


class OwnRecipes(Section):
    recipes: dict[str, Annotated[Recipe, PlainValidator(Recipe.written)]] = {}

    @model_validator(mode="after")
    def _own_names(self) -> Self:
        if taken := sorted(self.recipes.keys() & {*BUILT_IN, *GROUPS}):
            raise ValueError(f'"{taken[0]}" names a built-in recipe. Give yours another name')
        return self


class Settings(OwnRecipes):
    format: Literal[1] = 1
    name: str = Field(min_length=1)
    id: str = Field(min_length=1)
    source: Source
    columns: Columns = Columns()
    at_risk: AtRiskList = Field(AtRiskList(), alias="list")
    spellings: dict[str, Spelling] = {}
    reasons: dict[str, Wording] = {}
    actions: dict[str, str] = {}
    training: Training = Training()
    gate: Gate = Gate()
    output: Output = Output()
    schedule: Schedule = Schedule()
    airflow: Airflow = Airflow()

    @property
    def recipe(self) -> Recipe:
        return (BUILT_IN | self.recipes)[self.training.recipe]

    @property
    def dag_prefix(self) -> str:
        return self.airflow.dag_prefix or self.output.prefix

    @property
    def source_columns(self) -> list[str]:
        stored = [name for name in self.snapshot_columns if name != self.spend_column]
        return [*dict.fromkeys([*self.source.key_columns, *stored])]

    @property
    def spend_column(self) -> str | None:
        """Return the snapshot's column that is worked out from the log's amounts, if any."""
        return (
            EXPECTED_SPEND if self.source.events and self.at_risk.value == EXPECTED_SPEND else None
        )

    @property
    def checked_columns(self) -> list[str]:
        """Return the snapshot's columns, less those that are only carried through."""
        used = (*self.columns.read, self.at_risk.value, self.at_risk.per)
        return [
            name for name in self.snapshot_columns if name in used and name != self.spend_column
        ]

    @property
    def names_not_in_use(self) -> list[str]:
        """Return the columns and codes that settings speak of, but that are not listed."""
        columns = self.columns
        listed = [*columns.read, *columns.ignore, *(s.origin for s in self.source.event_specs)]
        roles = (columns.protected, columns.trusted, columns.changed_by_leaving, columns.clocks)
        named = [
            name
            for role in (*roles, columns.fixed, columns.audit_only, self.reasons)
            for name in role
        ]
        actions = [name for name in self.actions if name not in (*codes_of(listed), GENERAL)]
        read = [*self.source_columns, self.source.left_on]
        read += [table.qualified(name) for table in self.source.events for name in table.columns]
        named += [name for name in self.spellings if name not in read]
        return [name for name in (*named, *actions) if name not in listed]

    @property
    def snapshot_columns(self) -> dict[str, Kind]:
        """Every column that is read, beside the id and the label."""
        listing = self.at_risk
        text = dict.fromkeys(filter(None, (listing.per, *listing.carry)), Kind.CATEGORY)
        value = {listing.value: Kind.NUMBER} if listing.value else {}
        read = self.columns.read | value
        if self.source.last_active and not self.source.snapshot_date:
            read.setdefault(self.source.last_active, Kind.DATE)  # the first lists are ranked by it
        return read | {name: kind for name, kind in text.items() if name not in read}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        known = list(BUILT_IN | self.recipes)
        if (recipe := self.training.recipe) not in known:
            raise ValueError(f'there is no recipe "{recipe}". {suggest(recipe, known)}')
        if not self.recipe.is_network:
            raise ValueError(f'"{recipe}" is for comparison only. The pipeline needs a network')
        if not (self.columns.features or self.source.is_log):
            raise ValueError("no column is left to learn from; list at least one")
        if not self.source.has_table and (stored := self.source_columns[1:]):
            raise ValueError(f"{stored[0]} needs source.table, the customer table that has it")
        if self.spend_column and not any(table.amount for table in self.source.events):
            raise ValueError(f'list.value is "{EXPECTED_SPEND}", but no events have an amount')
        if self.columns.fixed and not self.source.is_log:
            raise ValueError("columns.fixed is for the table beside a log. Remove it")
        horizon = self.source.churn_horizon
        if self.output.history_days < (least := horizon.days + horizon.period_days):
            raise ValueError(f"output.history_days must outlast the horizon: give {least} or more")
        for name in self.source.key_columns:
            # The last activity, and a subscription's end that is still to come, are worth knowing.
            known_ahead = (self.source.last_active, self.source.started_on and self.source.left_on)
            if name in self.snapshot_columns and name not in known_ahead:
                raise ValueError(
                    f"{name} says who a customer is, or whether they have left, so it cannot be "
                    "under [columns] or [list] too"
                )
        if self.columns.read.get(self.at_risk.value or "", Kind.NUMBER) != Kind.NUMBER:
            raise ValueError(f"list.value must be a number column, and {self.at_risk.value} is not")
        return self
