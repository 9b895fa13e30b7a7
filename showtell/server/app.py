"""The routes."""

import asyncio
import base64
import difflib
import io
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from PIL import Image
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
from captions.readers.columns import given_context
from showtell.inference import captioning
from showtell.server import access, forms, protocol, web
from showtell.server.batcher import Batcher, Job
from showtell.server.memory import Memory
from showtell.server.monitoring import Monitor, Observed
from showtell.server.watcher import Loaded, Watcher
from trainer.captioners.captioner import Captioner
from trainer.request import OPTIONS, Options, Row
from trainer.request import Request as Asked

MAX_UPLOAD_BYTES = 50_000_000
THUMBNAIL, _THUMBNAIL_SIDE = "thumbnail", 480
_SECONDS_BETWEEN_WAITS = 0.05
_HOW = "?context.{}=VALUE"

Sent = list[tuple[bytes, dict[str, Any]]]  # each photo with its own context


class _Digits(StringConvertor):
    regex = "[0-9]+"  # left as text: Python refuses to make a number of thousands of them


register_url_convertor("digits", _Digits())


class _Routes:
    def __init__(
        self,
        watcher: Watcher,
        batcher: Batcher,
        memory: Memory,
        monitor: Monitor,
        name: str,
        needs_token: bool,
    ) -> None:
        self._watcher, self._batcher, self._monitor, self._name = watcher, batcher, monitor, name
        self._memory, self._needs_token = memory, needs_token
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
            model=_described(await self._model(request)),
            needs_token=self._needs_token,
            max_bytes=MAX_UPLOAD_BYTES,
        )

    async def model(self, request: Request) -> Response:
        return JSONResponse(_described(await self._model(request)))

    async def caption(self, request: Request) -> Response:
        """The body is one photo, of any kind that training takes, or a form with one."""
        more: Row = {}

        def read(model: Captioner, sent: bytes) -> captioning.Photo:
            photo = captioning.read(model, sent)
            if isinstance(photo, bytes) and THUMBNAIL in request.query_params:
                more[THUMBNAIL] = _thumbnail(photo)
            return photo

        async with self._admitted(request) as (loaded, body):
            sent = await _form(request, body, 1) or [(body, {})]
            job = Job(loaded.model, _requests(request, loaded, sent, also=THUMBNAIL), read)
            [row] = await self._run(request, job)
        if "error" in row:
            raise InputError(row["error"])
        return JSONResponse(row | more | {"version": loaded.number})

    async def captions(self, request: Request) -> Response:
        """Many such photos, in a form or as `predict` takes them. Each fails alone."""
        async with self._admitted(request) as (loaded, body):
            columns = loaded.model.card.context
            sent = await _form(request, body, protocol.MAX_PHOTOS)
            sent = sent or (await run_in_threadpool(protocol.parse, body, columns, False))[0]
            job = Job(loaded.model, _requests(request, loaded, sent), captioning.read)
            rows = await self._run(request, job)
        return JSONResponse({"captions": rows, "version": loaded.number})

    async def predict(self, request: Request) -> Response:
        async with self._admitted(request) as (loaded, body):
            if request.query_params:
                raise InputError("`predict` takes no query. /caption and /captions take options.")
            columns = loaded.model.card.context
            sent, in_rows = await run_in_threadpool(protocol.parse, body, columns, True)
            photos = _requests(request, loaded, sent)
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


def _described(loaded: Loaded) -> dict[str, Any]:
    return {"version": loaded.number, "context": loaded.model.card.context}


def _thumbnail(photo: bytes) -> str:
    """A JPEG in base64, for a page whose browser cannot show the photo itself."""
    small = io.BytesIO()
    with Image.open(io.BytesIO(photo)) as image:
        image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        image.convert("RGB").save(small, "JPEG")
    return base64.b64encode(small.getvalue()).decode()


async def _form(request: Request, body: bytes, most: int) -> Sent:
    if not forms.is_form(request.headers):
        return []
    files, context = await run_in_threadpool(forms.read, request.headers, body, most)
    return [(file, context) for file in files]


def _requests(request: Request, loaded: Loaded, sent: Sent, also: str = "") -> list[Asked[bytes]]:
    """The query has the options, and context for each photo that lacks its own."""
    given: dict[str, Any] = {}
    shared: dict[str, str] = {}
    for name in request.query_params:
        is_context, values = name.startswith(forms.CONTEXT), request.query_params.getlist(name)
        if also and name == also:
            continue
        if name not in OPTIONS and not is_context:
            known = [*OPTIONS, *(forms.CONTEXT + each for each in loaded.model.card.context)]
            [nearest] = difflib.get_close_matches(name[:40], known, 1, 0)
            raise InputError(f"{name[:40]!r} is not an option; the nearest is {nearest}.")
        if len(values) > 1 and (is_context or OPTIONS[name].kind is not str):
            raise InputError(f"{name[:40]} is given more than once.")
        if is_context:
            if "\ufffd" in values[0]:
                raise InputError(f"{name[:40]} is not percent-encoded UTF-8.")
            shared[name.removeprefix(forms.CONTEXT)] = values[0]
            continue
        try:
            given[name] = values if (kind := OPTIONS[name].kind) is str else kind(values[0])
        except ValueError:
            given[name] = values[0][:40]  # for Options to refuse
    options, columns = Options(**given), loaded.model.card.context
    loaded.model.require_support(options)
    return [
        Asked(photo, options, given_context(shared | own, columns, _HOW, f"photo {number}"))
        for number, (photo, own) in enumerate(sent)
    ]


def make_app(
    watcher: Watcher,
    batcher: Batcher,
    memory: Memory,
    monitor: Monitor,
    name: str,
    guard: Middleware | None,
) -> Starlette:
    handlers = _Routes(watcher, batcher, memory, monitor, name, access.needs_token(guard))
    routes = [
        Route("/", handlers.page),
        Route("/caption", handlers.caption, methods=["POST"]),
        Route("/captions", handlers.captions, methods=["POST"]),
        Route("/model", handlers.model),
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
