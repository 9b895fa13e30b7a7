"""This module reads captions from one text file per photo, and marks any that showtell wrote."""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from captions.readers.document import Document, Note
from captions.readers.mappings.columns import PAIR
from captions.readers.mappings.repairs import THOUGHTS_REMOVED, without_thoughts
from captions.readers.mappings.table import Table
from captions.readers.mappings.values import Marked, Row
from captions.records import DRAFT, MODEL, PERSON
from captions.storage.files import FileInfo, Files, base_name, join, parent

SUFFIXES = (".txt", ".caption")
MARKS = ".showtell-marks.jsonl"  # in each folder, with a line for each `Mark`

# Paragraphs, or a sentence that was wrapped to fit a page.
_ONE_TEXT = re.compile(r"\S[^\S\n]*\n\s*\n\s*\S|\A[A-Z][^\n]{50,}[a-z,]\n[a-z]")


class Mark(NamedTuple):
    """A record that showtell wrote a caption file, stored in a hidden file in the same folder."""

    name: str
    digests: list[str]  # of its lines
    source: str  # MODEL, or PERSON if a verdict gave the first line

    def save(self, folder: Path) -> None:
        with (folder / MARKS).open("a") as file:
            file.write("\n" + json.dumps(self._asdict()))


def sidecar_names(photo: str, *endings: str) -> list[str]:
    """Return the possible names of a file that describes a photo, such as a.jpg.xmp and a.xmp."""
    return [start + ending for start in (photo, os.path.splitext(photo)[0]) for ending in endings]


def read(document: Document, name: str) -> Table:
    """Read a text file as a one-row table that holds the captions of the photo called `name`."""

    def rows() -> Iterator[Row]:  # read only if these are the files that are chosen
        marks = marks_in(parent(document.path), document.files).get(base_name(document.path), [])
        texts = [_with_source(text, marks) for text in captions(document.text, document)]
        yield document.path, {"photo": name, "caption": texts}

    return Table("sidecar", PAIR, rows())


def _with_source(text: str, marks: list[Mark]) -> str | Marked:
    lines = digests(text.split("\n")) if marks else []
    for mark in reversed(marks):
        if lines and set(lines) <= set(mark.digests):
            is_verdict = mark.source == PERSON and lines == mark.digests[:1]
            return Marked(text, DRAFT if is_verdict else MODEL)
    return text


def digests(lines: Iterable[str]) -> list[str]:
    """Hash each line, ignoring spacing and blank lines, which an editor may change on saving."""
    texts = filter(None, (" ".join(line.split()) for line in lines))
    return [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts]


def marks_in(folder: str, files: Files) -> dict[str, list[Mark]]:
    """Return the records of the text files that showtell wrote in a folder, by file name."""
    info = files.stat(join(folder, MARKS))
    return _marks(info, files.read) if info else {}


@lru_cache(maxsize=8)
def _marks(info: FileInfo, read_file: Callable[[str], bytes]) -> dict[str, list[Mark]]:
    marks = defaultdict(list)
    for line in read_file(info.path).split(b"\n"):
        with suppress(ValueError, TypeError):  # a line that a kill left unfinished
            mark = Mark(**json.loads(line))
            marks[mark.name].append(mark)
    return dict(marks)


def captions(text: str, document: Document) -> list[str]:
    if document.settings.join_lines:
        return [text]
    if (answer := without_thoughts(text)) != text:  # a <think> block may span several lines
        document.notes.append(Note(THOUGHTS_REMOVED, document.path))
        text = answer
    if _ONE_TEXT.search(text):
        what = (
            "Each line is a caption, even in text files that have paragraphs or wrapped lines. "
            "To read each file as one caption, set data.join_lines=true"
        )
        document.notes.append(Note(what, document.path, {"join_lines": True}))
    return [line for line in text.split("\n") if line.strip()]
