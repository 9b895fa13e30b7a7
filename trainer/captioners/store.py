"""This module caches a model's captions on disk, keyed by the digest of each request.

Results are appended as they come, so work that was stopped carries on where it left off.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from captions import progress
from captions.storage import lines
from trainer.captioners.kinds import LazyCaptioner
from trainer.request import Row
from trainer.stored import manifest

SUFFIX = ".captions"
# Raise this when code outside a model changes its answers, such as a new reason for review.
VERSION = 1
_TITLE = "showtell captions of "


def is_store(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_TITLE)) == _TITLE.encode()


class Store:
    """A file that caches one model's captions. It is emptied if another model wrote it.

    Without a `path`, or once the file cannot be written, results are kept only in memory.
    """

    def __init__(self, path: Path | None = None, model_id: str = "") -> None:
        self._path, self._title = path, _TITLE + model_id
        self._texts: dict[str, str] = {}  # parsed on demand, since a command may need just one
        try:
            if path:
                for line in lines.open_cache(path, self._title):
                    digest, text = line.split(" ", 1)
                    self._texts[digest] = text
        except OSError as error:
            self._stop_writing(error)

    def __contains__(self, digest: str) -> bool:
        return digest in self._texts

    def __getitem__(self, digest: str) -> Row:
        return json.loads(self._texts[digest])

    def get(self, digest: str) -> Row | None:
        return json.loads(self._texts.get(digest, "null"))

    def add(self, rows: Mapping[str, Row]) -> None:
        texts = {digest: json.dumps(row) for digest, row in rows.items()}
        self._texts.update(texts)
        try:
            if self._path and texts:
                if not self._path.exists():  # such as after a prune
                    lines.open_cache(self._path, self._title)
                    texts = self._texts
                lines.append(self._path, map(" ".join, texts.items()))
        except OSError as error:
            self._stop_writing(error)

    def _stop_writing(self, error: OSError) -> None:
        progress.say(
            f"Cannot write {self._path} ({error.strerror}), so new captions are not cached."
        )
        self._path = None


def of_model(model: LazyCaptioner, folder: Path | None, spare: Path | None = None) -> Store:
    """Open the model's caption cache in `folder`, or the file `spare` if `folder` is read-only.

    The file's name starts with the model id that `showtell prune` looks for.
    """
    card, path = model.card, spare
    if folder:
        in_home = folder / f"{card.uncalibrated_id}.{card.model_id[:16]}{SUFFIX}"
        nearest = next(each for each in (in_home, *in_home.parents) if os.path.exists(each))
        if not spare or os.access(nearest, os.W_OK):
            path = in_home
            with suppress(OSError):  # it is new, or the home is read-only
                os.utime(path)  # `showtell prune` keeps a store that is in use
    if model.folder and path and path.exists():
        manifest.require_intact(model.folder)  # a cache hit skips loading, which would check this
    return Store(path, f"{card.model_id}, version {VERSION}")
