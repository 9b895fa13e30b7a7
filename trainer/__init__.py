"""This package builds, trains, exports and runs the captioning models, without TFX or Beam."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A command like `python -m` that finds showtell's packages from any working directory.
PYTHON_M = (sys.executable, str(Path(__file__).resolve().parents[1] / "showtell_command.py"))

# TensorFlow reads this once, on import, and leaves oneDNN off on AMD processors.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# TensorFlow reads this one when it starts a GPU, which may be before other showtell code runs.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


@contextmanager
def without_module(name: str) -> Iterator[None]:
    """Make importing a module fail temporarily, so that a library skips its optional import."""
    sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[name] is None:
            del sys.modules[name]
