"""This module addresses and reads photos that are stored inside container files, such as tars.

The path `shard.tar::1536+700/a.jpg` means the 700 bytes from offset 1536. `.base64` may follow the
numbers. In Parquet, the numbers are a row group and a row, and `:column` follows.
"""

import re
import threading
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any
from weakref import WeakKeyDictionary

from captions.limits import MAX_PHOTO_BYTES
from captions.readers.containers.packed import is_gzip, unzipped
from captions.readers.document import from_base64
from captions.storage.files import Files

_PATH = re.compile(r"(.*?)::(\d+)\+(\d+)([^/]*)/.*", re.DOTALL)
_KEPT_BYTES = 32_000_000  # recent bytes are kept for threads that read slightly out of order
_lock = threading.Lock()
_last: "WeakKeyDictionary[Files, tuple[str, Any]]" = WeakKeyDictionary()


def position(path: str) -> tuple[str, int, int, str] | None:
    """Split the path of a photo inside a tar or similar file into that file and a position."""
    match = _PATH.fullmatch(path) if "::" in path else None
    return (match[1], int(match[2]), int(match[3]), match[4]) if match else None


def order(path: str) -> tuple[str, int, int, str]:
    """Return a sort key that orders photos inside a tar or similar file as they are stored."""
    return position(path) or ("", 0, 0, "")


def batches(paths: Sequence[str], size: int) -> Iterator[slice]:
    """Batch sorted paths by `size`, never splitting a gzip file or a Parquet row group."""
    start, before = 0, None
    for index, path in enumerate(paths):
        container, first, _, column = order(path)
        part = (container, first) if column else container if is_gzip(container) else index
        if index - start >= size and part != before:
            yield slice(start, index)
            start = index
        before = part
    if paths:
        yield slice(start, len(paths))


def read(path: str, files: Files) -> bytes:
    """Return the bytes of a photo that is inside a tar or similar file, or raise OSError."""
    container, first, second, column = order(path)
    with _lock:
        if files not in _last or _last[files][0] != container:
            if column.startswith(":"):
                from captions.readers.containers.parquet import Cursor

                _last[files] = container, Cursor(files.open(container))
            else:
                _last[files] = container, _ByteRanges(unzipped(files.open(container), container))
        try:
            return _last[files][1].read(first, second, column)
        except (EOFError, zlib.error, ValueError, LookupError) as error:
            del _last[files]
            raise OSError(str(error)) from None


class _ByteRanges:
    """A reader of byte ranges. It caches recent bytes, since seeking back in gzip starts again."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._start, self._kept = file, 0, bytearray()

    def read(self, start: int, size: int, coding: str) -> bytes:
        size, end = min(size, MAX_PHOTO_BYTES + 1), self._start + len(self._kept)
        if not self._start <= start <= end + _KEPT_BYTES // 4:
            self._start = end = self._file.seek(start)
            self._kept.clear()
        self._kept += self._file.read(max(0, start + size - end))
        data = bytes(self._kept[start - self._start : start - self._start + size])
        if (surplus := len(self._kept) - _KEPT_BYTES) > 0:
            del self._kept[:surplus]
            self._start += surplus
        return from_base64(data) if coding else data
