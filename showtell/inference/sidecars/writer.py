"""Define the base class of the writers that save captions in .txt files or XMP metadata."""

import errno
import os
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from captions.errors import InputError
from captions.photos import embedded
from captions.readers.document import Document
from captions.settings import DataSettings
from captions.storage.files import FileInfo, LocalFiles
from showtell.inference.items import Item
from showtell.inference.people import JUDGED_WRONG
from trainer.request import Row


class Writer(ABC):
    """A base class that writes captions beside photos, and updates only those that it wrote."""

    WROTE: str  # the sentence for standard output, with a place for the count

    def __init__(
        self,
        items: Sequence[Item],
        overwrite: bool,
        everything: bool,
        has_verdict: Callable[[str], bool],
    ) -> None:
        """Choose the photos to caption, and raise InputError if a caption file is unwritable.

        `overwrite` also replaces people's text, and `everything` also writes captions that need
        review. Otherwise a reviewer's caption is replaced only if `has_verdict` is true for the
        photo's path.
        """
        self._overwrite, self._everything, self._has_verdict = overwrite, everything, has_verdict
        self.counts = Counter[str]()
        """The number of photos with each outcome, such as "written" or "unchanged"."""
        for item in (item for item in items if embedded.position(item.photo)):
            raise InputError(
                f"{item.table} holds its photos inside it, so they can have no sidecars. Use "
                "--output FILE instead."
            )
        self.wanted, sharing = list[Item](), defaultdict(set)
        for item in items:
            paths = [] if item.problem else self._paths(item.photo)
            for path in paths:
                sharing[path].add((os.path.abspath(item.photo), *item.context.values()))
            if paths or item.problem:
                self.wanted.append(item)
        self.counts["theirs"] = len(items) - len(self.wanted)
        tables = {os.path.realpath(item.table) for item in items}
        for path, requests in sharing.items():
            photos = sorted({photo for photo, *_ in requests})
            is_input = str(path) in tables or (path.suffix == ".txt" and str(path) in photos)
            if len(set(map(os.path.realpath, photos))) > 1 or is_input:
                raise InputError(
                    f"{path} cannot be the caption file of {' and '.join(photos)}. Rename the "
                    "photos so that they differ in more than their extension."
                )
            if len({tuple(context) for _, *context in requests}) > 1:
                raise InputError(
                    f"{photos[0]} is in several table rows that give the model different values, "
                    "but a photo can have only one caption file. Use --output FILE instead."
                )
            if not os.access(path.parent, os.W_OK) or os.path.isdir(path):
                raise InputError(f"Cannot write {path}. Use --output FILE instead.")

    def write(self, row: Row) -> None:
        if "caption" not in row:
            return
        found = row.get("captions", [row])
        found = [each for each in found if each.get("reason") != JUDGED_WRONG]
        found = [each for each in found if self._everything or each["decision"] == "publish"]
        try:
            self.counts[self._update(row, found)] += 1
        except InputError as error:
            row["error"] = str(error)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):  # every later write would fail too
                raise
            row["error"] = f"its caption cannot be written: {error.strerror}"

    def store_path(self) -> Path | None:
        """Return a file in which to cache captions when there is no home, or None."""
        return None

    @abstractmethod
    def _paths(self, photo: str) -> list[Path]:
        """Return the files to write the photo's caption to, or none if a person wrote one."""

    @abstractmethod
    def _update(self, row: Row, captions: list[Row]) -> str:
        """Write the photo's `captions`, or remove showtell's if none. Return the outcome's name.

        The files are read again, because a person may have edited them since `_paths` was called.
        """


def outcome(has_caption: bool, is_changed: bool) -> str:
    if has_caption:
        return "written" if is_changed else "unchanged"
    return "withdrawn" if is_changed else "held"


def existing(name: str) -> list[Path]:
    """Find a file, also trying an upper-case extension. Return it in a list, or an empty list."""
    start, ending = os.path.splitext(name)
    return [real(each) for each in (name, start + ending.upper()) if os.path.exists(each)][:1]


def real(name: str | Path) -> Path:
    """Resolve symbolic links, so that a write changes the target and keeps the link."""
    return Path(os.path.realpath(name))


def document(path: str | Path) -> Document:
    files = LocalFiles()
    return Document(files.stat(str(path)) or FileInfo(str(path), 0, 0), files, DataSettings())
