"""This module stores an irreplaceable JSON object as two copies, each with a checksum."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from typing import Any

from captions import progress
from captions.storage import atomic


def write(path: Path, value: Mapping[str, Any]) -> None:
    for copy in _copies(path):
        _write(copy, value)


def read(path: Path) -> dict[str, Any]:
    """Read the JSON at `path`, or else its backup. If both are bad, raise the error for `path`."""
    first, second = _copies(path)
    try:
        return _read(first)
    except (OSError, ValueError):
        with suppress(OSError, ValueError):
            return _read(second)
        raise


def get(path: Path) -> dict[str, Any]:
    """Read the JSON at `path`, or else its backup. Return {} if both are damaged or missing."""
    with suppress(OSError, ValueError):
        return read(path)
    return {}


def repair(path: Path) -> None:
    """Keep the JSON file `path` and its backup equal, by rewriting a bad one from the other."""
    if not (value := get(path)):
        return
    for copy, other in permutations(_copies(path)):
        try:
            if _read(copy) == value:
                continue
        except (OSError, ValueError):
            if copy == path or copy.exists():
                progress.warn(f"{copy} was damaged or missing. It is restored from {other.name}.")
        _write(copy, value)


def _copies(path: Path) -> tuple[Path, Path]:
    return path, path.with_name(f"{path.name}.copy")


def _write(path: Path, value: Mapping[str, Any]) -> None:
    atomic.write_json(path, {**value, "checksum": _checksum(value)})


def _read(path: Path) -> dict[str, Any]:
    value = json.loads(path.read_bytes())
    if not isinstance(value, dict):
        raise ValueError("it does not hold a JSON object")
    if value.pop("checksum", None) not in (None, _checksum(value)):  # release 0.1 wrote none
        raise ValueError("its checksum is wrong")
    return value


def _checksum(value: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
