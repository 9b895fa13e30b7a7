"""This package holds the decoders that train from scratch. Importing it loads no TensorFlow."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from captions.errors import InputError
from trainer.registry import DECODERS

if TYPE_CHECKING:
    from trainer.decoders.base import Decoder


def decoder_class(name: str) -> "type[Decoder]":
    module_name, _, class_name = (DECODERS[name].path if name in DECODERS else name).partition(":")
    found = getattr(_import(module_name, name), class_name, None)
    if found is None:
        raise InputError(f"decoder.name is {name}, but {module_name} defines no {class_name}.")

    from trainer.decoders.base import Decoder

    if not (isinstance(found, type) and issubclass(found, Decoder)):
        raise InputError(
            f"decoder.name is {name}, which is not a subclass of trainer.decoders.base.Decoder."
        )
    for method in ("start", "step"):
        if getattr(found, method) is getattr(Decoder, method):
            raise InputError(f"decoder.name is {name}, which does not define `{method}`.")
    return found


def needs_grid(name: str) -> bool:
    return DECODERS[name].needs_grid if name in DECODERS else decoder_class(name).needs_grid


def source_file(name: str) -> Path | None:
    """Return a custom decoder's source file, to detect edits, or None for a built-in decoder."""
    if name in DECODERS:
        return None
    file = sys.modules[decoder_class(name).__module__].__file__
    return Path(file) if file else None


def _import(module_name: str, name: str) -> ModuleType:
    # A console script, unlike `python script.py`, does not look in the current directory.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(module_name)
    except Exception as error:  # the user's code can raise anything
        raise InputError(
            f"decoder.name is {name}, but importing {module_name} failed "
            f"({type(error).__name__}: {error}). It must be installed or in the current directory."
        ) from error
