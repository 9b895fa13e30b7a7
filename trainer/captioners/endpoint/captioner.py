"""This module gets captions from a remote OpenAI-compatible model, and scores them locally."""

import hashlib
import io
import json
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

from PIL import Image

from captions.errors import InputError
from captions.photos import thumbnails
from captions.photos.normalise import picture_digest
from captions.storage.ledger import Ledger
from trainer.captioners import kinds
from trainer.captioners.captioner import Captioner
from trainer.captioners.endpoint.address import URL_VARIABLE, Address
from trainer.captioners.endpoint.checking import Checking
from trainer.captioners.endpoint.client import Client
from trainer.captioners.endpoint.prompt import Example, Prompt
from trainer.confidence import calibration
from trainer.request import Caption, Options, Request, Row
from trainer.settings import ModelSettings, SearchSettings, untuned_search
from trainer.stored.card import Endpoint, ModelCard, read_card

ANSWERS = "answers"  # the folder in a home that caches an endpoint's captions
SIDE, _QUALITY = 1024, 90  # size and quality of the JPEG that is sent


def find(
    name: str,
    model: ModelSettings,
    search: SearchSettings,
    columns: Sequence[str] = (),
    examples: Sequence[Example] = (),
    home: Path | None = None,
    checker: Path | None = None,
) -> kinds.Found:
    """Return the metadata of the remote model `openai:NAME`, and a function that connects to it.

    The prompt includes each photo's values in the table `columns`, and the example captions
    `examples`. `checker` is the folder of a local model that scores the remote model's captions.
    """
    if not name.strip():
        raise InputError("Give the endpoint's model name after the colon: --model openai:NAME.")
    address, prompt = Address(), Prompt(model.prompt, columns, examples)
    asked = json.dumps([name, address.digest, SIDE, prompt.content(b"", {c: c for c in columns})])
    identity = f"{asked} {checker and read_card(checker).uncalibrated_id}"
    endpoint = Endpoint(
        host=address.host,
        address=address.digest,
        prompt=prompt.instruction,
        examples=[(text, prompt.known(row)) for text, row in examples],
        home=str(home) if home else None,
        checker=str(checker) if checker else None,
    )
    changes = {"weights_id": hashlib.sha256(asked.encode()).hexdigest(), "context": list(columns)}
    card = kinds.card_for(f"openai:{name}", identity, untuned_search(search))
    card = card.model_copy(update=changes | {"endpoint": endpoint})
    return card, partial(EndpointCaptioner, card)


class EndpointCaptioner(Captioner):
    def __init__(self, card: ModelCard) -> None:
        assert card.endpoint
        self.card, about, address = card, card.endpoint, Address()
        if address.digest != about.address:
            raise InputError(
                f"This job was started with the endpoint at {about.host}, but {URL_VARIABLE} now "
                "names another URL. Set the variable to the original URL to continue the job."
            )
        self._prompt, grey = Prompt(about.prompt, card.context, about.examples), io.BytesIO()
        Image.new("RGB", (256, 256), "grey").save(grey, "JPEG")
        probe = self._prompt.content(grey.getvalue(), {})
        self._client = Client(address, card.model.partition(":")[2], probe)
        self._answers = Ledger(Path(about.home), ANSWERS) if about.home else None
        self._checking = Checking(Path(about.checker)) if about.checker else None

    def rows(self, requests: Sequence[Request[bytes]]) -> list[Row]:
        self.require_support(requests[0].options)
        return [
            row
            if "error" in row
            else calibration.decided(row, self.card.calibration, request.context).row()
            for request, row in zip(requests, self.with_signals(requests), strict=True)
        ]

    def unanswered(self, requests: Iterable[Request[bytes]]) -> int:
        return sum(not self._recall(key) for key in set(map(self._key, requests)))

    def require_support(self, options: Options) -> None:
        if options.given:
            raise InputError(
                f"An endpoint takes no decoding options, such as {min(options.given)}. "
                "Say what you want with --set model.prompt=TEXT."
            )

    def _options_taken(self, signature: str) -> Collection[str]:
        return ()

    def _find(self, requests: Sequence[Request[bytes]]) -> list[list[Caption]]:
        return [[] if "error" in row else [Caption.from_row(row)] for row in self.rows(requests)]

    def with_signals(self, requests: Sequence[Request[bytes]]) -> list[Row]:
        """Caption each photo remotely, adding raw scores if a local model checks the captions."""
        photos = [thumbnails.jpeg(request.photo, SIDE, _QUALITY) for request in requests]
        rows = self._written(requests, photos)
        written = [
            (photo, request.context, row["caption"])
            for photo, request, row in zip(photos, requests, rows, strict=True)
            if "caption" in row
        ]
        signals = iter(self._checking.signals(written) if written and self._checking else ())
        return [
            row if "error" in row else Caption(row["caption"], None).row() | next(signals, {})
            for row in rows
        ]

    def _written(self, requests: Sequence[Request[bytes]], photos: list[bytes]) -> list[Row]:
        keys = list(map(self._key, requests))
        known = {key: row for key in keys if (row := self._recall(key))}
        waiting = {
            key: self._prompt.content(photo, request.context)
            for key, photo, request in zip(keys, photos, requests, strict=True)
            if key not in known
        }
        known |= self._client.captions(waiting, self._remember)
        return [known[key] for key in keys]

    def _key(self, request: Request[bytes]) -> str:
        """Return the key under which the remote model's caption is cached. EXIF edits keep it."""
        return request.with_photo(f"{self.card.weights_id} {picture_digest(request.photo)}").digest

    def _recall(self, key: str) -> Row | None:
        found = self._answers.find(key) if self._answers else []
        return {"caption": json.loads(found[0].partition(" ")[2])} if found else None

    def _remember(self, key: str, caption: str) -> None:
        if self._answers:
            self._answers.add([f"{key} {json.dumps(caption)}"])
