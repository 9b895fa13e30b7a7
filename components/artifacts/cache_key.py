"""These hash functions turn values and files into short strings for TFX's cache key."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def digest(*values: Any) -> str:
    """Return a short hash, the same in every process, of values that JSON can represent."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def file_digest(paths: Iterable[Path]) -> str:
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in paths])
