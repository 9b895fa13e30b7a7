"""A home's record of who wrote which caption, so that a model's never passes for a person's.

The record is a ledger of digests, and holds no text.
"""

import hashlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from captions.metrics.facts import words
from captions.records import MODEL
from captions.storage.ledger import Ledger

FOLDER = "authorship"
PHOTO_DIGITS = 16
IN_THE_DATA = 0  # the time of a caption that a run took for a person's: before any model's


class Attribution(NamedTuple):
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
    if not home:
        return
    ledger = Ledger(Path(home), FOLDER)
    starts = {f"{h[:PHOTO_DIGITS]} {digest(text)} {author}" for h, text in captions if h and text}
    ledger.add(
        f"{start} {when}"
        for start in sorted(starts)
        if not any(_parsed(line).time <= when for line in ledger.find(start))
    )


def is_a_models(home: Path, file_hash: str, caption: str) -> bool:
    """Whether a model was the first to write these words for this photo."""
    found = Ledger(home, FOLDER).find(f"{file_hash[:PHOTO_DIGITS]} {digest(caption)}")
    return bool(found) and min(map(_parsed, found), key=lambda line: line.time).author == MODEL


def lines(home: Path) -> Iterator[Attribution]:
    return map(_parsed, Ledger(home, FOLDER))


def digest(caption: str) -> str:
    """Case and punctuation do not count: a spreadsheet or a shop may change them."""
    return hashlib.sha256(" ".join(words(caption)).encode()).hexdigest()[:12]


def _parsed(line: str) -> Attribution:
    photo, text, author, when = line.split()
    return Attribution(photo, text, author, int(when))
