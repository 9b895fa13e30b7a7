"""Implement `showtell serve`: a web page, TensorFlow Serving and OpenAI APIs, and metrics."""

import re
import time
from contextlib import ExitStack
from pathlib import Path

from starlette.middleware import Middleware

from captions.errors import InputError, ShowtellError
from showtell.inference.people import NOBODY, VerdictApplier
from showtell.server.app import Routes
from showtell.server.batcher import Batcher
from showtell.server.memory import Memory
from showtell.server.monitoring import Monitor
from showtell.server.watcher import POLL_SECONDS, Watcher
from showtell.server.web import Listener


class Server(ExitStack):
    """The HTTP server. It answers health checks while loading, and finishes requests on exit."""

    def __init__(
        self,
        name: str,
        host: str,
        port: int,
        guard: Middleware | None,
        queue_bytes: int,
        people: VerdictApplier = NOBODY,
    ) -> None:
        super().__init__()
        if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            raise InputError(f"--name takes letters, digits and _ . - only, not {name!r}.")
        listener, monitor, watcher = Listener(port, host), Monitor(), Watcher()
        self.url, self._watcher = listener.url, watcher
        batcher = Batcher(monitor, people)
        memory = Memory(queue_bytes, batcher.busy)
        monitor.queue_bytes.set_function(lambda: memory.used)
        monitor.version.set_function(lambda: watcher.current.version if watcher.current else 0)
        app = Routes(watcher, batcher, memory, monitor, name, guard).app()
        self.callback(monitor.close)
        self.callback(batcher.close)
        # Shutdown needs no time limit, because uploads time out and the queue is bounded.
        self._thread = self.enter_context(listener.serving(app, seconds_to_finish=None))
        self.callback(watcher.stop)

    def load(self, folder: Path) -> int:
        return self._watcher.start(folder).version

    def follow(self) -> None:
        """Block until interrupted, loading each new version of the model that appears."""
        while self._thread.is_alive():
            time.sleep(POLL_SECONDS)
            self._watcher.look()
        raise ShowtellError("The server stopped listening unexpectedly. Start it again.")
