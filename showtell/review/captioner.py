"""The photos under review, which are captioned in the background while people judge them."""

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from captions import progress
from captions.errors import InputError, ShowtellError
from captions.files import LocalFiles
from captions.photos.identity import content_hash
from captions.photos.normalise import PhotoError, read_file
from showtell.inference import captioning
from showtell.inference.captioning import Row
from showtell.inference.decoding import Search
from showtell.review.cache import Cache
from trainer.card import read_card

if TYPE_CHECKING:
    from trainer.export.captioner import Captioner as Model

ALTERNATIVES = 3
SECONDS_PER_BATCH = 2  # so that a slow model shows its first photo soon, and stops soon


@dataclass(frozen=True)
class Photo:
    path: str  # absolute
    stamp: list[int]  # the file's size and time
    file_hash: str
    row: Row  # what `showtell caption` gives
    alternatives: list[Row] | None = None  # None until they are asked for

    @property
    def name(self) -> str:
        return printable(os.path.basename(self.path))

    @cached_property
    def certainty(self) -> tuple[bool, float]:
        """Without a confidence, the mean probability of the words still gives a useful order."""
        sure = self.row["confidence"]
        if sure is None:
            sure = math.exp(self.row["log_prob"] / (len(self.row["caption"].split()) + 1))
        return self.row["decision"] == "publish", sure

    def read(self) -> bytes:
        try:
            data = read_file(self.path, LocalFiles())
        except PhotoError as error:
            raise InputError(f"{printable(self.path)}: {error}.") from None
        if content_hash(data) != self.file_hash:
            raise InputError(f"{printable(self.path)} has changed since it was captioned.")
        return data


class Captioner:
    """Other threads may read `photos` and `unreadable`, from a copy."""

    def __init__(
        self, paths: Sequence[str], model: Path, cache: Cache, on_failure: Callable[[], None]
    ) -> None:
        self._folder, self._cache, self._on_failure = model, cache, on_failure
        self._model: Model | None = None
        self._loading, self._stopping = threading.Lock(), threading.Event()
        self.model_id = read_card(model).model_id
        self.failure: ShowtellError | None = None
        self.photos: dict[str, Photo] = {}  # by hash, so copies of a file are one photo
        self.unreadable: dict[str, str] = {}  # by path, why

        cached = [Photo(**entry) for entry in cache.read()]
        self._known = {photo.file_hash: photo for photo in cached}
        by_path = {photo.path: photo for photo in cached}
        files = list(dict.fromkeys(map(os.path.abspath, paths)))
        self._waiting = []
        for path in files:
            if path in by_path and by_path[path].stamp == _stamp(path):
                self.photos.setdefault(by_path[path].file_hash, by_path[path])
            else:
                self._waiting.append(path)
        self.total, self.done = len(files), len(files) - len(self._waiting)

    def run(self) -> None:
        """Caption what the cache lacks."""
        size, start = 1, 0
        try:
            while start < len(self._waiting) and not self._stopping.is_set():
                began, batch = time.monotonic(), self._waiting[start : start + size]
                self._caption(batch)
                start, self.done = start + len(batch), self.done + len(batch)
                progress.advance("Captioning", start, len(self._waiting))
                is_quick = time.monotonic() - began < SECONDS_PER_BATCH
                size = min(2 * size, captioning.BATCH_PHOTOS) if is_quick else max(size // 2, 1)
        except Exception as error:
            self._fail(error)
        if self.unreadable:
            progress.warn(
                f"{len(self.unreadable):,} of the files cannot be read. The page says why."
            )

    def stop(self) -> None:
        self._stopping.set()

    def alternatives(self, photo: Photo) -> list[Row]:
        """Made only for the photos that someone looks at, since they need a wider search."""
        if photo.alternatives is not None:
            return photo.alternatives
        search = Search(n_best=ALTERNATIVES + 1)
        model = self._loaded()
        [row] = captioning.caption_photos(model, [captioning.read(model, photo.read())], search)
        others = [
            each for each in row.get("captions", []) if each["caption"] != photo.row["caption"]
        ][:ALTERNATIVES]
        self.photos[photo.file_hash] = photo = replace(photo, alternatives=others)
        self._cache.add(asdict(photo))
        return others

    def _caption(self, paths: list[str]) -> None:
        new: list[Photo] = []

        def prepared(path: str) -> bytes | None:
            stamp = _stamp(path)
            try:
                data = read_file(path, LocalFiles())
            except PhotoError as error:
                self.unreadable[path] = str(error)
                return None
            if known := self._known.get(file_hash := content_hash(data)):  # moved, or a copy
                self._add(replace(known, path=path, stamp=stamp))
            elif isinstance(ready := captioning.read(self._loaded(), data), bytes):
                new.append(Photo(path, stamp, file_hash, {}))
                return ready
            else:
                self.unreadable[path] = str(ready)
            return None

        if batch := list(filter(None, map(prepared, paths))):
            for photo, row in zip(
                new, captioning.caption_photos(self._loaded(), batch), strict=True
            ):
                if "error" in row:
                    self.unreadable[photo.path] = row["error"]
                else:
                    self._add(replace(photo, row=row))

    def _add(self, photo: Photo) -> None:
        self._cache.add(asdict(photo))
        self._known[photo.file_hash] = photo
        self.photos.setdefault(photo.file_hash, photo)

    def _loaded(self) -> "Model":
        with self._loading:
            self._model = self._model or captioning.load(self._folder)
            return self._model

    def _fail(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, ShowtellError) else repr(error)
        self.failure = ShowtellError(f"Captioning stopped. {cause}")
        self._on_failure()


def printable(path: str) -> str:
    """A file's name need not be valid UTF-8, and JSON must."""
    return os.fsencode(path).decode(errors="replace")


def _stamp(path: str) -> list[int]:
    info = LocalFiles().stat(path)
    return [info.size, round(info.mtime * 10**6)] if info else []
