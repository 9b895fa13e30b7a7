"""Define the HTTP routes of `showtell serve`."""

import asyncio
import difflib
import io
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from captions.errors import InputError
from captions.limits import MAX_CONTEXT_COLUMNS
from captions.readers.columns import given_context
from showtell.inference.items import Item
from showtell.server import access, chat, protocol, web
from showtell.server.batcher import THUMBNAIL, Batcher, Submission
from showtell.server.memory import Memory
from showtell.server.monitoring import Monitor
from showtell.server.watcher import Watcher
from trainer.captioners.kinds import LazyCaptioner
from trainer.request import OPTIONS, Options, Row

MAX_UPLOAD_BYTES = 50_000_000
_SECONDS_BETWEEN_WAITS = 0.05
_CONTEXT = "context."  # prefix of a form field or query key that gives context
_HOW = "?context.{}=VALUE"

Uploads = list[tuple[bytes, dict[str, Any]]]  # each photo with its own context


@dataclass
class Routes:
    watcher: Watcher
    batcher: Batcher
    memory: Memory
    monitor: Monitor
    name: str  # the model's name in the routes under /v1/
    guard: Middleware | None

    def app(self) -> Starlette:
        routes = [
            Route("/", self.page),
            Route("/caption", self.caption, methods=["POST"]),
            Route("/captions", self.captions, methods=["POST"]),
            Route("/model", self.model),
            Route("/healthz", self.healthz),
            Route("/readyz", self.readyz),
            Route("/metrics", self.metrics),
            Route("/v1/chat/completions", self.chat_completions, methods=["POST"]),
            Route("/v1/models", self.models),
        ]
        for model in ("/v1/models/{name}", "/v1/models/{name}/versions/{version}"):
            routes += [
                Route(f"{model}:predict", self.predict, methods=["POST"]),
                Route(f"{model}/metadata", self.metadata),
                Route(model, self.status),
            ]
        return web.make_app(routes, Middleware(self.monitor.observed), self.guard)

    async def healthz(self, request: Request) -> Response:
        is_alive = self.batcher.is_alive
        return JSONResponse({"alive": is_alive}, 200 if is_alive else 503)

    async def readyz(self, request: Request) -> Response:
        model = self.watcher.current
        if model is None or self.watcher.is_stopped:
            return JSONResponse({"ready": False}, 503)
        return JSONResponse({"ready": True, "version": model.version})

    async def metrics(self, request: Request) -> Response:
        return Response(generate_latest(self.monitor.registry), media_type=CONTENT_TYPE_LATEST)

    async def page(self, request: Request) -> Response:
        return web.page(
            "page.html",
            model=_described(await self._model(request)),
            needs_token=access.needs_token(self.guard),
            max_bytes=MAX_UPLOAD_BYTES,
        )

    async def model(self, request: Request) -> Response:
        return JSONResponse(_described(await self._model(request)))

    async def caption(self, request: Request) -> Response:
        """Caption one photo, sent as the request body or in a multipart form."""
        async with self._admitted(request) as (model, body):
            sent = await _form(request, body, 1) or [(body, {})]
            job = _submission(request, model, sent, also=THUMBNAIL)
            job.wants_thumbnails = THUMBNAIL in request.query_params
            [row] = await self._run(request, job)
        if "error" in row:
            raise InputError(row["error"])
        return JSONResponse(row | {"version": model.version})

    async def captions(self, request: Request) -> Response:
        """Caption many photos, sent as a form or as JSON. A bad photo does not fail the others."""
        async with self._admitted(request) as (model, body):
            columns = model.card.context
            sent = await _form(request, body, protocol.MAX_PHOTOS)
            sent = sent or (await run_in_threadpool(protocol.parse, body, columns, False))[0]
            rows = await self._run(request, _submission(request, model, sent))
        return JSONResponse({"captions": rows, "version": model.version})

    async def predict(self, request: Request) -> Response:
        async with self._admitted(request) as (model, body):
            if request.query_params:
                raise InputError("`predict` takes no query. /caption and /captions take options.")
            columns = model.card.context
            sent, in_rows = await run_in_threadpool(protocol.parse, body, columns, True)
            job = _submission(request, model, sent)
            job.photos, job.stops_at_error = list(map(protocol.checked, job.photos)), True
            rows = await self._run(request, job)
        return JSONResponse(protocol.answer(rows, in_rows, protocol.signature(model.card)))

    async def chat_completions(self, request: Request) -> Response:
        async with self._admitted(request) as (model, body):
            asked, card = await run_in_threadpool(chat.parse, body), model.card
            sent = await run_in_threadpool(lambda: (asked.photo(), asked.context_for(card.context)))
            options = asked.options(int(card.search["max_length"]))
            job = _submission(request, model, [sent], options, how=chat.HOW_TO_GIVE_CONTEXT)
            [row] = await self._run(request, job)
        if "error" in row:
            raise InputError(f"The photo cannot be captioned: {row['error']}.")
        whole = chat.completion(row | {"version": model.version}, self.name)
        if asked.stream:
            return Response(chat.events(whole, asked), media_type="text/event-stream")
        return JSONResponse(whole)

    async def models(self, request: Request) -> Response:
        return JSONResponse(chat.models(self.name))

    async def status(self, request: Request) -> Response:
        return JSONResponse(protocol.status((await self._model(request)).version))

    async def metadata(self, request: Request) -> Response:
        model = await self._model(request)
        return JSONResponse(protocol.metadata(self.name, model.version, model.card))

    async def _model(self, request: Request) -> LazyCaptioner:
        """Return the model that the request names, waiting if the first one is still loading."""
        while (model := self.watcher.current) is None:
            if self.watcher.is_stopped:
                raise HTTPException(503, "The server stopped before it had a model.")
            await asyncio.sleep(_SECONDS_BETWEEN_WAITS)
        name = request.path_params.get("name", self.name)
        # Compare as text, because `int` raises an error for thousands of digits.
        version = request.path_params.get("version")
        if name != self.name or (version and version.lstrip("0") != str(model.version).lstrip("0")):
            wanted = f"Latest({name})" if version is None else f"Specific({name}, {version[:20]})"
            raise HTTPException(404, f"Servable not found for request: {wanted}")
        return model

    @asynccontextmanager
    async def _admitted(self, request: Request) -> AsyncIterator[tuple[LazyCaptioner, bytes]]:
        self.batcher.require_short_wait()  # refuse before the client uploads
        with self.memory.claim() as claim:
            model, grow = await self._model(request), partial(self.memory.grow, claim)
            claim.uploading_since = time.monotonic()
            body = await web.body(request, MAX_UPLOAD_BYTES // 10**6, grow)
            claim.uploading_since = None
            yield model, body
            request.scope["logged"]["version"] = model.version

    async def _run(self, request: Request, job: Submission) -> list[Row]:
        request.scope["logged"] = {"photos": len(job.photos)}
        return await asyncio.wrap_future(self.batcher.submit(job))


def _described(model: LazyCaptioner) -> dict[str, Any]:
    return {"version": model.version, "context": model.card.context}


async def _form(request: Request, body: bytes, most: int) -> Uploads:
    kind = request.headers.get("content-type", "")
    if not kind.lower().startswith("multipart/form-data"):
        return []
    # Latin-1 preserves the bytes, so text that is not UTF-8 can be refused instead of guessed at.
    headers = Headers({"content-type": f"{kind}; charset=latin-1"})
    # It is parsed a piece at a time, so that other requests are answered in between.
    pieces: Any = iterate_in_threadpool(iter(partial(io.BytesIO(body).read, 2**18), b""))
    parser = MultiPartParser(headers, pieces, max_files=most, max_fields=MAX_CONTEXT_COLUMNS)
    parser.spool_max_size = len(body)  # the server writes no photo to disk
    photos, context = [], dict[str, str]()
    try:
        for name, value in (await parser.parse()).multi_items():
            column = name.encode("latin-1").decode(errors="replace").removeprefix(_CONTEXT)
            if not isinstance(value, str):
                photos.append(await value.read())
            elif not name.startswith(_CONTEXT):
                raise InputError(
                    f"The form field {column[:40]!r} is not a file. Send a photo as -F "
                    "image=@FILE, context as -F context.COLUMN=VALUE, and options in the query."
                )
            elif column in context:
                raise InputError(f"The form gives {_CONTEXT}{column[:40]} more than once.")
            else:
                context[column] = value.encode("latin-1").decode()
    except (MultiPartException, ValueError) as error:
        raise InputError(f"The request's multipart form cannot be read: {error}") from None
    if not photos:
        raise InputError("The form holds no file. Send a photo as -F image=@FILE.")
    return [(photo, context) for photo in photos]


def _submission(
    request: Request,
    model: LazyCaptioner,
    sent: Uploads,
    in_body: dict[str, int] | None = None,
    also: str = "",
    how: str = _HOW,
) -> Submission:
    """Build a captioning job for the photos `sent`, with the URL's options and column values.

    `in_body` has options from the request's body, `also` is a query parameter to skip, and `how` is
    the advice to give if a column that the model reads has no value.
    """
    given: dict[str, Any] = dict(in_body or {})
    shared: dict[str, str] = {}
    for name in request.query_params:
        is_context, values = name.startswith(_CONTEXT), request.query_params.getlist(name)
        if also and name == also:
            continue
        if name not in OPTIONS and not is_context:
            known = [*OPTIONS, *(_CONTEXT + each for each in model.card.context)]
            [nearest] = difflib.get_close_matches(name[:40], known, 1, 0)
            raise InputError(f"{name[:40]!r} is not an option. Did you mean {nearest}?")
        if len(values) > 1 and (is_context or OPTIONS[name].kind is not str):
            raise InputError(f"{name[:40]} is given more than once.")
        if is_context:
            if "\ufffd" in values[0]:
                raise InputError(f"{name[:40]} is not percent-encoded UTF-8.")
            shared[name.removeprefix(_CONTEXT)] = values[0]
            continue
        try:
            given[name] = values if (kind := OPTIONS[name].kind) is str else kind(values[0])
        except ValueError:
            given[name] = values[0][:40]  # for Options to refuse
    options, columns = Options(**given), model.card.context
    model.loaded().require_support(options)
    photos = [
        Item.of("", given_context(shared | own, columns, how, f"photo {number}"), held=photo)
        for number, (photo, own) in enumerate(sent)
    ]
    return Submission(model, options, photos)
