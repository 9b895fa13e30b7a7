"""This module defines the base class of every section of the config."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from captions import kinds

Own = TypeVar("Own", bound="Section")
# Default values, by section name. For a later phase of training, the name is the phase's kind.
Defaults = Mapping[str, Mapping[str, Any]]
# The endings of pydantic's error types that mean a wrong kind of value.
_WRONG_KIND = ("_type", "_parsing", "int_from_float", "literal_error")


class Section(BaseModel):
    """A group of settings that refuses unknown keys. Field docstrings become the reference docs."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,  # so that a command builds only the sections that it reads
    )

    @model_validator(mode="wrap")
    @classmethod
    def _refuse_wrong_kinds(cls, values: Any, validate: Callable[[Any], Any]) -> Any:
        for name, value in values.items() if isinstance(values, dict) else ():
            if isinstance(value, bool) and (field := cls.model_fields.get(name)):
                takes = field.annotation, *get_args(field.annotation)
                if bool not in takes:  # pydantic would read true as the number 1
                    raise cls._wrong_kind(name, value)
        try:
            return validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            if not (place := first["loc"][:2]) or place[0] not in cls.model_fields:
                raise
            faults = [fault for fault in error.errors() if fault["loc"][0] == place[0]]
            if not all(fault["type"].endswith(_WRONG_KIND) for fault in faults):
                raise
            entry = "" if first["input"] is values[place[0]] else f" in its entry {place[-1]}"
            raise cls._wrong_kind(str(place[0]), first["input"], entry) from None

    @classmethod
    def _wrong_kind(cls, name: str, value: Any, entry: str = "") -> PydanticCustomError:
        annotation = cls.model_fields[name].annotation
        got = kinds.given(value, may_be_secret=get_origin(annotation) is dict)
        problem = f"{name} takes {kinds.taken_by(annotation)}, but got {got}{entry}"
        return PydanticCustomError("wrong_kind", "{problem}", {"problem": problem})

    @classmethod
    def of(cls: type[Own], values: Mapping[str, Any], place: str) -> Own:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise ValueError(describe(error.errors()[0], place)) from None

    def changed(self: Own, values: Mapping[str, Any], place: str) -> Own:
        return self.of({**self.model_dump(exclude_unset=True), **values}, place)

    def with_defaults(self: Own, defaults: Defaults, name: str) -> Own:
        """Return a copy whose unset settings take their values from `defaults[name]`."""
        return self.of({**defaults.get(name, {}), **self.model_dump(exclude_unset=True)}, name)


def describe(fault: Any, *place: str) -> str:
    """Return one of pydantic's errors as a sentence that names the setting, without a full stop."""
    # pydantic puts a phase's kind in the location, where `--set` does not take it.
    key = re.sub(r"(phases\.\d+)\.\w+", r"\1", ".".join(map(str, [*place, *fault["loc"]])))
    if fault["type"] == "wrong_kind":
        return f"{key and f'{key}.'}{fault['msg']}"
    if fault["type"].startswith("union_tag"):
        return f"{key} needs a `kind`: {fault['ctx'].get('expected_tags', 'it has none')}"
    is_unknown = fault["type"] == "extra_forbidden"
    cause = "no such setting" if is_unknown else fault["msg"].removeprefix("Value error, ")
    value = fault["input"]
    is_hidden = is_unknown or isinstance(value, dict | list) or kinds.may_hold_a_login(value)
    got = "" if is_hidden else f" (got {value!r})"
    return f"{key and f'{key}: '}{cause[0].lower()}{cause[1:]}{got}"
