"""Files of lines that only grow. Any number of processes may add to one without a lock.

Each line ends with its checksum, so a line that a kill or a bad disk has damaged is left out.
"""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from captions import progress
from captions.storage import atomic


def append(path: Path, lines: Iterable[str]) -> None:
    """In one write. The newline comes first, so that a torn line takes no other with it."""
    with path.open("ab", buffering=0) as file:
        file.write(b"".join(b"\n" + _signed(line.encode()) for line in lines))


def read(path: Path, start: str = "") -> list[str]:
    """The intact lines that begin with `start`, oldest first."""
    return _intact(_content(path), start.encode())


def open_cache(path: Path, title: str) -> list[str]:
    """The intact lines of a file whose first line is `title`. The file is made if it is missing.

    Damaged lines are dropped from the file, and so is all of a file that has another title.
    """
    content = _content(path)
    has_title = content.partition(b"\n")[0] == title.encode()
    intact = _intact(content) if has_title else []
    if has_damage := len(intact) < content.count(b"\n"):
        progress.say(f"{path} is damaged or out of date, so some of its work is done again.")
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
