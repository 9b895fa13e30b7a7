"""Hold the model that is being served, and replace it after a push or a rollback."""

import gc
import io
from pathlib import Path

from PIL import Image

from captions import progress
from components.artifacts.serving import Serving, stamp
from trainer.captioners.kinds import LazyCaptioner, open_captioner

POLL_SECONDS = 1


class Watcher:
    """Watches serving/ for new models. `current` may change, so read it once per request."""

    def __init__(self) -> None:
        self.current: LazyCaptioner | None = None
        self.is_stopped = False

    def start(self, folder: Path) -> LazyCaptioner:
        """Load and return the first model. `folder` is one model, or holds numbered versions."""
        self._serving = Serving(folder)
        newest = self._serving.current()
        path = newest.path if newest else folder
        self._tried = (path, stamp(path))
        self.current = _load(path)
        return self.current

    def stop(self) -> None:
        self.is_stopped = True

    def look(self) -> None:
        """Load the newest model version, if it is new. Retry a failed one if its files change."""
        assert self.current
        try:
            newest = self._serving.current()
            if newest is None or (found := (newest.path, stamp(newest.path))) == self._tried:
                return
            self._tried = found
            gc.collect()  # free the previous model first; reference cycles keep it alive
            self.current = _load(newest.path)
        except Exception as error:  # keep serving the old model, whatever went wrong
            progress.warn(
                f"The new model cannot be loaded. Still serving version {self.current.version}. "
                f"{error}"
            )
        else:
            progress.say(f"Now serving version {self.current.version}.")
            gc.collect()


def _load(path: Path) -> LazyCaptioner:
    model, blank = open_captioner(path), io.BytesIO()
    Image.new("RGB", (8, 8)).save(blank, "PNG")
    model.loaded().caption([blank.getvalue()])  # warm the model up, and check that it works
    return model
