"""The one model that a worker process holds, however many jobs and threads use it.

Beam's own ways to share one rest on `DoFn.setup`, which Dask calls never, or for every job.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from trainer.hardware import machine

T = TypeVar("T")

_loading = threading.Lock()
_held: dict[Hashable, Any] = {}


def model(key: Hashable, load: Callable[[], T]) -> T:
    with _loading:
        if key not in _held:
            release()  # first, so that two large models are never held at once
            _held[key] = load()
        return _held[key]


def release() -> None:
    if _held:
        _held.clear()
        machine.release_memory()
