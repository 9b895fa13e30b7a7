"""What `serve` and `review` share: a port on loopback, bounded requests, and errors as JSON."""

import os
import socket
from collections.abc import Sequence

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from captions import progress
from captions.errors import InputError
from pipeline.inference.reasons import REASONS
from pipeline.report import pages

HOST = "127.0.0.1"
SECONDS_TO_FINISH = 10  # for the requests under way, when told to stop
SECONDS_TO_ANSWER = 60  # after which a page gives up, and offers to try again


class Listener:
    """Takes the port at once; connections wait until `run` answers them."""

    def __init__(self, port: int) -> None:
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
        self._server: uvicorn.Server | None = None
        self._stopped = False

    def run(self, app: Starlette) -> None:
        """Serve until a signal, or `stop`."""
        config = uvicorn.Config(
            app, ws="none", log_config=None, timeout_graceful_shutdown=SECONDS_TO_FINISH
        )
        self._server = uvicorn.Server(config)
        with self._socket:
            if not self._stopped:
                self._server.run([self._socket])

    def stop(self) -> None:
        """From any thread, even before `run`."""
        self._stopped = True
        if self._server:
            self._server.should_exit = True


def make_app(routes: Sequence[Route]) -> Starlette:
    # Another site could point its own name at this address, and then read the answers.
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
    errors = dict.fromkeys((HTTPException, InputError, ClientDisconnect, Exception), _error)
    app = Starlette(routes=routes, middleware=[hosts], exception_handlers=errors)
    app.router.redirect_slashes = False  # as on TensorFlow Serving
    return app


def page(template: str, **values: object) -> Response:
    html = pages.render(template, reasons=REASONS, seconds=SECONDS_TO_ANSWER, **values)
    # In another site's frame, the page could be made to take clicks meant for something else.
    return HTMLResponse(html, headers={"Cache-Control": "no-store", "X-Frame-Options": "DENY"})


async def body(request: Request, megabytes: int) -> bytes:
    too_large = HTTPException(413, f"The request is larger than the limit of {megabytes} MB.")
    if int(request.headers.get("content-length", 0)) > megabytes * 10**6:
        raise too_large
    received = bytearray()
    async for chunk in request.stream():  # a chunked request declares no length
        received += chunk
        if len(received) > megabytes * 10**6:
            raise too_large
    return bytes(received)


async def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    if isinstance(error, InputError | ClientDisconnect):
        return JSONResponse({"error": str(error)}, 400)
    sentence = f"{type(error).__name__}: {error}"
    progress.warn(f"A request failed. {sentence}")
    return JSONResponse({"error": sentence}, 500)
