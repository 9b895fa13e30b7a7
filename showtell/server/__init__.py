"""`showtell serve`: a page, TensorFlow Serving's REST routes, probes and metrics."""

import re
import threading
import time
from pathlib import Path

from starlette.middleware import Middleware

from captions.errors import InputError, ShowtellError
from showtell.inference.people import NOBODY, People
from showtell.server.app import Routes
from showtell.server.batcher import Batcher
from showtell.server.memory import Memory
from showtell.server.monitoring import Monitor
from showtell.server.watcher import SECONDS_BETWEEN_LOOKS, Watcher
from showtell.server.web import Listener


class Server:
    """Answers probes from the moment it is entered. Leaving it finishes what was accepted."""

    def __init__(
        self,
        name: str,
        host: str,
        port: int,
        guard: Middleware | None,
        queue_bytes: int,
        people: People = NOBODY,
    ) -> None:
        if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            raise InputError(f"--name takes letters, digits and _ . - only, not {name!r}.")
        self._listener = Listener(port, host)
        self.url = self._listener.url
        self._monitor, watcher = Monitor(), Watcher()
        self._watcher, self._batcher = watcher, Batcher(self._monitor, people)
        memory = Memory(queue_bytes, self._batcher.busy)
        self._monitor.queue_bytes.set_function(lambda: memory.used)
        self._monitor.version.set_function(lambda: watcher.current.number if watcher.current else 0)
        app = Routes(watcher, self._batcher, memory, self._monitor, name, guard).app()
        # No limit on finishing: uploads time out, and the queue is bounded.
        self._thread = threading.Thread(target=self._listener.run, args=(app, None), daemon=True)

    def __enter__(self) -> "Server":
        self._thread.start()
        return self

    def load(self, folder: Path) -> int:
        """Returns the version that is served first."""
        return self._watcher.start(folder).number

    def follow(self) -> None:
        """Serve each new version, until a signal."""
        while self._thread.is_alive():
            time.sleep(SECONDS_BETWEEN_LOOKS)
            self._watcher.look()
        raise ShowtellError("The server stopped listening.")

    def __exit__(self, *error: object) -> None:
        self._watcher.stop()
        self._listener.stop()
        self._thread.join()
        self._batcher.close()
        self._monitor.close()
