"""The photos under review, which are captioned in the background while people judge them."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from captions import progress
from captions.errors import InputError, ShowtellError
from captions.evidence.verdicts import Line, Verdicts
from captions.limits import MAX_CONTEXT_BYTES
from captions.photos import embedded
from captions.photos.identity import content_hash
from captions.photos.normalise import PhotoError, normalise, read_file
from captions.photos.pictures import Pictures
from captions.storage.files import LocalFiles
from captions.text.tokenizer import clean
from showtell.inference import captioning
from showtell.inference.items import Item
from showtell.inference.people import Subject
from trainer.captioners.captioner import Captioner as Model
from trainer.captioners.store import SUFFIX, Store, is_store
from trainer.encoders.settings import EncoderSettings
from trainer.model.family import family
from trainer.request import AS_EXPORTED, Options, Request, Row
from trainer.settings import ModelSettings, SearchSettings
from trainer.stored.card import ModelCard, read_card

ALTERNATIVES = 3
_WIDER = Options(n_best=ALTERNATIVES + 1)
MODELS_KEPT = 3
SECONDS_PER_BATCH = 2  # so that a slow model shows its first photo soon, and stops soon
NO_DRAFT: Row = {"caption": "", "confidence": None, "decision": "review", "reason": "held out"}


class Drafter(NamedTuple):
    """A model, before it is loaded."""

    model_id: str
    card: ModelCard | None  # the untuned model has none
    load: Callable[[], Model]

    @classmethod
    def exported(cls, folder: Path) -> "Drafter":
        card = read_card(folder)
        return cls(card.model_id, card, partial(captioning.load, folder))

    @classmethod
    def untuned(cls, model: ModelSettings, search: SearchSettings) -> "Drafter":
        weights = family(model.name).locate(model, EncoderSettings(), grid=True).weights
        name = f"{weights.digest} {model.model_dump_json()} {search.model_dump_json()}"
        load = partial(captioning.load_pretrained, model, search)
        return cls(content_hash(name.encode()), None, load)


@dataclass(eq=False, slots=True)
class Photo:
    """One file or row. Several may have the same `file_hash`."""

    key: str
    item: Item
    name: str  # below the folder that all share
    file_hash: str
    row: Row  # what `showtell caption` gives, or NO_DRAFT
    alternatives: list[Row] | None = None  # None until they are asked for
    text: str = field(init=False)  # for searching
    judged_text: str = ""  # the same, of its verdict
    view: Literal["skipped", "reviewed", "wrong"] | None = None  # None while it waits
    last: Line | None = None  # the line that gives its caption, or else its last
    subject: Subject = field(init=False)
    # The rows that it is listed for, itself first. Empty if it is listed under another.
    stands_for: list["Photo"] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        self.subject = Subject.of(
            self.file_hash, {**self.item.labels, **self.item.context}, self.item.context
        )
        parts = self.name, self.item.id, self.row["caption"], *self.item.labels.values()
        self.text = "\n".join(parts).casefold()

    def applies(self, line: Line) -> bool:
        return applies(self.subject, line)

    @property
    def is_held_out(self) -> bool:
        return self.row is NO_DRAFT

    @property
    def certainty(self) -> float:
        """Without a confidence, the mean probability of the words still gives a useful order."""
        if (sure := self.row["confidence"]) is not None:
            return sure
        return math.exp(self.row["log_prob"] / (len(self.row["caption"].split()) + 1))

    @property
    def context(self) -> dict[str, str]:
        """Each column that a model could be given, since a later one may be."""
        values = {name: " ".join(clean(text).split()) for name, text in self.item.labels.items()}
        short = {n: text for n, text in values.items() if len(text.encode()) <= MAX_CONTEXT_BYTES}
        return short | dict(self.item.context)  # which has the empty cells too


def applies(subject: Subject, line: Line) -> bool:
    """Whether a line about a photo is about this row."""
    return subject.fits(line) if line.gives_caption else line.fits(subject.context)


def read(path: str, file_hash: str, pictures: Pictures) -> bytes:
    try:
        data = read_file(path, LocalFiles())
    except PhotoError as error:
        raise InputError(f"{printable(path)}: {error}.") from None
    if pictures.identify(data, known=[file_hash]) != file_hash:
        raise InputError(f"{printable(path)} has changed since it was captioned.")
    return data


def open_store(reviews: Path, model_id: str) -> Store:
    """So that a restart need not caption again."""
    store = Store(file := reviews / "captions" / f"{model_id}{SUFFIX}", model_id)
    file.touch()
    ours = filter(is_store, file.parent.glob(f"{'?' * len(model_id)}{SUFFIX}"))
    for path in sorted(ours, key=lambda path: -path.stat().st_mtime)[MODELS_KEPT:]:
        path.unlink(missing_ok=True)
    return store


class Captioner:
    """Other threads may read `photos` and `results`, from a copy."""

    def __init__(
        self,
        items: Sequence[Item],
        drafter: Drafter,
        store: Store,
        is_held_out: Callable[[str], bool],
        verdicts: Verdicts,
    ) -> None:
        self.pictures, self._judged = Pictures(verdicts.folder.parent), set(verdicts.latest())
        self.items, self.model_id = items, drafter.model_id
        self._load, self._store, self._is_held_out = drafter.load, store, is_held_out
        self._model: Model | None = None
        self._loading, self._stopping = threading.Lock(), threading.Event()
        self.photos: dict[str, Photo] = {}  # by key, in the order of captioning
        self._first_rows: dict[str, Photo] = {}  # by hash
        self.results: dict[int, tuple[str, Row]] = {}  # by item: its hash, and its row
        self.unreadable: list[str] = []  # a sentence each
        folders = {
            os.path.dirname(os.path.abspath(item.photo)) for item in items if not item.problem
        }
        self._folder = os.path.join(os.path.commonpath(folders or ["/"]), "")
        # The store has each file's hash too, or a restart would have to read every photo.
        self._waiting = [
            number
            for number, item in enumerate(items)
            if not self._recall(
                number, store[_stamp(item)]["hash"] if _stamp(item) in store else None
            )
        ]

    def find(self, key: str) -> Photo | None:
        """By a row's key, or a file's hash."""
        return self.photos.get(key) or self._first_rows.get(key)

    def run(self) -> None:
        """Caption what the store lacks."""
        size, start = 1, 0
        while start < len(self._waiting) and not self._stopping.is_set():
            began, batch = time.monotonic(), self._waiting[start : start + size]
            self._caption(batch)
            start += len(batch)
            progress.advance("Captioning", start, len(self._waiting))
            is_quick = time.monotonic() - began < SECONDS_PER_BATCH
            size = min(2 * size, captioning.BATCH_PHOTOS) if is_quick else max(size // 2, 1)
        if self.unreadable:
            count = f"{len(self.unreadable):,} of the photos"
            progress.warn(f"{count} cannot be read, such as {self.unreadable[0]}")

    @contextmanager
    def running(self, on_failure: Callable[[], None]) -> Iterator[None]:
        """In the background. A failure is raised at the end."""
        failures: list[str] = []

        def run() -> None:
            try:
                self.run()
            except Exception as error:
                failures.append(str(error) if isinstance(error, ShowtellError) else repr(error))
                on_failure()

        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join()
        if failures:
            raise ShowtellError(f"Captioning stopped. {failures[0]}")

    def alternatives(self, photo: Photo) -> list[Row]:
        """Made only for the photos that someone looks at, since they need a wider search."""
        if photo.alternatives is None:
            request = Request(photo.file_hash, _WIDER, photo.item.context)
            if request.digest not in self._store:
                model, data = self._loaded(), read(photo.item.photo, photo.file_hash, self.pictures)
                [row] = captioning.answer(model, [request.with_photo(captioning.read(model, data))])
                self._keep(request.digest, row)
            found = self._store[request.digest].get("captions", [])
            others = [each for each in found if each["caption"] != photo.row["caption"]]
            photo.alternatives = others[:ALTERNATIVES]
        return photo.alternatives

    def _key(self, number: int, file_hash: str) -> str:
        return Request(file_hash, AS_EXPORTED, self.items[number].context).digest

    def _recall(self, number: int, file_hash: str | None) -> bool:
        """Offer the photo for review, if it needs no draft or the store has one."""
        if not file_hash:
            return False
        is_blank, item = self._is_held_out(file_hash), self.items[number]
        digest = self._key(number, file_hash)
        if row := NO_DRAFT if is_blank else self._store.get(digest):
            name = printable(os.path.abspath(item.photo).removeprefix(self._folder))
            # The key outlasts a restart, so that an open page cannot judge another row.
            key = f"{file_hash}-{content_hash(ascii((name, item.id, item.labels)).encode())[:12]}"
            photo = Photo(key, item, name, file_hash, row, [] if is_blank else None)
            self._first_rows.setdefault(file_hash, self.photos.setdefault(key, photo))
            self.results[number] = file_hash, row
        return bool(row)

    def _caption(self, numbers: list[int]) -> None:
        new: list[tuple[int, str, str]] = []  # with its stamp and hash
        requests = []
        for number in numbers:
            item = self.items[number]
            try:
                if item.problem:
                    raise PhotoError(item.problem)
                stamp, data = _stamp(item), read_file(item.photo, LocalFiles())
                if self._is_held_out(file_hash := self.pictures.identify(data, self._judged)):
                    normalise(data)  # no model will say that it is damaged
            except PhotoError as error:
                self._refuse(number, str(error))
                continue
            if self._recall(number, file_hash):  # as one that was moved, or a copy
                self._keep(stamp, {"hash": file_hash})
            else:
                new.append((number, stamp, file_hash))
                photo = captioning.read(self._loaded(), data)
                requests.append(Request(photo, AS_EXPORTED, item.context))
        rows = captioning.answer(self._loaded(), requests) if new else ()
        for (number, stamp, file_hash), row in zip(new, rows, strict=True):
            if "error" in row:
                self._refuse(number, row["error"])
            else:
                self._keep(stamp, {"hash": file_hash})
                self._keep(self._key(number, file_hash), row)
                self._recall(number, file_hash)

    def _refuse(self, number: int, why: str) -> None:
        item = self.items[number]
        if item.photo:  # a row that names no photo, such as a size, has nothing to review
            self.unreadable.append(printable(f"{item.photo}: {why}"))
        self.results[number] = "", {"error": why}

    def _keep(self, key: str, row: Row) -> None:
        with suppress(OSError):  # on a full disk it is still kept in memory
            self._store.add({key: row})

    def _loaded(self) -> Model:
        with self._loading:
            self._model = self._model or self._load()
            return self._model


def _stamp(item: Item) -> str:
    if item.problem:
        return ""
    container = embedded.order(item.photo)[0]
    return Request(f"{captioning.stamp(container or item.photo)} {item.photo}").digest


def printable(path: str) -> str:
    """A file's name need not be valid UTF-8, and JSON must."""
    return os.fsencode(path).decode(errors="replace")
