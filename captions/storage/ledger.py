"""A large set of short lines in a home, to which any number of processes may add without a lock.

A line starts with a hexadecimal key, whose first two digits choose its file. So a lookup reads
only a small part of the set. Each line has a checksum, and each file has a second copy.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from captions import progress
from captions.storage.files import HOME_MARKER

_COPIES = ("", ".copy")


class Ledger:
    def __init__(self, home: Path, name: str) -> None:
        self.folder = home / name

    def add(self, lines: Iterable[str]) -> None:
        """Nothing happens if the folder above is no home, or cannot be written to."""
        by_file = defaultdict(list)
        for line in lines:
            by_file[line[:2]].append(_signed(line.encode()))
        with suppress(OSError):
            if self.folder.with_name(HOME_MARKER).exists():
                self.folder.mkdir(exist_ok=True)
                for name, signed in by_file.items():
                    for path in self._copies(name):
                        _append(path, signed)

    def find(self, key: str) -> list[str]:
        """The lines that start with this key, oldest first."""
        start, found = f"\n{key}".encode(), []
        for content in map(_read, self._copies(key[:2])):
            found += [(start + rest.partition(b"\n")[0])[1:] for rest in content.split(start)[1:]]
        return list(_sound(found))

    def __iter__(self) -> Iterator[str]:
        for name in self._names():
            yield from _sound(b"".join(map(_read, self._copies(name))).split(b"\n"))

    def repair(self) -> None:
        """Give each copy the lines that only the other one has."""
        for name in self._names():
            held = {path: _read(path).split(b"\n") for path in self._copies(name)}
            for path, other in zip(held, reversed(held), strict=True):
                present = set(held[path])
                if lost := list(_sound(line for line in held[other] if line not in present)):
                    _append(path, [_signed(line.encode()) for line in lost])
                    progress.warn(f"{path} had lost lines. They are restored from {other.name}.")

    def _names(self) -> list[str]:
        names = (path.name.partition(".")[0] for path in self.folder.glob("*"))
        return sorted({name for name in names if re.fullmatch("[0-9a-f]{2}", name)})

    def _copies(self, name: str) -> list[Path]:
        return [self.folder / f"{name}{ending}" for ending in _COPIES]


def _signed(line: bytes) -> bytes:
    return b"%s %08x" % (line, zlib.crc32(line))


def _sound(signed: Iterable[bytes]) -> Iterator[str]:
    """Each distinct line whose checksum is right, without that checksum."""
    return (line[:-9].decode() for line in dict.fromkeys(signed) if line == _signed(line[:-9]))


def _append(path: Path, signed: Iterable[bytes]) -> None:
    """In one write. The newline comes first, so that a torn line takes no other with it."""
    with path.open("ab", buffering=0) as file:
        file.write(b"".join(b"\n" + line for line in signed))


def _read(path: Path) -> bytes:
    with suppress(FileNotFoundError, NotADirectoryError):
        return path.read_bytes()
    return b""
