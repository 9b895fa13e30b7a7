"""This module describes types and values in words, for errors about a setting's wrong type."""

import reprlib
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

_TAKES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_GOT = {int: "number", float: "number", str: "text", dict: "mapping"}


def taken_by(annotation: Any) -> str:
    """Return the kind of value that a type accepts, such as "a list in which each item is text"."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return taken_by(parts[0])
    if origin in (Union, UnionType):
        return _one_of([taken_by(part) for part in parts if part is not type(None)])
    if origin is Literal:
        return _one_of(list(map(repr, parts)))
    if origin in (list, tuple):
        return f"a list in which each item is {taken_by(parts[0])}"
    if origin is dict:
        inner = "a mapping" if get_origin(parts[1]) is dict else taken_by(parts[1])
        return f"a mapping in which each value is {inner}"
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return "a mapping of settings"
    return _TAKES.get(annotation, "any YAML value")


def _one_of(choices: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))


def may_hold_a_login(value: Any) -> bool:
    """Return whether a value looks like a URL, which may hold a password or a token."""
    return "://" in str(value) or "@" in str(value)


def given(value: Any, may_be_secret: bool = False) -> str:
    """Return a phrase for a value, such as "the number 3", or "a number" if it may be secret."""
    if value is None or isinstance(value, bool):
        return {None: "no value", True: "true", False: "false"}[value]
    kind = _GOT.get(type(value), type(value).__name__)
    is_hidden = may_be_secret or may_hold_a_login(value)
    return f"a {kind}" if is_hidden else f"the {kind} {reprlib.repr(value)}"
