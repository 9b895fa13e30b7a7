"""What the writers of .txt and XMP share: which captions are written, and the checks before."""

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
    """What showtell wrote is marked, so it is kept up to date, and nothing else is replaced."""

    WROTE: str  # the sentence for standard output, with a place for the count

    def __init__(
        self,
        items: Sequence[Item],
        overwrite: bool,
        everything: bool,
        has_verdict: Callable[[str], bool],
    ) -> None:
        """Refuses, before any photo is captioned, whatever could not be written.

        A reviewer's words are replaced only if the home `has_verdict` on the photo at that path.
        """
        self._overwrite, self._everything, self._has_verdict = overwrite, everything, has_verdict
        self.counts = Counter[str]()
        """Photos by outcome: written, unchanged, held (for review), withdrawn, theirs."""
        for item in (item for item in items if embedded.position(item.photo)):
            raise InputError(f"{item.table} holds its photos. Use --output FILE instead.")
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
                    f"{path} cannot be the caption of {' and '.join(photos)}. "
                    "Give each photo a name of its own, apart from its ending."
                )
            if len({tuple(context) for _, *context in requests}) > 1:
                raise InputError(
                    f"{photos[0]} is in rows with different context, and can have only one "
                    "sidecar. Use --output FILE instead."
                )
            if not os.access(path.parent, os.W_OK) or os.path.isdir(path):
                raise InputError(f"Cannot write {path}. Use --output FILE instead.")

    def write(self, row: Row) -> None:
        """If a file cannot be written, that becomes the row's `error`."""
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
        """The file that remembers the model's captions if no home can, or None for no such file."""
        return None

    @abstractmethod
    def _paths(self, photo: str) -> list[Path]:
        """The files that may change. There are none if the photo's caption is a person's."""

    @abstractmethod
    def _update(self, row: Row, captions: list[Row]) -> str:
        """Write `captions`, or take out ours if there are none. Gives a key of `counts`.

        It reads the files again, because a person may have edited them since `_paths`.
        """


def outcome(has_caption: bool, is_changed: bool) -> str:
    if has_caption:
        return "written" if is_changed else "unchanged"
    return "withdrawn" if is_changed else "held"


def existing(name: str) -> list[Path]:
    """The file with this name, if it exists. Some programs write its ending in capitals."""
    start, ending = os.path.splitext(name)
    return [real(each) for each in (name, start + ending.upper()) if os.path.exists(each)][:1]


def real(name: str | Path) -> Path:
    """Writing through a link must change its target, and keep the link."""
    return Path(os.path.realpath(name))


def document(path: str | Path) -> Document:
    files = LocalFiles()
    return Document(files.stat(str(path)) or FileInfo(str(path), 0, 0), files, DataSettings())
