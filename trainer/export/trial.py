"""The last test of a model's copy before it is served."""

import math
from pathlib import Path

from captions.errors import ShowtellError
from captions.synthetic import draw_scene
from trainer import devices
from trainer.export.served import ServedModel


def try_out(model: Path) -> None:
    """Load it and caption a photo, as a server would."""
    try:
        (caption,) = ServedModel(model).caption([draw_scene(0).jpeg])
    finally:
        devices.release_memory()
    if not math.isfinite(caption.log_prob):
        raise ShowtellError(f"The model in {model} loads, but finds no caption for a test photo.")
