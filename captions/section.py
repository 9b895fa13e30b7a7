"""The base of every config section."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

Own = TypeVar("Own", bound="Section")
# Values by the name of their section. Those of a later phase of training go by its kind.
Defaults = Mapping[str, Mapping[str, Any]]


class Section(BaseModel):
    """Settings that refuse unknown keys. Each field's docstring is its line in the manual."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,  # a command pays only for the sections it reads
    )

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

    def with_defaults(self: Own, defaults: Defaults, name: str) -> Own:
        """With the defaults of the section called `name`, for the settings that are unset."""
        return self.of({**defaults.get(name, {}), **self.model_dump(exclude_unset=True)}, name)
