"""Keeps one loaded model in each worker process, for all of that process's jobs and threads.

Beam's own way to share a model needs `DoFn.setup`, which Dask calls either never or for every job.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from trainer.hardware import machine

T = TypeVar("T")

_loading = threading.Lock()
_held: dict[Hashable, Any] = {}


def model(key: Hashable, load: Callable[[], T]) -> T:
    """Return the model with this key, and call `load` if the process holds another or none."""
    with _loading:
        if key not in _held:
            release()  # first, so that two large models are never held at once
            _held[key] = load()
        return _held[key]


def release() -> None:
    if _held:
        _held.clear()
        machine.release_memory()
