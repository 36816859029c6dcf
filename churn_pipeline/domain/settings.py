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
    label: str
    positive: str = Field(coerce_numbers_to_str=True)
    horizon: str | None = Field(None, pattern=r"^[1-9]\d*[dm]$")
    changes_every_days: PositiveInt | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.table is None) == (self.query is None):
            raise ValueError("set either table or query")
        return self


class Columns(Section):
    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    booleans: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    trusted: tuple[str, ...] = ()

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
        for name in (*self.protected, *self.trusted, *miscased):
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
        if self.source.id == self.source.label:
            raise ValueError("the id and the label must be different columns")
        for name in (self.source.id, self.source.label):
            if name in self.snapshot_columns:
                raise ValueError(f"{name} is the id or the label, so it cannot be a feature too")
        if self.columns.features.get(self.at_risk.value or "", Kind.NUMBER) != Kind.NUMBER:
            raise ValueError(f"list.value must be a number column, and {self.at_risk.value} is not")
        return self
