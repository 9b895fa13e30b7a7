"""The model being served, which follows pushes and rollbacks."""

import gc
import io
from pathlib import Path

from PIL import Image

from captions import progress
from components.artifacts.serving import Serving, stamp
from trainer.captioners.kinds import LazyCaptioner, open_captioner

SECONDS_BETWEEN_LOOKS = 1


class Watcher:
    """A request reads `current` just once."""

    def __init__(self) -> None:
        self.current: LazyCaptioner | None = None
        self.is_stopped = False

    def start(self, folder: Path) -> LazyCaptioner:
        """`folder` holds numbered versions, or is one model."""
        self._serving = Serving(folder)
        newest = self._serving.current()
        path = newest.path if newest else folder
        self._tried = (path, stamp(path))
        self.current = _load(path)
        return self.current

    def stop(self) -> None:
        self.is_stopped = True

    def look(self) -> None:
        """A version that failed is tried again only when its files change."""
        assert self.current
        try:
            newest = self._serving.current()
            if newest is None or (found := (newest.path, stamp(newest.path))) == self._tried:
                return
            self._tried = found
            gc.collect()  # models are full of cycles, and the last but one may have been in use
            self.current = _load(newest.path)
        except Exception as error:  # whatever is wrong with the new one, the old one must go on
            progress.warn(f"Still serving version {self.current.version}. {error}")
        else:
            progress.say(f"Now serving version {self.current.version}.")
            gc.collect()


def _load(path: Path) -> LazyCaptioner:
    model, blank = open_captioner(path), io.BytesIO()
    Image.new("RGB", (8, 8)).save(blank, "PNG")
    model.loaded().caption([blank.getvalue()])  # the first call is slow, and shows that it works
    return model
