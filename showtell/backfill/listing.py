"""The photos of a folder, a bucket or a list, indexed on disk so that memory stays flat."""

import io
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from captions import progress
from captions.errors import InputError, ShowtellError
from captions.files import HOME_MARKER, Files, base_name, join, parent, suffix
from captions.readers.source import HIDDEN, not_photos
from captions.records import PHOTO_SUFFIXES
from components.beam.storage import files_for

_LONGEST_LINE = 5000


def photos_of(source: str) -> Iterator[str]:
    """Absolute paths, so that every worker finds them. Nothing is listed until they are read."""
    files, source = files_for(source), _absolute(os.path.expanduser(source), ".")
    if files.stat(source) is None:
        if "://" not in source and not os.path.isdir(source):
            raise InputError(f"There is no file or folder {source}.")
        return _under(source, files)
    if suffix(source) not in (".txt", ".lst", ".list", ""):
        raise InputError(f"{source} is neither a folder nor a .txt list, with one photo to a line.")
    return _listed(source, files)


class Index:
    """A set of paths, which it gives in order."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE photos (path BLOB PRIMARY KEY) WITHOUT ROWID")

    def add(self, paths: Iterable[str]) -> None:
        self._database.executemany("INSERT OR IGNORE INTO photos VALUES (?)", _rows(paths))

    def remove(self, paths: Iterable[str]) -> None:
        self._database.executemany("DELETE FROM photos WHERE path = ?", _rows(paths))

    def remove_under(self, folder: str) -> None:
        start = os.fsencode(join(folder, ""))
        self._database.execute(
            "DELETE FROM photos WHERE substr(path, 1, ?) = ?", (len(start), start)
        )

    def __iter__(self) -> Iterator[str]:
        return (
            os.fsdecode(path)
            for (path,) in self._database.execute("SELECT path FROM photos ORDER BY path")
        )


@contextmanager
def indexed(paths: Iterable[str], source: str) -> Iterator[Index]:
    try:
        with closing(sqlite3.connect("")) as database:  # a temporary file
            index = Index(database)
            with progress.working("Listing photos"):
                index.add(paths)
            for marker in [path for path in index if base_name(path) == HOME_MARKER]:
                index.remove_under(parent(marker))  # the pipeline's own output
            if next(iter(index), None) is None:
                raise InputError(f"There are no photos ({', '.join(PHOTO_SUFFIXES)}) in {source}.")
            yield index
    except sqlite3.OperationalError as error:
        raise ShowtellError(f"The photos cannot be listed in a temporary file: {error}.") from None


def _under(folder: str, files: Files) -> Iterator[str]:
    start, others = len(join(folder, "")), Counter[str]()
    for path, *_ in files.list(folder):
        if HIDDEN.search(path[start:]):
            continue
        if suffix(path) in PHOTO_SUFFIXES or base_name(path) == HOME_MARKER:
            yield path
        else:
            others[suffix(path)] += 1
    if others:
        progress.say(not_photos(folder, others))


def _listed(source: str, files: Files) -> Iterator[str]:
    with files.open(source) as file:
        encoding = json.detect_encoding(file.read(4))  # which Unicode it is
        file.seek(0)
        lines = io.TextIOWrapper(file, encoding, errors="surrogateescape")
        for number, line in enumerate(iter(lambda: lines.readline(_LONGEST_LINE), ""), 1):
            if len(line) == _LONGEST_LINE or "\0" in line:
                raise InputError(f"{source}, line {number}: this is not the path of a photo.")
            if path := line.strip().strip('"'):
                yield _absolute(path, parent(source))


def _absolute(path: str, folder: str) -> str:
    if "://" in path:
        return path
    return join(folder, path) if "://" in folder else os.path.abspath(os.path.join(folder, path))


def _rows(paths: Iterable[str]) -> Iterator[tuple[bytes]]:
    return ((os.fsencode(path),) for path in paths)
