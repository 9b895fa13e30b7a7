"""Provide the HTTP plumbing of `serve` and `review`: the socket, size limits and JSON errors."""

import asyncio
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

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
from showtell import pages
from trainer.confidence.reasons import EXPLANATIONS

HOST = "127.0.0.1"
SECONDS_TO_FINISH = 10  # time given to open requests at shutdown
SECONDS_TO_ANSWER = 60  # after which a page gives up, and offers to try again
SECONDS_TO_UPLOAD, SECONDS_OF_SILENCE = 60, 10  # for a whole body, and between its parts


def resolve(host: str) -> tuple[socket.AddressFamily, str]:
    try:
        found = min(socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM))  # IPv4 first
    except (OSError, UnicodeError):
        raise InputError(f"--host {host!r} is not an address or a known host name.") from None
    return found[0], str(found[4][0])


class Listener:
    """A socket that binds its port at once. Connections wait until `serving` starts the app."""

    def __init__(self, port: int, host: str = HOST) -> None:
        family, address = resolve(host)
        try:
            self._socket = socket.create_server((address, port), family=family, backlog=2048)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}. "
                "Give another --port, or 0 for any free one."
            ) from None
        # Without this, each answer on a kept-alive connection waits for a delayed ACK.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{_in_url(host)}:{self._socket.getsockname()[1]}"

    @contextmanager
    def serving(
        self, app: Starlette, seconds_to_finish: int | None = SECONDS_TO_FINISH
    ) -> Iterator[threading.Thread]:
        """Answer requests in a thread. Leaving the `with` block waits for open requests."""
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",  # with this and no WebSockets, middleware sees only HTTP requests
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=seconds_to_finish,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[self._socket]], daemon=True)
        with self._socket:
            thread.start()
            try:
                yield thread
            finally:
                server.should_exit = True
                thread.join()


def _in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def own_names_only(host: str = HOST) -> Middleware:
    """Return middleware that rejects unexpected Host headers, to prevent DNS rebinding."""
    return Middleware(TrustedHostMiddleware, allowed_hosts=[_in_url(host), HOST, "localhost"])


def make_app(routes: Sequence[Route], *middleware: Middleware | None) -> Starlette:
    errors = dict.fromkeys((HTTPException, InputError, ClientDisconnect, Exception), _error)
    app = Starlette(
        routes=routes, middleware=[*filter(None, middleware)], exception_handlers=errors
    )
    app.router.redirect_slashes = False  # as on TensorFlow Serving
    return app


def page(template: str, **values: object) -> Response:
    html = pages.render(template, reasons=EXPLANATIONS, seconds=SECONDS_TO_ANSWER, **values)
    # Forbid framing, so that another site cannot trick a user into clicking on this page.
    return HTMLResponse(html, headers={"Cache-Control": "no-store", "X-Frame-Options": "DENY"})


async def body(
    request: Request, megabytes: int, claim: Callable[[int, int], None] = lambda *sizes: None
) -> bytes:
    """Read a request's body within size and time limits, calling `claim` to reserve its memory."""
    received, chunk, loop = bytearray(), b"", asyncio.get_running_loop()
    deadline, chunks = loop.time() + SECONDS_TO_UPLOAD, request.stream()
    declared = int(request.headers.get("content-length", 0))  # a chunked request declares none
    while True:
        if max(declared, len(received)) > megabytes * 10**6:
            raise HTTPException(413, f"The request is larger than the limit of {megabytes} MB.")
        claim(max(declared - len(received), 0), len(chunk))
        try:
            seconds = min(deadline - loop.time(), SECONDS_OF_SILENCE)
            received += (chunk := await asyncio.wait_for(anext(chunks), seconds))
        except StopAsyncIteration:
            return bytes(received)
        except asyncio.TimeoutError:
            raise HTTPException(408, "The upload was too slow.", {"Connection": "close"}) from None


def failure(
    path: str, sentence: str, status: int, headers: Mapping[str, str] | None = None
) -> Response:
    """Return an error response in OpenAI's format for its routes, or else as {"error": ...}."""
    if not path.startswith("/v1/") or path.startswith("/v1/models/"):
        return JSONResponse({"error": sentence}, status, headers)
    kind = "invalid_request_error" if status < 500 else "server_error"
    code = "invalid_api_key" if status == 401 else None
    error = {"message": sentence, "type": kind, "param": None, "code": code}
    return JSONResponse({"error": error}, status, headers)


async def _error(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    if isinstance(error, HTTPException):
        return failure(path, error.detail, error.status_code, error.headers)
    if isinstance(error, InputError | ClientDisconnect):
        return failure(path, str(error), 400)
    sentence = f"{type(error).__name__}: {error}"
    progress.warn(f"A request failed. {sentence}")
    return failure(path, sentence, 500)
