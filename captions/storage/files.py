"""The little that the readers need of a file system, so that a bucket can stand in for a disk.

Paths are strings with `/`, and may start with a scheme such as `s3://`. fsspec's listing does not
enter linked folders, which is how many data sets hold their photos, so the disk is walked here.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple, Protocol

from captions.errors import explaining

HOME_MARKER = "showtell-home.json"  # makes a folder a home, whose files are never data


class FileInfo(NamedTuple):
    path: str
    size: int
    mtime: float
    real: str = ""
    """The path without links, in a listing of a file system that has them."""


class Files(Protocol):
    def list(self, folder: str) -> Iterable[FileInfo]:
        """Every file under `folder`, as `folder/...`; nothing if there is no such folder."""

    def stat(self, path: str) -> FileInfo | None:
        """None for a folder, or for nothing."""

    def read(self, path: str) -> bytes:
        """The whole file. Raises OSError."""

    def open(self, path: str) -> IO[bytes]:
        """To read and seek in. Raises OSError."""


class LocalFiles:
    """The local disk. Links are followed, and folders such as `.git` are not entered."""

    def list(self, folder: str) -> Iterable[FileInfo]:
        return self._walk(folder, frozenset()) if os.path.isdir(folder) else ()

    def stat(self, path: str) -> FileInfo | None:
        try:
            found = os.stat(path)
        except (OSError, ValueError):
            return None
        if not stat.S_ISREG(found.st_mode):
            return None
        return FileInfo(path, found.st_size, found.st_mtime)

    def read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    def _walk(self, folder: str, ancestors: frozenset[str]) -> Iterator[FileInfo]:
        real = os.path.realpath(folder)
        if real in ancestors:  # a link to a folder above it
            return
        with explaining(f"The folder {folder} cannot be listed"):
            names = sorted(os.listdir(folder))
        for name in names:
            path = join(folder, name)
            if info := self.stat(path):
                linked = os.path.islink(path)
                yield info._replace(real=os.path.realpath(path) if linked else join(real, name))
            elif os.path.isdir(path) and not name.startswith(".") and name != "lost+found":
                yield from self._walk(path, ancestors | {real})


def join(folder: str, name: str) -> str:
    return f"{folder}{name}" if folder.endswith("/") else f"{folder}/{name}"


def parent(path: str) -> str:
    folder, slash, _ = path.rpartition("/")
    return folder or slash or "."


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def stem(path: str) -> str:
    return os.path.splitext(base_name(path))[0]


def suffix(path: str) -> str:
    """The ending of the name with its dot, in lower case."""
    return os.path.splitext(path)[1].lower()
