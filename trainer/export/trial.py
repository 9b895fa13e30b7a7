"""This module smoke-tests a copy of a model just before it is served."""

from pathlib import Path

from captions.errors import ShowtellError
from captions.synthetic import draw_scene
from trainer.captioners.served import ServedModel
from trainer.hardware import machine
from trainer.request import Request


def try_out(model: Path) -> None:
    try:
        [found] = ServedModel(model, accelerate=False).answer([Request(draw_scene(0).jpeg)])
    finally:
        machine.release_memory()
    if not found:
        raise ShowtellError(
            f"The model in {model} loads, but finds no caption for a test photo. It is not served."
        )
