"""The base of every config section."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

Own = TypeVar("Own", bound="Section")


class Section(BaseModel):
    """Settings that refuse unknown keys. Each field's docstring is its line in the manual."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,  # a command pays only for the sections it reads
    )
    # Settings that follow the data unless the user gives them. Null leaves one unset.
    ADAPTIVE: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {k: v for k, v in values.items() if v is not None or k not in cls.ADAPTIVE}

    @classmethod
    def of(cls: type[Own], values: Mapping[str, Any], place: str) -> Own:
        """From values that stand at `place` in a config, which a ValueError then names."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            is_unknown = fault["type"] == "extra_forbidden"
            cause = "no such setting" if is_unknown else fault["msg"].removeprefix("Value error, ")
            key = ".".join(map(str, [place, *fault["loc"]]))
            raise ValueError(f"{key}: {cause[0].lower()}{cause[1:]}") from None

    def changed(self: Own, values: Mapping[str, Any], place: str) -> Own:
        return self.of({**self.model_dump(exclude_unset=True), **values}, place)

    def as_given(self) -> dict[str, Any]:
        """Every setting, with null for the adaptive ones that are unset."""
        unset = [name for name in self.ADAPTIVE if name not in self.model_fields_set]
        return self.model_dump(mode="json") | dict.fromkeys(unset)
