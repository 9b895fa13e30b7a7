"""A home's record of who wrote which caption, so that a model's never passes for a person's.

The record holds digests, and no text. It is a folder of up to 256 files, chosen by the start of
the photo's hash, so a call reads only a small part of a large record. Files are only appended to,
in single writes, so any number of processes may add to them without a lock.
"""

import hashlib
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from captions.files import HOME_MARKER
from captions.metrics.facts import words
from captions.records import MODEL, PERSON

FOLDER = "authorship"
PHOTO_DIGITS = 16
IN_THE_DATA = 0  # the time of a caption that a run took for a person's: before any model's
_FEW = 30

# A line that was torn by a crash matches nothing.
_LINE = re.compile(rf"(\w{{{PHOTO_DIGITS}}}) (\w{{12}}) ({PERSON}|{MODEL}) (\d+)\n")


class Line(NamedTuple):
    photo: str  # the start of its file's hash
    text: str  # the caption's digest
    author: str
    time: float


def record(
    home: str | Path | None,
    captions: Iterable[tuple[str, str]],
    author: str = MODEL,
    when: int | None = None,
) -> None:
    """Note who wrote each (file hash, caption). Call it before the caption is shown or saved.

    The first author of a photo's caption stays its author. Nothing happens if `home` is no home,
    or cannot be written to.
    """
    when = int(time.time()) if when is None else when
    with suppress(OSError):
        if not (home and Path(home, HOME_MARKER).exists()):
            return
        by_file = defaultdict(set)
        for file_hash, caption in captions:
            if file_hash and caption:
                by_file[file_hash[:2]].add((file_hash[:PHOTO_DIGITS], digest(caption)))
        for name, pairs in by_file.items():
            path = Path(home, FOLDER, name)
            earlier = _read(path, {photo for photo, _ in pairs})
            known = {line[:2] for line in earlier if line.author == author and line.time <= when}
            if new := "".join(f"{photo} {text} {author} {when}\n" for photo, text in pairs - known):
                path.parent.mkdir(exist_ok=True)
                with path.open("ab", buffering=0) as file:
                    file.write(new.encode())


def lines(home: Path) -> Iterator[Line]:
    for path in (home / FOLDER).glob("[0-9a-f][0-9a-f]"):
        yield from _read(path)


def digest(caption: str) -> str:
    """Case and punctuation do not count: a spreadsheet or a shop may change them."""
    return hashlib.sha256(" ".join(words(caption)).encode()).hexdigest()[:12]


def _read(path: Path, photos: Collection[str] = ()) -> list[Line]:
    """All its lines, or at least those of `photos`. For a few, a search is far quicker."""
    content = path.read_text("latin-1") if path.exists() else ""
    if 0 < len(photos) < _FEW:
        content = "".join(chain(*(re.findall(f"{re.escape(p)}.*\n", content) for p in photos)))
    return [Line(p, text, author, int(when)) for p, text, author, when in _LINE.findall(content)]
