"""The review page's routes. They are the page's own, and may change."""

import io

from PIL import Image
from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from captions import verdicts
from captions.errors import InputError
from captions.limits import MAX_CAPTION_CHARACTERS
from captions.photos.normalise import normalise
from showtell.review.captioner import Captioner
from showtell.review.worklist import View, Worklist
from showtell.server import web

SIDE = 1280  # of a photo on the page, at most


class _Wanted(BaseModel):
    view: View = "waiting"
    start: int = 0
    first: str | None = None


class _Choice(verdicts.Line, frozen=True):
    seen: str | None = None  # the id of the verdict that the page showed


class _Routes:
    """Starlette runs those that are not `async` in threads."""

    def __init__(self, worklist: Worklist, captioner: Captioner) -> None:
        self._worklist, self._captioner = worklist, captioner

    def page(self, request: Request) -> Response:
        return web.page("review.html", max_characters=MAX_CAPTION_CHARACTERS)

    def state(self, request: Request) -> Response:
        try:
            wanted = _Wanted.model_validate(dict(request.query_params))
        except ValidationError as error:
            raise InputError(verdicts.explain(error)) from None
        state = self._worklist.state(wanted.view, wanted.start, wanted.first)
        return JSONResponse(state, headers={"Cache-Control": "no-store"})

    def photo(self, request: Request) -> Response:
        photo = self._worklist.find(request.path_params["file_hash"])
        image, jpeg = Image.open(io.BytesIO(normalise(photo.read()))), io.BytesIO()
        image.thumbnail((SIDE, SIDE))
        image.save(jpeg, "JPEG", quality=88)
        headers = {
            "Cache-Control": "private, max-age=86400, immutable",
            "Cross-Origin-Resource-Policy": "same-origin",
        }
        return Response(jpeg.getvalue(), media_type="image/jpeg", headers=headers)

    def alternatives(self, request: Request) -> Response:
        photo = self._worklist.find(request.path_params["file_hash"])
        return JSONResponse({"alternatives": self._captioner.alternatives(photo)})

    async def verdict(self, request: Request) -> Response:
        # A browser names the site that posts, and asks first before it posts JSON to another.
        ours = f"http://{request.url.netloc}"
        is_json = request.headers.get("content-type", "").partition(";")[0] == "application/json"
        if request.headers.get("origin", ours) != ours or not is_json:
            raise HTTPException(403, "Only the review page may post a verdict.")
        try:
            choice = _Choice.model_validate_json(await web.body(request, megabytes=1))
            line = verdicts.Line(**choice.model_dump(exclude={"seen"}))
            await run_in_threadpool(self._worklist.record, line, choice.seen)
        except ValidationError as error:
            raise InputError(f"It was refused: {verdicts.explain(error)}.") from None
        except verdicts.Conflict as error:
            raise HTTPException(409, str(error)) from None
        except OSError as error:
            raise HTTPException(507, f"It cannot be written: {error.strerror}.") from None
        return JSONResponse({"id": line.id})


def make_app(worklist: Worklist, captioner: Captioner) -> Starlette:
    handlers = _Routes(worklist, captioner)
    return web.make_app(
        [
            Route("/", handlers.page),
            Route("/state", handlers.state),
            Route("/photos/{file_hash}", handlers.photo),
            Route("/photos/{file_hash}/alternatives", handlers.alternatives),
            Route("/verdicts", handlers.verdict, methods=["POST"]),
        ],
        [web.own_names_only()],
    )
