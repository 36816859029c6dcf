"""The contents of `churn.toml`."""

from collections import Counter
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from churn_pipeline.domain.errors import UsageError, suggest
from churn_pipeline.domain.horizon import DEFAULT_HORIZON, Horizon
from churn_pipeline.domain.list_size import DEFAULT_SHARE, ListSize
from churn_pipeline.domain.recipes import BUILT_IN, GROUPS, Recipe
from churn_pipeline.domain.schema import IdType, Kind


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _name_mistyped_keys(cls, written: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in written if isinstance(written, dict) else ():
            if key not in known:
                raise ValueError(f'there is no setting "{key}". {suggest(key, known)}')
        return written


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
    snapshot_date: str | None = None
    max_row_age_days: PositiveInt = 65
    horizon: str | None = Field(None, pattern=r"^[1-9]\d{0,2}[dm]$")
    changes_every_days: PositiveInt | None = None

    @property
    def period(self) -> Horizon:
        return Horizon(self.horizon or DEFAULT_HORIZON)

    @property
    def label_column(self) -> str:
        """Its name in a snapshot."""
        return self.label or "has left"

    @property
    def positive_text(self) -> str:
        return self.positive.strip().lower()

    @property
    def shows_leavers(self) -> bool:
        """Whether today's table alone has rows of leavers to learn from."""
        return not (self.snapshot_date or self.leavers_deleted)

    @property
    def meaning(self) -> str:
        """Of leaving, as text that changes when the meaning does."""
        if self.label:
            return f"{self.label} = {self.positive_text}"
        if self.last_active:
            return f"{self.last_active} is {self.inactive_days} days ago"
        return f"{self.left_on} has come" if self.left_on else "the customer's rows end"

    @property
    def key_columns(self) -> list[str]:
        """Those that say who, when, and whether they have left."""
        left_on = None if self.left_table else self.left_on
        named = (self.id, self.snapshot_date, self.label, left_on, self.last_active)
        return [name for name in named if name]

    @model_validator(mode="after")
    def _coherent(self) -> Self:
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


class Columns(Section):
    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    booleans: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    trusted: tuple[str, ...] = ()
    changed_by_leaving: tuple[str, ...] = ()
    clocks: tuple[str, ...] = ()

    @property
    def features(self) -> dict[str, Kind]:
        groups = {
            Kind.NUMBER: self.numbers,
            Kind.DATE: self.dates,
            Kind.BOOLEAN: self.booleans,
            Kind.CATEGORY: self.categories,
        }
        return {
            name: kind
            for kind, names in groups.items()
            for name in names
            if name not in self.ignore
        }

    @model_validator(mode="after")
    def _one_kind_each(self) -> Self:
        counts = Counter(self.numbers + self.categories + self.booleans + self.dates)
        if twice := [name for name, count in counts.items() if count > 1]:
            raise ValueError(f"{', '.join(twice)} is listed twice; keep it under one kind")
        by_lower = {name.lower(): name for name in counts}
        miscased = [name for name in self.ignore if name.lower() in by_lower]
        for name in (
            *self.protected,
            *self.trusted,
            *self.changed_by_leaving,
            *self.clocks,
            *miscased,
        ):
            if name not in counts and (name in miscased or name not in self.ignore):
                raise ValueError(f'there is no column "{name}". {suggest(name, [*counts])}')
        if not self.features:
            raise ValueError("no column is left to learn from; list at least one")
        return self


class AtRiskList(Section):
    size: Annotated[ListSize, PlainValidator(ListSize.parse)] = ListSize("share", DEFAULT_SHARE)
    value: str | None = None
    stale_after_hours: PositiveFloat = 36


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
    training_wait_minutes: PositiveFloat = 20
    timeout_minutes: PositiveFloat = 120
    training_timeout_minutes: PositiveFloat = 360
    retry_seconds: PositiveFloat = 30


class OwnRecipes(Section):
    recipes: dict[str, Annotated[Recipe, PlainValidator(Recipe.written)]] = {}

    @classmethod
    def parse(cls, written: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(written)
        except ValidationError as error:
            problems = [
                f"{'.'.join(map(str, problem['loc'])) or 'churn.toml'}: "
                + problem["msg"].removeprefix("Value error, ")
                for problem in error.errors()
            ]
            raise UsageError("Wrong settings. " + "; ".join(problems)) from None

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
    columns: Columns
    at_risk: AtRiskList = Field(AtRiskList(), alias="list")
    training: Training = Training()
    gate: Gate = Gate()
    output: Output = Output()
    schedule: Schedule = Schedule()
    airflow: Airflow = Airflow()

    @property
    def recipe(self) -> Recipe:
        return (BUILT_IN | self.recipes)[self.training.recipe]

    @property
    def source_columns(self) -> list[str]:
        return [*dict.fromkeys([*self.source.key_columns, *self.snapshot_columns])]

    def learned_columns(self, *, point_in_time: bool) -> dict[str, Kind]:
        tainted = (
            () if point_in_time else (*self.columns.changed_by_leaving, self.source.last_active)
        )
        return {name: kind for name, kind in self.columns.features.items() if name not in tainted}

    @property
    def snapshot_columns(self) -> dict[str, Kind]:
        """Every column that is read, beside the id and the label."""
        value = {self.at_risk.value: Kind.NUMBER} if self.at_risk.value else {}
        return self.columns.features | value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        known = list(BUILT_IN | self.recipes)
        if (recipe := self.training.recipe) not in known:
            raise ValueError(f'there is no recipe "{recipe}". {suggest(recipe, known)}')
        if not self.recipe.is_network:
            raise ValueError(f'"{recipe}" is for comparison only. The pipeline needs a network')
        for name in self.source.key_columns:
            if name in self.snapshot_columns and name != self.source.last_active:
                raise ValueError(f"{name} is the id or the label, so it cannot be a feature too")
        if self.columns.features.get(self.at_risk.value or "", Kind.NUMBER) != Kind.NUMBER:
            raise ValueError(f"list.value must be a number column, and {self.at_risk.value} is not")
        return self
