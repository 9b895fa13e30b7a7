"""The routes."""

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from captions import progress
from captions.errors import InputError
from pipeline.inference import captioning
from pipeline.report import pages
from pipeline.server import protocol
from pipeline.server.watcher import Loaded, Watcher

MAX_UPLOAD_BYTES = 50_000_000
AT_ONCE = 2  # requests being decoded and captioned; each can use every core, and much memory

_TOO_LARGE = f"The request is larger than the limit of {MAX_UPLOAD_BYTES // 10**6} MB."


class _Routes:
    def __init__(self, watcher: Watcher, name: str) -> None:
        self._watcher, self._name = watcher, name
        self._turn = asyncio.Semaphore(AT_ONCE)

    async def page(self, request: Request) -> Response:
        loaded = self._watcher.current
        html = pages.render(
            "page.html",
            name=self._name,
            version=loaded.number,
            address=request.url.netloc,
            max_bytes=MAX_UPLOAD_BYTES,
        )
        return HTMLResponse(html, headers={"Cache-Control": "no-store"})

    async def caption(self, request: Request) -> Response:
        """The page's own route. The body is one photo, of any kind that training takes."""
        return await self._work(request, self._watcher.current, _caption)

    async def predict(self, request: Request) -> Response:
        return await self._work(request, self._asked_for(request), _predict)

    async def status(self, request: Request) -> Response:
        return JSONResponse(protocol.status(self._asked_for(request).number))

    async def metadata(self, request: Request) -> Response:
        loaded = self._asked_for(request)
        return JSONResponse(protocol.metadata(self._name, loaded.number, loaded.signature))

    def _asked_for(self, request: Request) -> Loaded:
        loaded = self._watcher.current
        name, version = request.path_params["name"], request.path_params.get("version")
        if name != self._name or version not in (None, loaded.number):
            wanted = f"Latest({name})" if version is None else f"Specific({name}, {version})"
            raise HTTPException(404, f"Servable not found for request: {wanted}")
        return loaded

    async def _work(
        self, request: Request, loaded: Loaded, job: Callable[[Loaded, bytes], dict[str, Any]]
    ) -> Response:
        body = await _body(request)
        async with self._turn:
            return JSONResponse(await run_in_threadpool(job, loaded, body))


def _caption(loaded: Loaded, body: bytes) -> dict[str, Any]:
    [row] = captioning.caption_photos(loaded.model, [captioning.read(body)])
    if "error" in row:
        raise InputError(row["error"])
    return row | {"version": loaded.number}


def _predict(loaded: Loaded, body: bytes) -> dict[str, Any]:
    photos, in_rows = protocol.parse(body)
    return protocol.answer(list(captioning.caption_photos(loaded.model, photos)), in_rows)


async def _body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
        raise HTTPException(413, _TOO_LARGE)
    body = bytearray()
    async for chunk in request.stream():  # a chunked request declares no length
        body += chunk
        if len(body) > MAX_UPLOAD_BYTES:
            raise HTTPException(413, _TOO_LARGE)
    return bytes(body)


async def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    if isinstance(error, InputError | ClientDisconnect):
        return JSONResponse({"error": str(error)}, 400)
    sentence = f"{type(error).__name__}: {error}"
    progress.warn(f"A request failed. {sentence}")
    return JSONResponse({"error": sentence}, 500)


def make_app(watcher: Watcher, name: str) -> Starlette:
    handlers = _Routes(watcher, name)
    routes = [Route("/", handlers.page), Route("/caption", handlers.caption, methods=["POST"])]
    for model in ("/v1/models/{name}", "/v1/models/{name}/versions/{version:int}"):
        routes += [
            Route(f"{model}:predict", handlers.predict, methods=["POST"]),
            Route(f"{model}/metadata", handlers.metadata),
            Route(model, handlers.status),
        ]
    # Another site could point its own name at this address, and then read the answers.
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    errors = dict.fromkeys((HTTPException, InputError, ClientDisconnect, Exception), _error)
    app = Starlette(routes=routes, middleware=[hosts], exception_handlers=errors)
    app.router.redirect_slashes = False  # as on the real server
    return app
