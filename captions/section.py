"""The base of every config section."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator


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

    def as_given(self) -> dict[str, Any]:
        """Every setting, with null for the adaptive ones that are unset."""
        unset = [name for name in self.ADAPTIVE if name not in self.model_fields_set]
        return self.model_dump(mode="json") | dict.fromkeys(unset)
