"""Lists a backfill's photos, from a folder, a bucket, a list of paths or a table.

Paths are indexed in a temporary SQLite file, so that memory does not grow with their number.
"""

import io
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

from captions import progress
from captions.errors import InputError, ShowtellError
from captions.photos import embedded
from captions.readers.columns import given_context
from captions.readers.source import HIDDEN, not_photos
from captions.records import PHOTO_SUFFIXES
from captions.settings import DataSettings
from captions.storage.files import HOME_MARKER, FileInfo, Files, base_name, join, parent, suffix
from captions.text.context import Context
from components.beam.storage import files_for
from showtell.backfill.output import key_of, line_for
from showtell.inference import items
from showtell.inference.people import Subject
from trainer.request import Row

_LONGEST_LINE = 5000
_LISTS = (".txt", ".lst", ".list", "")
Missing = Callable[[Iterable[Row]], Iterator[Row]]  # from the output's lines to those it lacks
StampOf = Callable[[str], str]  # gives a file's size and modification time, or "" if it is missing


@contextmanager
def listed(
    source: str,
    columns: Sequence[str],
    given: Context,
    settings: DataSettings | None,
    usual_column: str | None,
) -> Iterator[tuple[Missing, StampOf]]:
    """List the photos in `source`, and yield two functions that query the list.

    One finds the photos that the output lacks. The other gives a file's size and modification time.
    """
    files, source = files_for(source), _absolute(os.path.expanduser(source), ".")
    if files.stat(source) is None:
        if "://" not in source and not os.path.isdir(source):
            raise InputError(f"There is no file or folder {source}.")
        paths = _under(source, files)
    elif suffix(source) in _LISTS and not _has_columns(source, files):
        paths = ((path, "") for path in _listed(source, files))
    elif items.is_table(source):
        rows = items.read_items([source], columns, given, settings, files, usual_column)
        yield partial(_missing_rows, rows), _stamp_of
        return
    else:
        raise InputError(f"{source} is not a folder, a table, or a .txt list of photos' paths.")
    context = given_context(given, columns, "a table, or --context {}=VALUE")

    def missing(assigned: Iterable[Row]) -> Iterator[Row]:
        index.remove(row["file"] for row in assigned if row.get("context", {}) == context)
        return (line_for(path, context) for path in index)

    with _indexed(paths, source) as index:
        yield missing, index.stamp_of


def _missing_rows(rows: Sequence[items.Item], assigned: Iterable[Row]) -> Iterator[Row]:
    lines: dict[str, Row] = {}
    for number, item in enumerate(rows, 1):
        line: Row = {"image_id": item.id or f"row {number}"}
        line["file"] = item.photo and _absolute(item.photo, ".")
        line |= {k: v for k, v in (("context", item.context), ("error", item.problem)) if v}
        # Rows that share a line keep only the values that they agree on, so that a correction
        # which states one row's value is not given to the others.
        row = Subject.of("", item.labels, {}).row
        line = lines.setdefault(key_of(line), line | {"row": row, "cells": []})
        line["row"] = {n: text if line["row"].get(n) == text else "" for n, text in row.items()}
        line["cells"].append(item.labels)
    for line in assigned:
        lines.pop(key_of(line), None)
    return iter(lines.values())


def _stamp_of(path: str) -> str:
    container = embedded.order(path)[0] or path
    with suppress(InputError):  # it is neither a local path nor in a bucket
        if container and (info := files_for(container).stat(container)):
            return _stamp(info)
    return ""


def _stamp(info: FileInfo) -> str:
    return f"{info.size} {info.mtime}"


def _has_columns(source: str, files: Files) -> bool:
    """Return whether a .txt file is a table, as Excel saves one, and not a list of paths."""
    with files.open(source) as file:
        start = file.read(_LONGEST_LINE)
    first = start.decode(json.detect_encoding(start), "replace").partition("\n")[0].strip()
    return "\t" in first or ("," in first and suffix(first.strip('"')) not in PHOTO_SUFFIXES)


class Index:
    """A sorted set of file paths in SQLite, each with the file's size and modification time."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE photos (path BLOB PRIMARY KEY, stamp TEXT) WITHOUT ROWID")

    def add(self, stamped: Iterable[tuple[str, str]]) -> None:
        rows = ((os.fsencode(path), stamp) for path, stamp in stamped)
        self._database.executemany("INSERT OR IGNORE INTO photos VALUES (?, ?)", rows)

    def stamp_of(self, path: str) -> str:
        """Return a file's size and modification time, from the saved listing if it has them."""
        query = "SELECT stamp FROM photos WHERE path = ? AND stamp != ''"
        listed = self._database.execute(query, (os.fsencode(path),)).fetchone()
        return listed[0] if listed else _stamp_of(path)

    def remove(self, paths: Iterable[str]) -> None:
        rows = ((os.fsencode(path),) for path in paths)
        self._database.executemany("DELETE FROM photos WHERE path = ?", rows)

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
def _indexed(paths: Iterable[tuple[str, str]], source: str) -> Iterator[Index]:
    try:
        with closing(sqlite3.connect("")) as database:  # a temporary file
            index = Index(database)
            with progress.working("Listing photos"):
                index.add(paths)
            for marker in [path for path in index if base_name(path) == HOME_MARKER]:
                index.remove_under(parent(marker))  # skip the files in a showtell home
            if next(iter(index), None) is None:
                raise InputError(f"There are no photos ({', '.join(PHOTO_SUFFIXES)}) in {source}.")
            yield index
    except sqlite3.OperationalError as error:
        raise ShowtellError(
            f"The list of photos cannot be written to a temporary file: {error}. Free some space "
            "in the temporary folder, or set TMPDIR to another."
        ) from None


def _under(folder: str, files: Files) -> Iterator[tuple[str, str]]:
    start, others = len(join(folder, "")), Counter[str]()
    for info in files.list(folder):
        path = info.path
        if HIDDEN.search(path[start:]):
            continue
        if suffix(path) in PHOTO_SUFFIXES or base_name(path) == HOME_MARKER:
            yield path, _stamp(info)
        else:
            others[suffix(path)] += 1
    if others:
        progress.say(not_photos(folder, others))


def _listed(source: str, files: Files) -> Iterator[str]:
    with files.open(source) as file:
        encoding = json.detect_encoding(file.read(4))  # UTF-8, UTF-16 or UTF-32
        file.seek(0)
        lines = io.TextIOWrapper(file, encoding, errors="surrogateescape")
        for number, line in enumerate(iter(lambda: lines.readline(_LONGEST_LINE), ""), 1):
            if len(line) == _LONGEST_LINE or "\0" in line:
                raise InputError(
                    f"{source}, line {number}: this is not the path of a photo. Fix or remove that "
                    "line."
                )
            if path := line.strip().strip('"'):
                yield _absolute(path, parent(source))


def _absolute(path: str, folder: str) -> str:
    if "://" in path:
        return path
    return join(folder, path) if "://" in folder else os.path.abspath(os.path.join(folder, path))
