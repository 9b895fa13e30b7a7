"""This module keeps append-only files that many processes can add lines to without a lock.

Each line ends with its checksum, so a line that a kill or a bad disk has damaged is left out.
"""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from captions import progress
from captions.errors import writing_to
from captions.storage import atomic


def append(path: Path, lines: Iterable[str]) -> None:
    """Append lines in one write. Each starts with a newline, to end any half-written line."""
    with writing_to(path.parent), path.open("ab") as file:
        file.write(b"".join(b"\n" + _signed(line.encode()) for line in lines))


def read(path: Path, start: str = "") -> list[str]:
    return _intact(_content(path), start.encode())


def open_cache(path: Path, title: str) -> list[str]:
    """Return the intact lines of a cache file, creating it with the first line `title` if absent.

    Damaged lines are removed from the file. A file that has another title is emptied.
    """
    content = _content(path)
    has_title = content.partition(b"\n")[0] == title.encode()
    intact = _intact(content) if has_title else []
    if has_damage := len(intact) < content.count(b"\n"):
        progress.say(f"The cache {path} is damaged or out of date, so some work will be redone.")
    if has_damage or not has_title:
        with atomic.staged(path) as stage:
            stage.write_bytes(title.encode())
            append(stage, intact)
    return intact


def _intact(content: bytes, start: bytes = b"") -> list[str]:
    found = (start + rest.partition(b"\n")[0] for rest in content.split(b"\n" + start)[1:])
    return [line[:-9].decode() for line in found if line == _signed(line[:-9])]


def _signed(line: bytes) -> bytes:
    return b"%s %08x" % (line, zlib.crc32(line))


def _content(path: Path) -> bytes:
    with suppress(FileNotFoundError, NotADirectoryError):
        return path.read_bytes()
    return b""
