"""Caption the photos under review in the background, while people judge the finished ones."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from captions import progress
from captions.errors import InputError
from captions.evidence.verdicts import Line
from captions.limits import MAX_CONTEXT_BYTES
from captions.photos import embedded
from captions.photos.identity import content_hash
from captions.photos.normalise import PhotoError, read_file
from captions.photos.pictures import Pictures
from captions.storage.files import LocalFiles
from captions.text.tokenizer import clean
from showtell.inference.captioning import BATCH_PHOTOS, Loop
from showtell.inference.items import Item
from showtell.inference.people import Subject, VerdictApplier
from trainer.captioners import store
from trainer.captioners.kinds import LazyCaptioner
from trainer.request import AS_EXPORTED, Options, Row

ALTERNATIVES = 3
_WIDER = Options(n_best=ALTERNATIVES + 1)
SECONDS_PER_BATCH = 2  # so that a slow model shows its first photo soon, and stops soon
NO_DRAFT: Row = {"caption": "", "confidence": None, "decision": "review", "reason": "held out"}


@dataclass(eq=False, slots=True)
class ListedPhoto:
    """One photo in the review queue. A photo that is in several table rows has one for each."""

    key: str
    item: Item
    name: str  # the path, relative to the folder that holds all the photos
    file_hash: str
    row: Row  # what `showtell caption` gives, or NO_DRAFT
    alternatives: list[Row] | None = None  # None until they are asked for
    text: str = field(init=False)  # lower-case text that searches look in
    judged_text: str = ""  # the same for the caption in its verdict
    view: Literal["skipped", "reviewed", "wrong"] | None = None  # None until it has a verdict
    last: Line | None = None  # the log line that gave its caption, or else its latest line
    subject: Subject = field(init=False)
    # The rows that this entry represents, itself first. Empty if another entry represents it.
    represents: list["ListedPhoto"] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        self.subject = Subject.of(self.file_hash, self.item.labels, self.item.context)
        parts = self.name, self.item.id, self.row["caption"], *self.item.labels.values()
        self.text = "\n".join(parts).casefold()

    def applies(self, line: Line) -> bool:
        return line.fits(self.subject.context, self.subject.row)

    @property
    def is_held_out(self) -> bool:
        return self.row is NO_DRAFT

    @property
    def certainty(self) -> float:
        """Return the confidence to sort by, or the mean word probability if there is none."""
        if (sure := self.row["confidence"]) is not None:
            return sure
        if self.row["log_prob"] is None:  # an endpoint's draft, which may have the Checker's doubt
            return float("doubt" not in self.row)
        return math.exp(self.row["log_prob"] / (len(self.row["caption"].split()) + 1))

    @property
    def context(self) -> dict[str, str]:
        """Return the photo's table values that are short enough to be a model's input."""
        values = {name: " ".join(clean(text).split()) for name, text in self.item.labels.items()}
        short = {n: text for n, text in values.items() if len(text.encode()) <= MAX_CONTEXT_BYTES}
        return short | dict(self.item.context)  # which has the empty cells too


def read(path: str, file_hash: str, pictures: Pictures) -> bytes:
    try:
        data = read_file(path, LocalFiles())
    except PhotoError as error:
        raise InputError(f"{printable(path)}: {error}.") from None
    if pictures.identify(data, known=[file_hash]) != file_hash:
        raise InputError(
            f"{printable(path)} has changed since it was captioned. Restart the review."
        )
    return data


class Drafter:
    """Captions the photos for review. Other threads must copy `photos` before iterating over it."""

    def __init__(
        self,
        items: Sequence[Item],
        model: LazyCaptioner,
        people: VerdictApplier,
        is_held_out: Callable[[str], bool],
    ) -> None:
        self.items, self.model_id, self._is_held_out = items, model.card.model_id, is_held_out
        self._store = store.of_model(model, people.store_folder)
        self._loop, self.pictures = Loop(model, people, self._store), people.pictures
        self.photos: dict[str, ListedPhoto] = {}  # by key, in the order of captioning
        self._first_rows: dict[str, ListedPhoto] = {}  # by hash
        self.results: dict[int, tuple[str, Row]] = {}  # the file hash and result, by item number
        self.unreadable: list[str] = []  # an error message for each photo
        folders = {
            os.path.dirname(os.path.abspath(item.photo)) for item in items if not item.problem
        }
        self._folder = os.path.join(os.path.commonpath(folders or ["/"]), "")
        self._waiting = [
            number for number in range(len(items)) if not self._list_from_cache(number)
        ]

    def find(self, key: str) -> ListedPhoto | None:
        return self.photos.get(key) or self._first_rows.get(key)

    def run(self) -> None:
        model = self._loop.model
        model.announce(len(self._waiting))
        size = least = BATCH_PHOTOS if model.card.endpoint else 1  # endpoints work concurrently
        start = 0
        while start < len(self._waiting):
            began, batch = time.monotonic(), self._waiting[start : start + size]
            self._caption(batch)
            start += len(batch)
            progress.advance("Captioning", start, len(self._waiting))
            is_quick = time.monotonic() - began < SECONDS_PER_BATCH
            size = min(2 * size, BATCH_PHOTOS) if is_quick else max(size // 2, least)
        if self.unreadable:
            count = f"{len(self.unreadable):,} of the photos"
            progress.warn(f"{count} cannot be read, such as {self.unreadable[0]}")

    def alternatives(self, photo: ListedPhoto) -> list[Row]:
        """Return the model's next-best captions. They need a wider beam, so are made on demand."""
        if photo.alternatives is None:
            data = read(photo.item.photo, photo.file_hash, self.pictures)
            [draft] = self._loop.drafts([replace(photo.item, held=data)], _WIDER)
            found = draft.row.get("captions", [])
            others = [each for each in found if each["caption"] != photo.row["caption"]]
            photo.alternatives = others[:ALTERNATIVES]
        return photo.alternatives

    def _list_from_cache(self, number: int) -> bool:
        item = self.items[number]
        if item.problem or not (key := stamp(item)) or not (seen := self._store.get(key)):
            return False
        file_hash = seen["hash"]
        row = self._no_draft(file_hash) or self._loop.remembered(
            file_hash, AS_EXPORTED, item.context
        )
        if row:
            self._add_to_list(number, file_hash, row)
        return bool(row)

    def _caption(self, numbers: list[int]) -> None:
        items = [self.items[number] for number in numbers]
        stamps = list(map(stamp, items))  # before the files are read, in case one changes meanwhile
        drafts = self._loop.drafts(items, instead=lambda each: self._no_draft(each.file_hash))
        for number, key, (item, subject, row, *_) in zip(numbers, stamps, drafts, strict=True):
            if "error" not in row:
                self._store.add({key: {"hash": subject.file_hash}})
                self._add_to_list(number, subject.file_hash, row)
                continue
            if item.photo:  # a row that names no photo, such as a size, has nothing to review
                self.unreadable.append(printable(f"{item.photo}: {row['error']}"))
            self.results[number] = "", row

    def _no_draft(self, file_hash: str) -> Row | None:
        return NO_DRAFT if self._is_held_out(file_hash) else None

    def _add_to_list(self, number: int, file_hash: str, row: Row) -> None:
        item = self.items[number]
        name = printable(os.path.abspath(item.photo).removeprefix(self._folder))
        # The key is stable across restarts, so an open page never judges the wrong row.
        key = f"{file_hash}-{content_hash(ascii((name, item.id, item.labels)).encode())[:12]}"
        has_others = row is not NO_DRAFT and not self._loop.model.card.endpoint
        photo = ListedPhoto(key, item, name, file_hash, row, None if has_others else [])
        self._first_rows.setdefault(file_hash, self.photos.setdefault(key, photo))
        self.results[number] = file_hash, row


def stamp(item: Item) -> str:
    """Return a key that changes when the photo's file does, or "" if there is no such file."""
    try:
        found = os.stat(embedded.order(item.photo)[0] or item.photo)
    except (OSError, ValueError):
        return ""
    facts = os.path.abspath(item.photo), found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return content_hash(ascii(facts).encode())


def printable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
