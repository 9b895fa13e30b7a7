"""The photos under review, which are captioned in the background while people judge them."""

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from captions import progress
from captions.errors import InputError, ShowtellError
from captions.files import LocalFiles
from captions.photos.identity import content_hash
from captions.photos.normalise import PhotoError, read_file
from showtell.inference import captioning
from trainer.card import read_card
from trainer.export.captioner import Captioner as Model
from trainer.export.store import SUFFIX, Store, is_store
from trainer.request import Options, Request, Row

ALTERNATIVES = 3
_WIDER = Options(n_best=ALTERNATIVES + 1)
MODELS_KEPT = 3
SECONDS_PER_BATCH = 2  # so that a slow model shows its first photo soon, and stops soon


@dataclass(frozen=True)
class Photo:
    path: str  # absolute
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


def open_store(reviews: Path, model: Path) -> Store:
    """So that a restart need not caption again."""
    model_id = read_card(model).model_id
    store = Store(reviews / "captions" / f"{model_id}{SUFFIX}", model_id)
    store.path.touch()
    ours = filter(is_store, store.path.parent.glob(f"{'?' * len(model_id)}{SUFFIX}"))
    for path in sorted(ours, key=lambda path: -path.stat().st_mtime)[MODELS_KEPT:]:
        path.unlink(missing_ok=True)
    return store


class Captioner:
    """Other threads may read `photos` and `unreadable`, from a copy."""

    def __init__(
        self, paths: Sequence[str], model: Path, store: Store, on_failure: Callable[[], None]
    ) -> None:
        self._folder, self._store, self._on_failure = model, store, on_failure
        self._model: Model | None = None
        self._loading, self._stopping = threading.Lock(), threading.Event()
        self.model_id = read_card(model).model_id
        self.failure: ShowtellError | None = None
        self.photos: dict[str, Photo] = {}  # by hash, so copies of a file are one photo
        self.unreadable: dict[str, str] = {}  # by path, why

        files = list(dict.fromkeys(map(os.path.abspath, paths)))
        # The store has each file's hash too, or a restart would have to read every photo.
        hashes = (store.rows.get(captioning.stamp(path), {}).get("hash", "") for path in files)
        self._waiting = [
            p for p, its in zip(files, hashes, strict=True) if not self._recall(p, its)
        ]
        self.total, self.done = len(files), len(files) - len(self._waiting)

    def run(self) -> None:
        """Caption what the store lacks."""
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
        if photo.alternatives is None:
            model, request = self._loaded(), Request(photo.file_hash, _WIDER)
            ready = request.with_photo(captioning.read(model, photo.read()))
            [row] = captioning.answer(model, [ready])
            self._keep(request.digest, row)
            self.photos[photo.file_hash] = photo = self._with_alternatives(photo)
        return photo.alternatives or []

    def _with_alternatives(self, photo: Photo) -> Photo:
        if (wider := self._store.rows.get(Request(photo.file_hash, _WIDER).digest)) is None:
            return photo
        others = [c for c in wider.get("captions", []) if c["caption"] != photo.row["caption"]]
        return replace(photo, alternatives=others[:ALTERNATIVES])

    def _recall(self, path: str, file_hash: str) -> bool:
        """Offer the photo for review, if the store has its caption."""
        if row := self._store.rows.get(Request(file_hash).digest):
            self.photos.setdefault(file_hash, self._with_alternatives(Photo(path, file_hash, row)))
        return bool(row)

    def _caption(self, paths: list[str]) -> None:
        new: list[tuple[str, str]] = []  # path and hash
        requests = []
        for path in paths:
            stamp = captioning.stamp(path)
            try:
                data = read_file(path, LocalFiles())
            except PhotoError as error:
                self.unreadable[path] = str(error)
                continue
            self._keep(stamp, {"hash": (file_hash := content_hash(data))})
            if not self._recall(path, file_hash):  # as one that was moved, or a copy
                new.append((path, file_hash))
                requests.append(Request(captioning.read(self._loaded(), data)))
        rows = captioning.answer(self._loaded(), requests) if new else ()
        for (path, file_hash), row in zip(new, rows, strict=True):
            if "error" in row:
                self.unreadable[path] = row["error"]
            else:
                self._keep(Request(file_hash).digest, row)
                self._recall(path, file_hash)

    def _keep(self, key: str, row: Row) -> None:
        with suppress(OSError):  # on a full disk it is still kept in memory
            self._store.add({key: row})

    def _loaded(self) -> Model:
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
