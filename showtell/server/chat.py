"""Parse and answer requests in the format of OpenAI's chat completions.

A request's instructions and sampling settings are ignored. Chat front ends send them by default,
but the model's precision is certified only for its own prompt and search settings.
"""

import base64
import json
import time
import uuid
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from captions.errors import InputError
from captions.evidence.decisions import explain
from showtell.server import protocol
from trainer.confidence.reasons import CUT_SHORT, REASONS
from trainer.request import Row

HOW_TO_GIVE_CONTEXT = 'a line "{}: VALUE" in the message'
_MOST_VALUES = 200_000  # in a request's JSON, which may hold a long conversation
# Some clients require `usage`. The server does not count tokens.
_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


class _Image(BaseModel):
    url: str


class _Part(BaseModel):
    text: str | None = None
    image_url: _Image | str | None = None


class _Message(BaseModel):
    role: str
    content: list[_Part] | str | None = None


class _Format(BaseModel):
    type: Literal["text"]


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class Chat(BaseModel):
    """The fields that showtell reads in a chat request, including its own field `context`."""

    messages: list[_Message]
    context: dict[str, Any] | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    n: int | None = Field(None, ge=1, le=1)
    response_format: _Format | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None

    def photo(self) -> bytes:
        images = [part.image_url for part in self._last_turn() if part.image_url]
        if len(images) != 1:
            raise InputError(
                "This model writes a caption for one photo, and cannot answer questions. The last "
                f"user message must have one image_url part, and it has {len(images):,}."
            )
        url = images[0] if isinstance(images[0], str) else images[0].url
        start, _, data = url.partition(",")
        if not (start.lower().startswith("data:") and start.lower().endswith(";base64")):
            raise InputError(
                "This server fetches no URLs. Send the photo as a data URL: "
                "data:image/jpeg;base64,..."
            )
        try:
            return base64.b64decode(data.replace("\r", "").replace("\n", ""), validate=True)
        except ValueError:
            raise InputError("The photo's data URL is not in standard base64.") from None

    def context_for(self, columns: Sequence[str]) -> dict[str, Any]:
        """Return the photo's column values, from `context` or message lines like `brand: Puma`."""
        lines = (line for part in self._last_turn() for line in (part.text or "").splitlines())
        cells = (line.split(":", 1) for line in lines if ":" in line)
        typed = {name.strip(): value for name, value in cells if name.strip() in columns}
        return typed | (self.context or {})

    def options(self, max_length: int) -> dict[str, int]:
        """Return decoding options with the request's token limit, if it is below `max_length`."""
        limit = self.max_completion_tokens or self.max_tokens or 0
        return {"max_length": limit} if 0 < limit < max_length else {}

    def _last_turn(self) -> list[_Part]:
        """Return what the user sent after the last answer, since clients resend earlier turns."""
        parts: list[_Part] = []
        for message in self.messages:
            if message.role == "assistant":
                parts = []
            elif message.role == "user" and (content := message.content):
                parts += [_Part(text=content)] if isinstance(content, str) else content
        return parts


def parse(body: bytes) -> Chat:
    try:
        return Chat.model_validate(protocol.decoded(body, _MOST_VALUES, "a chat needs"))
    except ValidationError as error:
        raise InputError(f"The chat request is invalid at {explain(error)}.") from None


def completion(row: Row, name: str) -> dict[str, Any]:
    message = {"role": "assistant", "content": row["caption"]}
    finish = "length" if row.get("reason") == REASONS[CUT_SHORT] else "stop"
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": name,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": _USAGE,
    } | {field: value for field, value in row.items() if field != "caption"}


def events(whole: dict[str, Any], chat: Chat) -> str:
    """Return a completion as server-sent events, all at once since beam search cannot stream."""
    [choice] = whole["choices"]
    chunk = whole | {"object": "chat.completion.chunk", "usage": None}
    chunks: list[dict[str, Any]] = [
        chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
        for delta, finish in ((choice["message"], None), ({}, choice["finish_reason"]))
    ]
    if chat.stream_options and chat.stream_options.include_usage:
        chunks.append(chunk | {"choices": [], "usage": _USAGE})
    return "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]"))


def models(name: str) -> dict[str, Any]:
    model = {"id": name, "object": "model", "created": 0, "owned_by": "showtell"}
    return {"object": "list", "data": [model]}
