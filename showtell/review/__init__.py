"""`showtell review`: a page on which people accept or correct captions, least certain first."""

import threading
from collections.abc import Sequence
from pathlib import Path

from captions import verdicts
from captions.errors import InputError
from pipeline.home.folder import Home
from showtell.review.app import make_app
from showtell.review.captioner import Captioner, open_store
from showtell.review.worklist import Worklist
from showtell.server.web import Listener


class Review:
    """Takes the port and recalls earlier captions at once. `run` captions the other photos."""

    def __init__(self, photos: Sequence[str], model: Path, home: Home, port: int) -> None:
        self._listener = Listener(port)
        self._folder = home.path / verdicts.FOLDER
        if not home.exists:
            home.create()
        self._verdicts = verdicts.Verdicts(self._folder)
        try:
            self._verdicts.create()
            store = open_store(self._folder, model)
        except OSError as error:
            raise InputError(f"Cannot write to {self._folder}: {error.strerror}.") from None
        self.url, self.file = self._listener.url, self._verdicts.file
        self._captioner = Captioner(photos, model, store, on_failure=self._listener.stop)
        self._app = make_app(Worklist(self._captioner, self._verdicts), self._captioner)

    def standing(self) -> list[verdicts.Verdict]:
        return list(self._verdicts.standing().values())

    def run(self) -> None:
        """Serve until a signal says to stop, or the model fails."""
        thread = threading.Thread(target=self._captioner.run)
        thread.start()
        try:
            self._listener.run(self._app)
        finally:
            self._captioner.stop()
            thread.join()
        if self._captioner.failure:
            raise self._captioner.failure
