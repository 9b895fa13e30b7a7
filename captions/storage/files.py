"""This module defines one interface for reading data from a local disk or a cloud bucket.

Paths are strings with `/`, and may start with a scheme such as `s3://`. The local disk is walked
here because fsspec does not enter linked folders, in which many data sets keep their photos.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple, Protocol

from captions.errors import explaining

HOME_MARKER = "showtell-home.json"  # this file marks a home, whose files are never read as data


class FileInfo(NamedTuple):
    path: str
    size: int
    mtime: float
    real: str = ""
    """The path with symbolic links resolved. Only a listing of a local disk sets it."""


class Files(Protocol):
    def list(self, folder: str) -> Iterable[FileInfo]:
        """List every file under `folder`, as `folder/...`. A missing folder has no files."""

    def stat(self, path: str) -> FileInfo | None:
        """Return a file's size and time, or None if the path is a folder or does not exist."""

    def read(self, path: str) -> bytes:
        """Return the whole file's bytes, or raise OSError."""

    def open(self, path: str) -> IO[bytes]:
        """Open a file for reading and seeking, or raise OSError."""


class LocalFiles:
    """The local disk as `Files`. It follows links, and skips hidden folders such as `.git`."""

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
    return os.path.splitext(path)[1].lower()
