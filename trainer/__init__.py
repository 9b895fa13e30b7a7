"""TensorFlow and Keras: encoders, decoders, search, the training loop and export."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# `python -m`, with our packages whatever the current folder holds.
PYTHON_M = (sys.executable, str(Path(__file__).resolve().parents[1] / "showtell_command.py"))

# TensorFlow reads this once, on import, and leaves oneDNN off on AMD processors.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# And this when a GPU starts, which may be before any of our code runs.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


@contextmanager
def without_module(name: str) -> Iterator[None]:
    """Hide a module from a library that imports it only if it is there."""
    sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[name] is None:
            del sys.modules[name]
