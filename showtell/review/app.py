"""Define the HTTP routes of the review and audit pages. They are internal, and may change."""

from pydantic import TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from captions.errors import InputError
from captions.evidence import verdicts
from captions.limits import MAX_CAPTION_CHARACTERS
from captions.photos import thumbnails
from captions.photos.normalise import normalise
from showtell.inference import tables
from showtell.review.judging import Judging, PageQuery, PostedVerdict
from showtell.review.worklist import Worklist
from showtell.server import web

SIDE, THUMBNAIL_SIDE = 1280, 480  # longest side of a photo on the page, in pixels
_FRESH = {"Cache-Control": "no-store", "Cross-Origin-Resource-Policy": "same-origin"}


def app_for(work: Judging) -> Starlette:
    several = TypeAdapter(list[PostedVerdict])

    def page(request: Request) -> Response:
        return web.page(work.template, max_characters=MAX_CAPTION_CHARACTERS)

    def state(request: Request) -> Response:
        return JSONResponse(work.state(_page_query(request)), headers=_FRESH)

    def photo(request: Request) -> Response:
        side = THUMBNAIL_SIDE if "small" in request.query_params else SIDE
        jpeg = thumbnails.jpeg(normalise(work.read(request.path_params["file_hash"])), side, 88)
        headers = _FRESH | {"Cache-Control": "private, max-age=86400, immutable"}
        return Response(jpeg, media_type="image/jpeg", headers=headers)

    async def verdict(request: Request) -> Response:
        # Block other sites: browsers send Origin, and need permission to post JSON across sites.
        ours = f"http://{request.url.netloc}"
        is_json = request.headers.get("content-type", "").partition(";")[0] == "application/json"
        if request.headers.get("origin", ours) != ours or not is_json:
            raise HTTPException(403, "Only the review page may post a verdict.")
        body = await web.body(request, megabytes=16)
        try:
            is_list = body.lstrip().startswith(b"[")
            posted = (
                several.validate_json(body)
                if is_list
                else [PostedVerdict.model_validate_json(body)]
            )
            saved = await run_in_threadpool(work.record, posted)
        except ValidationError as error:
            why = verdicts.explain(error).lstrip("0123456789: ")
            raise InputError(f"The verdict was refused: {why}.") from None
        except verdicts.Conflict as error:
            raise HTTPException(409, str(error)) from None
        except OSError as error:
            raise HTTPException(
                507, f"The verdict cannot be written to {work.verdicts.file}: {error.strerror}."
            ) from None
        return JSONResponse(saved)

    routes = [
        Route("/", page),
        Route("/state", state),
        Route("/photos/{file_hash}", photo),
        Route("/verdicts", verdict, methods=["POST"]),
    ]
    more = _queue_routes(work) if isinstance(work, Worklist) else []
    return web.make_app(routes + more, web.own_names_only())


def _queue_routes(worklist: Worklist) -> list[Route]:
    def alternatives(request: Request) -> Response:
        return JSONResponse({"alternatives": worklist.alternatives(request.path_params["key"])})

    def replacements(request: Request) -> Response:
        phrase, by = (request.query_params.get(name, "") for name in ("phrase", "by"))
        return JSONResponse(worklist.replacements(_page_query(request), phrase, by), headers=_FRESH)

    def table(request: Request) -> Response:
        if (ending := f".{request.path_params['ending']}") not in tables.MEDIA_TYPES:
            raise HTTPException(
                404, f"The table's extension must be one of {', '.join(tables.MEDIA_TYPES)}."
            )
        headers = _FRESH | {"Content-Disposition": f'attachment; filename="finished{ending}"'}
        return Response(worklist.finished(ending), 200, headers, tables.MEDIA_TYPES[ending])

    return [
        Route("/photos/{key}/alternatives", alternatives),
        Route("/replacements", replacements),
        Route("/table.{ending}", table),
    ]


def _page_query(request: Request) -> PageQuery:
    try:
        return PageQuery.model_validate(dict(request.query_params))
    except ValidationError as error:
        raise InputError(verdicts.explain(error)) from None
