"""`showtell serve`: a page to try the model, and TensorFlow Serving's REST routes."""

import os
import re
import socket
from pathlib import Path

import uvicorn

from captions.errors import InputError
from pipeline.server.app import make_app
from pipeline.server.watcher import Watcher

HOST = "127.0.0.1"
SECONDS_TO_FINISH = 10  # for the requests under way, when told to stop


class Server:
    """Takes the port and loads the model at once; connections wait until `run` answers them."""

    def __init__(self, folder: Path, name: str, port: int) -> None:
        if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            raise InputError(f"--name takes letters, digits and _ . - only, not {name!r}.")
        try:
            self._socket = socket.create_server((HOST, port))
        except OSError as error:
            raise InputError(
                f"Cannot listen on {HOST}:{port}: {os.strerror(error.errno or 0)}. "
                "Give another --port, or 0 for any free one."
            ) from None
        # Without this, each answer on a kept-alive connection waits for a delayed ACK.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{HOST}:{self._socket.getsockname()[1]}"
        self._watcher = Watcher(folder)
        self._app = make_app(self._watcher, name)

    @property
    def version(self) -> int:
        return self._watcher.current.number

    def run(self) -> None:
        """Serve until a signal says to stop."""
        config = uvicorn.Config(
            self._app, ws="none", log_config=None, timeout_graceful_shutdown=SECONDS_TO_FINISH
        )
        with self._socket, self._watcher.following():
            uvicorn.Server(config).run([self._socket])
