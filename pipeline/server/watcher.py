"""The model being served, which follows pushes and rollbacks."""

import gc
import io
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from captions import periodic, progress
from components.artifacts.serving import Serving, stamp
from pipeline.inference import captioning
from pipeline.server import protocol

if TYPE_CHECKING:
    from trainer.export.served import ServedModel

SECONDS_BETWEEN_LOOKS = 1


@dataclass(frozen=True)
class Loaded:
    number: int
    model: "ServedModel"
    signature: dict[str, Any]


class Watcher:
    """`folder` holds numbered versions, or is one model. A request reads `current` just once."""

    def __init__(self, folder: Path) -> None:
        self._serving = Serving(folder)
        newest = self._serving.current()
        path = newest.path if newest else folder
        self._tried = (path, stamp(path))
        self.current = _load(path)

    def following(self) -> AbstractContextManager[None]:
        return periodic.every(SECONDS_BETWEEN_LOOKS, self._look)

    def _look(self) -> None:
        """A version that failed is tried again only when its files change."""
        try:
            newest = self._serving.current()
            if newest is None or (found := (newest.path, stamp(newest.path))) == self._tried:
                return
            self._tried = found
            self.current = _load(newest.path)
        except Exception as error:  # whatever is wrong with the new one, the old one must go on
            progress.warn(f"Still serving version {self.current.number}. {error}")
        else:
            progress.say(f"Now serving version {self.current.number}.")
            gc.collect()  # a loaded model is full of cycles


def _load(path: Path) -> Loaded:
    model, blank = captioning.load(path), io.BytesIO()
    Image.new("RGB", (8, 8)).save(blank, "PNG")
    model.caption([blank.getvalue()])  # the first call is slow, and shows that the model works
    return Loaded(int(path.name) if path.name.isdecimal() else 1, model, protocol.signature(path))
