"""What every part of `churn.toml` has in common."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from churn_pipeline.domain.errors import UsageError, suggest


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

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

    @model_validator(mode="before")
    @classmethod
    def _name_mistyped_keys(cls, written: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in written if isinstance(written, dict) else ():
            if key not in known:
                raise ValueError(f'there is no setting "{key}". {suggest(key, known)}')
        return written
