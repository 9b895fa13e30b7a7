"""The routes."""

import asyncio
import difflib
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.convertors import StringConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from captions.errors import InputError
from showtell.inference import captioning
from showtell.server import forms, protocol, web
from showtell.server.batcher import Batcher, Job
from showtell.server.memory import Memory
from showtell.server.monitoring import Monitor, Observed
from showtell.server.watcher import Loaded, Watcher
from trainer.request import OPTIONS, Options, Row

MAX_UPLOAD_BYTES = 50_000_000
_SECONDS_BETWEEN_WAITS = 0.05


class _Digits(StringConvertor):
    regex = "[0-9]+"  # left as text: Python refuses to make a number of thousands of them


register_url_convertor("digits", _Digits())


class _Routes:
    def __init__(
        self, watcher: Watcher, batcher: Batcher, memory: Memory, monitor: Monitor, name: str
    ) -> None:
        self._watcher, self._batcher, self._monitor, self._name = watcher, batcher, monitor, name
        self._memory = memory
        monitor.version.set_function(lambda: watcher.current.number if watcher.current else 0)

    async def healthz(self, request: Request) -> Response:
        is_alive = self._batcher.is_alive
        return JSONResponse({"alive": is_alive}, 200 if is_alive else 503)

    async def readyz(self, request: Request) -> Response:
        loaded = self._watcher.current
        if loaded is None or self._watcher.is_stopped:
            return JSONResponse({"ready": False}, 503)
        return JSONResponse({"ready": True, "version": loaded.number})

    async def metrics(self, request: Request) -> Response:
        return Response(generate_latest(self._monitor.registry), media_type=CONTENT_TYPE_LATEST)

    async def page(self, request: Request) -> Response:
        return web.page(
            "page.html",
            name=self._name,
            version=(await self._model(request)).number,
            address=request.url.netloc,
            max_bytes=MAX_UPLOAD_BYTES,
        )

    async def caption(self, request: Request) -> Response:
        """The body is one photo, of any kind that training takes, or a form with one."""
        async with self._admitted(request) as (loaded, body):
            photos = await _form_files(request, body, 1) or [body]
            job = Job(loaded.model, photos, captioning.read, _options(request, loaded))
            [row] = await self._run(request, job)
        if "error" in row:
            raise InputError(row["error"])
        return JSONResponse(row | {"version": loaded.number})

    async def captions(self, request: Request) -> Response:
        """Many such photos, in a form or as `predict` takes them. Each fails alone."""
        async with self._admitted(request) as (loaded, body):
            photos = await _form_files(request, body, protocol.MAX_PHOTOS)
            photos = photos or (await run_in_threadpool(protocol.parse, body))[0]
            job = Job(loaded.model, photos, captioning.read, _options(request, loaded))
            rows = await self._run(request, job)
        return JSONResponse({"captions": rows, "version": loaded.number})

    async def predict(self, request: Request) -> Response:
        async with self._admitted(request) as (loaded, body):
            if request.query_params:
                raise InputError("`predict` takes no query. /caption and /captions take options.")
            photos, in_rows = await run_in_threadpool(protocol.parse, body)
            job = Job(loaded.model, photos, protocol.checked, stops_at_error=True)
            rows = await self._run(request, job)
        return JSONResponse(protocol.answer(rows, in_rows, loaded.signature))

    async def status(self, request: Request) -> Response:
        return JSONResponse(protocol.status((await self._model(request)).number))

    async def metadata(self, request: Request) -> Response:
        loaded = await self._model(request)
        return JSONResponse(protocol.metadata(self._name, loaded.number, loaded.signature))

    async def _model(self, request: Request) -> Loaded:
        """The one that is asked for. A request that comes before the first is loaded waits."""
        while (loaded := self._watcher.current) is None:
            if self._watcher.is_stopped:
                raise HTTPException(503, "The server stopped before it had a model.")
            await asyncio.sleep(_SECONDS_BETWEEN_WAITS)
        name, version = (
            request.path_params.get("name", self._name),
            request.path_params.get("version"),
        )
        if name != self._name or (
            version and version.lstrip("0") != str(loaded.number).lstrip("0")
        ):
            wanted = f"Latest({name})" if version is None else f"Specific({name}, {version[:20]})"
            raise HTTPException(404, f"Servable not found for request: {wanted}")
        return loaded

    @asynccontextmanager
    async def _admitted(self, request: Request) -> AsyncIterator[tuple[Loaded, bytes]]:
        self._batcher.require_short_wait()  # before an upload that would be in vain
        with self._memory.claim() as claim:
            loaded, grow = await self._model(request), partial(self._memory.grow, claim)
            claim.uploading_since = time.monotonic()
            body = await web.body(request, MAX_UPLOAD_BYTES // 10**6, grow)
            claim.uploading_since = None
            yield loaded, body
            request.scope["logged"]["version"] = loaded.number

    async def _run(self, request: Request, job: Job) -> list[Row]:
        request.scope["logged"] = {"photos": len(job.photos)}
        return await asyncio.wrap_future(self._batcher.submit(job))


async def _form_files(request: Request, body: bytes, most: int) -> list[bytes]:
    if not forms.is_form(request.headers):
        return []
    return await run_in_threadpool(forms.files_in, request.headers, body, most)


def _options(request: Request, loaded: Loaded) -> Options:
    given: dict[str, Any] = {}
    for name in request.query_params:
        if name not in OPTIONS:
            [nearest] = difflib.get_close_matches(name[:40], OPTIONS, 1, 0)
            raise InputError(f"{name[:40]!r} is not an option; the nearest is {nearest}.")
        kind, values = OPTIONS[name].kind, request.query_params.getlist(name)
        if kind is not str and len(values) > 1:
            raise InputError(f"{name} is given more than once.")
        try:
            given[name] = values if kind is str else kind(values[0])
        except ValueError:
            given[name] = values[0][:40]  # for Options to refuse
    options = Options(**given)
    loaded.model.require_support(options)
    return options


def make_app(
    watcher: Watcher,
    batcher: Batcher,
    memory: Memory,
    monitor: Monitor,
    name: str,
    guard: Middleware | None,
) -> Starlette:
    handlers = _Routes(watcher, batcher, memory, monitor, name)
    routes = [
        Route("/", handlers.page),
        Route("/caption", handlers.caption, methods=["POST"]),
        Route("/captions", handlers.captions, methods=["POST"]),
        Route("/healthz", handlers.healthz),
        Route("/readyz", handlers.readyz),
        Route("/metrics", handlers.metrics),
    ]
    for model in ("/v1/models/{name}", "/v1/models/{name}/versions/{version:digits}"):
        routes += [
            Route(f"{model}:predict", handlers.predict, methods=["POST"]),
            Route(f"{model}/metadata", handlers.metadata),
            Route(model, handlers.status),
        ]
    return web.make_app(routes, [Middleware(Observed, monitor=monitor), *filter(None, [guard])])
