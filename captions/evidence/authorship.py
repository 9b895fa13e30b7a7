"""This module records who wrote each caption, so that model output is not taken as human."""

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
IN_THE_DATA = 0  # the time recorded for a person's caption in the data: before any model's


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
    """Record who wrote each (file hash, caption). Call this before a caption is shown or saved.

    A caption's first author stays its author. Nothing is recorded unless `home` is a writable home.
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
    found = Ledger(home, FOLDER).find(f"{file_hash[:PHOTO_DIGITS]} {digest(caption)}")
    return bool(found) and min(map(_parsed, found), key=lambda line: line.time).author == MODEL


def lines(home: Path) -> Iterator[Attribution]:
    return map(_parsed, Ledger(home, FOLDER))


def digest(caption: str) -> str:
    """Hash a caption without its case and punctuation, which a spreadsheet or shop may change."""
    return hashlib.sha256(" ".join(words(caption)).encode()).hexdigest()[:12]


def _parsed(line: str) -> Attribution:
    photo, text, author, when = line.split()
    return Attribution(photo, text, author, int(when))
