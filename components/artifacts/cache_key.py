"""Short, stable names for what goes into a cache key."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def digest(*values: Any) -> str:
    """A short, stable name for JSON-able values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def file_digest(paths: Iterable[Path]) -> str:
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in paths])
