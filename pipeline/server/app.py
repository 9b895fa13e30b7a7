"""The routes."""

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from captions.errors import InputError
from pipeline.inference import captioning
from pipeline.server import protocol, web
from pipeline.server.watcher import Loaded, Watcher

MAX_UPLOAD_BYTES = 50_000_000
AT_ONCE = 2  # requests being decoded and captioned; each can use every core, and much memory


class _Routes:
    def __init__(self, watcher: Watcher, name: str) -> None:
        self._watcher, self._name = watcher, name
        self._turn = asyncio.Semaphore(AT_ONCE)

    async def page(self, request: Request) -> Response:
        loaded = self._watcher.current
        return web.page(
            "page.html",
            name=self._name,
            version=loaded.number,
            address=request.url.netloc,
            max_bytes=MAX_UPLOAD_BYTES,
        )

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
        body = await web.body(request, MAX_UPLOAD_BYTES // 10**6)
        async with self._turn:
            return JSONResponse(await run_in_threadpool(job, loaded, body))


def _caption(loaded: Loaded, body: bytes) -> dict[str, Any]:
    [row] = captioning.caption_photos(loaded.model, [captioning.read(body)])
    if "error" in row:
        raise InputError(row["error"])
    return row | {"version": loaded.number}


def _predict(loaded: Loaded, body: bytes) -> dict[str, Any]:
    photos, in_rows = protocol.parse(body)
    rows = list(captioning.caption_photos(loaded.model, photos))
    return protocol.answer(rows, in_rows, loaded.signature)


def make_app(watcher: Watcher, name: str) -> Starlette:
    handlers = _Routes(watcher, name)
    routes = [Route("/", handlers.page), Route("/caption", handlers.caption, methods=["POST"])]
    for model in ("/v1/models/{name}", "/v1/models/{name}/versions/{version:int}"):
        routes += [
            Route(f"{model}:predict", handlers.predict, methods=["POST"]),
            Route(f"{model}/metadata", handlers.metadata),
            Route(model, handlers.status),
        ]
    return web.make_app(routes)
