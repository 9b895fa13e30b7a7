"""`caption --format sidecar` and `xmp`: a file beside each photo."""

import errno
import os
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from captions import atomic
from captions.errors import InputError
from captions.files import FileInfo, LocalFiles
from captions.photos import embedded
from captions.readers.document import Document
from captions.settings import DataSettings
from showtell.inference.items import Item
from trainer.request import Row


class Sidecars(ABC):
    ENDING: str
    KEPT: str  # says what the photos that are left out have

    def __init__(
        self, items: Sequence[Item], overwrite: bool, everything: bool, has_verdicts: bool
    ) -> None:
        """Refuses before the work whatever could not be written."""
        self._overwrite, self._everything, self._has_verdicts = overwrite, everything, has_verdicts
        self.counts = Counter[str]()  # written, held, withdrawn
        for item in (item for item in items if embedded.position(item.photo)):
            raise InputError(f"{item.table} holds its photos. Use --output FILE instead.")
        self.wanted = [item for item in items if item.problem or self._may_write(item.photo)]
        sharing, tables = defaultdict(set), {os.path.abspath(item.table) for item in items}
        for item in (item for item in self.wanted if not item.problem):
            photo = os.path.abspath(item.photo)
            sharing[self._path(photo)].add((photo, *item.context.values()))
        for path, requests in sharing.items():
            photos = sorted({photo for photo, *_ in requests})
            if len(photos) > 1 or str(path) in photos or str(path) in tables:
                raise InputError(
                    f"{path} cannot be the caption of {' and '.join(photos)}. "
                    "Give each photo a name of its own, apart from its ending."
                )
            if len(requests) > 1:
                raise InputError(
                    f"{photos[0]} is in rows with different context, and can have only one "
                    "sidecar. Use --output FILE instead."
                )
            if not os.access(path.parent, os.W_OK) or os.path.isdir(path):
                raise InputError(f"Cannot write {path}. Use --output FILE instead.")

    def write(self, row: Row) -> None:
        """A file that cannot be written is that photo's `error`."""
        if "caption" not in row:
            return
        found = row.get("captions", [row])
        found = [each for each in found if self._everything or each["decision"] == "publish"]
        try:
            if not self._may_write(row["file"]):  # one may have come meanwhile
                return
            path = self._path(row["file"])
            if (content := self._content(path, found)) is not None:
                with atomic.staged(path) as stage:
                    stage.write_bytes(content)
        except InputError as error:
            row["error"] = str(error)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):  # as every later one would be
                raise
            row["error"] = f"its {self.ENDING} cannot be written: {error.strerror}"
        else:
            self.counts["written" if found else "held"] += 1
            self.counts["withdrawn"] += bool(content and not found)

    def _path(self, photo: str) -> Path:
        return Path(photo).with_suffix(self.ENDING)

    @abstractmethod
    def _may_write(self, photo: str) -> bool: ...

    @abstractmethod
    def _content(self, path: Path, captions: list[Row]) -> bytes | None:
        """None leaves the file as it is, or absent."""


class Texts(Sidecars):
    """A caption to a line."""

    ENDING, KEPT = ".txt", "a .txt"

    def _may_write(self, photo: str) -> bool:
        return self._overwrite or not os.path.lexists(self._path(photo))

    def _content(self, path: Path, captions: list[Row]) -> bytes | None:
        return (
            "".join(" ".join(each["caption"].split()) + "\n" for each in captions).encode() or None
        )


class Xmp(Sidecars):
    """What showtell wrote is marked, so it is kept up to date, and nothing else is replaced."""

    ENDING, KEPT = ".xmp", "someone else's description or alt text"

    def _path(self, photo: str) -> Path:
        """darktable and digiKam keep the photo's ending in the name, and Lightroom does not."""
        names = (f"{photo}.xmp", f"{photo}.XMP", f"{os.path.splitext(photo)[0]}.XMP")
        usual = super()._path(photo)
        return Path(os.path.realpath(next((name for name in names if os.path.exists(name)), usual)))

    def _may_write(self, photo: str) -> bool:
        from captions.readers.containers import metadata

        beside = self._fields(self._path(photo))
        if self._overwrite:
            return True
        if beside.get("source") == "person" and not self._has_verdicts:
            return False
        return not metadata.by_others(beside, _document(photo)).keys() & {"description", "alt_text"}

    def _content(self, path: Path, captions: list[Row]) -> bytes | None:
        from showtell.inference import xmp

        fields = self._fields(path)
        before = path.read_bytes() if os.path.exists(path) else None
        if captions:
            return xmp.with_caption(before, captions[0]["caption"], captions[0]["source"])
        is_ours = "ours" in fields and all(
            fields.get(name, fields["ours"]) == fields["ours"]
            for name in ("description", "alt_text")
        )
        return xmp.with_caption(before, "", "") if is_ours else None

    @staticmethod
    def _fields(path: Path) -> dict[str, str]:
        from captions.readers.containers import metadata

        is_there = os.path.isfile(path) and os.path.getsize(path)
        return metadata.in_sidecar(_document(str(path)), strict=True) if is_there else {}


KINDS: dict[str, type[Sidecars]] = {"sidecar": Texts, "xmp": Xmp}


def _document(path: str) -> Document:
    files = LocalFiles()
    return Document(files.stat(path) or FileInfo(path, 0, 0), files, DataSettings())
