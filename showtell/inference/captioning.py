"""Turn photos into captions for `caption`, `review`, `evaluate`, `backfill` and `serve`.

Each photo is read and hashed, and is captioned in a batch unless its caption is cached. Then the
home's verdicts apply: a reviewer's caption wins, and a withdrawn promise sends all to review.
"""

import io
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

from captions import progress
from captions.errors import InputError
from captions.photos import embedded
from captions.photos.identity import content_hash
from captions.photos.normalise import PhotoError, from_image, normalise, read_file
from captions.storage.files import Files
from captions.text.context import Context
from components.artifacts.serving import Serving
from components.beam.storage import files_for
from pipeline.home.folder import Home
from showtell.inference.items import Item
from showtell.inference.people import NOBODY, Subject, VerdictApplier
from trainer.captioners.kinds import LazyCaptioner, is_endpoint, is_named, open_captioner
from trainer.captioners.store import Store
from trainer.hardware import machine
from trainer.request import AS_EXPORTED, Options, Request, Row

if TYPE_CHECKING:
    from pipeline.config.settings import Config

# A batch is closed by whichever of these it reaches first.
BATCH_PHOTOS = 16
BATCH_PIXELS = 32_000_000
BATCH_BYTES = 64_000_000

Substitute = Callable[[Subject], Row | None]  # returns a row to use instead of calling the model


def find_model(
    model: str | Path | None,
    home: str | Path,
    config: "Config | None" = None,
    given: Iterable[str] = (),
) -> LazyCaptioner:
    """Open the model that `--model` names, or else the one that the home serves.

    In a folder of versions, the newest is used. For a remote model (`openai:NAME`), `config` may
    set the prompt, and `given` names more table columns to send with each photo.
    """
    if is_endpoint(model):
        from showtell.inference import endpoints

        return endpoints.in_home(str(model), Home(home), config, given)
    if model is None:
        return open_captioner(Home(home).served_model())
    newest = None if is_named(model) else Serving(Path(model)).current()
    return open_captioner(newest.path if newest else model)


class Draft(NamedTuple):
    """A photo with the model's own result, before reviewers' verdicts are applied."""

    item: Item
    subject: Subject
    row: Row  # the caption's fields, or `error`. It is empty while the photo waits for its batch.
    sha256: str = ""  # the hash of the file as it is now, if it could be read
    photo: bytes = b""  # normalised for the model; empty if the caption was cached


class Loop:
    """Captions photos in batches, reusing any model output that is cached in `store`."""

    def __init__(
        self, model: LazyCaptioner, people: VerdictApplier = NOBODY, store: Store | None = None
    ) -> None:
        self.model, self._people, self._store = model, people, store

    def share_cores(self) -> "Loop":
        """If the model runs two batches at once, give each half the cores. Call before loading."""
        if self.model.card.cpu_precision:
            os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(max(1, machine.cores() // 2)))
        return self

    def caption(self, items: Sequence[Item], options: Options = AS_EXPORTED) -> Iterator[Row]:
        """Caption the photos, and yield each result as `showtell caption --json` prints it."""
        instead = None if options.n_best else self._people.approved_caption
        if self.model.card.endpoint:
            self.model.announce(self._requests_needed(items, options, instead), is_exact=True)
        progress.advance("Captioning", 0, len(items))
        for done, draft in enumerate(self.drafts(items, options, instead), 1):
            file = draft.item.photo if draft.item.held is None else None
            yield {"image_id": draft.item.id, "file": file} | self.final(draft)
            progress.advance("Captioning", done, len(items))

    def final(self, draft: Draft) -> Row:
        """Record that a model wrote this caption, and return it with any verdicts applied."""
        if draft.row.get("source") == "person":
            return draft.row
        self._people.record(draft.subject.file_hash, draft.row, draft.item.labels)
        return self._people.answer(draft.row, draft.subject, self.model.card)

    def drafts(
        self,
        items: Iterable[Item],
        options: Options = AS_EXPORTED,
        instead: Substitute | None = None,
    ) -> Iterator[Draft]:
        """Yield the model's result for each photo, unless `instead` returns one to use for it."""
        reader, card = Reader(), self.model.card
        prepared = (self._prepared(item, options, instead, reader) for item in items)
        # An endpoint's photos are shrunk one at a time, and small batches would leave it idle.
        batches = _batches(prepared, math.inf if card.endpoint else BATCH_PIXELS)
        # Overlap a large model's batches, so that one encodes while the other decodes.
        each = _two_at_a_time if card.cpu_precision else map
        for batch in each(partial(self._answered, options), batches):
            yield from batch

    def _answered(self, options: Options, batch: list[Draft]) -> list[Draft]:
        # With a store, rows that share a photo and a context share a key, and so one caption.
        keys = [
            self._key(draft.subject.file_hash, options, draft.item.context) or number
            for number, draft in enumerate(batch)
        ]
        asked = {
            key: Request(draft.photo, options, draft.item.context)
            for key, draft in zip(keys, batch, strict=True)
            if not draft.row
        }
        found = dict(zip(asked, self._ask([*asked.values()]), strict=True))
        if self._store:
            self._store.add(
                {
                    key: row
                    for key, row in found.items()
                    if isinstance(key, str) and "caption" in row
                }
            )
        pairs = zip(keys, batch, strict=True)
        return [draft if draft.row else draft._replace(row=found[key]) for key, draft in pairs]

    def remembered(self, file_hash: str, options: Options, context: Context) -> Row | None:
        return self._store.get(self._key(file_hash, options, context)) if self._store else None

    def _key(self, file_hash: str, options: Options, context: Context) -> str:
        return Request(file_hash, options, context).digest if self._store and file_hash else ""

    def _prepared(
        self, item: Item, options: Options, instead: Substitute | None, reader: "Reader"
    ) -> Draft:
        """Read a photo and prepare it for the model, or look up its caption if one is known."""
        draft = Draft(item, Subject.of("", item.labels, item.context), {})
        try:
            if item.problem:
                raise PhotoError(item.problem)
            if isinstance(item.held, Image.Image):  # it has no file, and so no verdicts
                return draft._replace(photo=from_image(item.held))
            data = reader.read(item.photo) if item.held is None else item.held
            subject = draft.subject._replace(file_hash=self._people.identify(data))
            draft = draft._replace(subject=subject, sha256=content_hash(data))
            known = self.remembered(subject.file_hash, options, item.context)
            photo = b"" if known else normalise(data, self.model.card.keeps_lossless)
        except PhotoError as error:
            return draft._replace(row={"error": str(error)})
        return draft._replace(row=(instead and instead(subject)) or known or {}, photo=photo)

    def _ask(self, requests: Sequence[Request[bytes]]) -> list[Row]:
        return self.model.loaded().rows(requests) if requests else []

    def _requests_needed(
        self, items: Sequence[Item], options: Options, instead: Substitute | None
    ) -> int:
        model, reader = self.model.loaded(), Reader()
        model.require_support(options)
        drafts = (self._prepared(item, options, instead, reader) for item in items)
        with progress.working("Counting the requests"):
            return model.unanswered(
                Request(draft.photo, options, draft.item.context)
                for draft in drafts
                if not draft.row
            )


class Reader:
    def __init__(self) -> None:
        self._opened: dict[type, Files] = {}

    def read(self, path: str) -> bytes:
        try:
            files = files_for(embedded.order(path)[0] or path)
        except InputError:
            raise PhotoError("it is not a local path, s3:// or gs://") from None
        return read_file(path, self._opened.setdefault(type(files), files))


def file_hash(path: str, people: VerdictApplier = NOBODY) -> str:
    """Return the hash that identifies a photo in verdicts, or "" if it cannot be read."""
    try:
        return people.identify(Reader().read(path))
    except PhotoError:
        return ""


def _two_at_a_time(
    answer: Callable[[list[Draft]], list[Draft]], batches: Iterable[list[Draft]]
) -> Iterator[list[Draft]]:
    """Like `map`, but the next batch starts before the current batch has finished."""
    with ThreadPoolExecutor(2) as pool:
        started = (pool.submit(answer, batch) for batch in batches)
        for running, _ in pairwise(chain(started, [None])):
            yield running.result()  # type: ignore[union-attr]


def _batches(drafts: Iterable[Draft], most_pixels: float) -> Iterator[list[Draft]]:
    batch: list[Draft] = []
    waiting = pixels = size = 0
    for draft in drafts:
        batch.append(draft)
        size += len(draft.photo)
        if not draft.row:
            with Image.open(io.BytesIO(draft.photo)) as header:
                waiting, pixels = waiting + 1, pixels + header.width * header.height
        if waiting in (0, BATCH_PHOTOS) or pixels >= most_pixels or size >= BATCH_BYTES:
            yield batch
            batch, waiting, pixels, size = [], 0, 0, 0
    if batch:
        yield batch
