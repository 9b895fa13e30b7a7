"""The routes."""

import asyncio
import difflib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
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
from showtell.inference.decoding import AS_SERVED, BOUNDS, Search
from showtell.server import protocol, web
from showtell.server.batcher import Batcher, Job
from showtell.server.monitoring import Monitor, Observed
from showtell.server.watcher import Loaded, Watcher

MAX_UPLOAD_BYTES = 50_000_000
_SECONDS_BETWEEN_WAITS = 0.05


class _Digits(StringConvertor):
    regex = "[0-9]+"  # left as text: Python refuses to make a number of thousands of them


register_url_convertor("digits", _Digits())


class _Routes:
    def __init__(self, watcher: Watcher, batcher: Batcher, monitor: Monitor, name: str) -> None:
        self._watcher, self._batcher, self._monitor, self._name = watcher, batcher, monitor, name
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
        """The body is one photo, of any kind that training takes."""
        async with self._admitted(request) as (loaded, body):
            job = Job(loaded.model, [body], captioning.read, _search(request, loaded))
            [row] = await self._run(request, job)
        if "error" in row:
            raise InputError(row["error"])
        return JSONResponse(row | {"version": loaded.number})

    async def captions(self, request: Request) -> Response:
        """Many such photos, as `predict` takes them. Each fails alone."""
        async with self._admitted(request) as (loaded, body):
            photos, _ = await run_in_threadpool(protocol.parse, body)
            job = Job(loaded.model, photos, captioning.read, _search(request, loaded))
            rows = await self._run(request, job)
        return JSONResponse({"captions": rows, "version": loaded.number})

    async def predict(self, request: Request) -> Response:
        async with self._admitted(request) as (loaded, body):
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
        with self._batcher.admission() as claim:
            loaded = await self._model(request)
            yield loaded, await web.body(request, MAX_UPLOAD_BYTES // 10**6, claim)
            request.scope["logged"]["version"] = loaded.number

    async def _run(self, request: Request, job: Job) -> list[captioning.Row]:
        request.scope["logged"] = {"photos": len(job.photos)}
        return await asyncio.wrap_future(self._batcher.submit(job))


def _search(request: Request, loaded: Loaded) -> Search:
    """From the query, where `banned_words` may be repeated."""
    query = request.query_params
    given: dict[str, Any] = {"banned_words": query.getlist("banned_words")}
    # Release 0.1 ignored the query, so only what looks like a misspelt option is refused.
    for name in query.keys() - vars(AS_SERVED).keys():
        if near := difflib.get_close_matches(name[:40], vars(AS_SERVED), 1, 0.75):
            raise InputError(f"{name[:40]!r} is not an option; the nearest is {near[0]}.")
    for name in query.keys() & vars(AS_SERVED).keys() - given.keys():
        try:
            given[name] = type(BOUNDS[name][0])(query[name])
        except ValueError:
            given[name] = query[name][:40]  # for Search to refuse
    search = Search(**given)
    search.require_support(loaded.model)
    return search


def make_app(
    watcher: Watcher, batcher: Batcher, monitor: Monitor, name: str, guard: Middleware | None
) -> Starlette:
    handlers = _Routes(watcher, batcher, monitor, name)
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
