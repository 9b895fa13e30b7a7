"""`showtell serve`: a page to try the model, and TensorFlow Serving's REST routes."""

import re
from pathlib import Path

from captions.errors import InputError
from pipeline.server.app import make_app
from pipeline.server.watcher import Watcher
from pipeline.server.web import Listener


class Server:
    """Takes the port and loads the model at once; connections wait until `run` answers them."""

    def __init__(self, folder: Path, name: str, port: int) -> None:
        if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            raise InputError(f"--name takes letters, digits and _ . - only, not {name!r}.")
        self._listener = Listener(port)
        self.url = self._listener.url
        self._watcher = Watcher(folder)
        self._app = make_app(self._watcher, name)

    @property
    def version(self) -> int:
        return self._watcher.current.number

    def run(self) -> None:
        """Serve until a signal says to stop."""
        with self._watcher.following():
            self._listener.run(self._app)
