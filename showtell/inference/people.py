"""Putting what people decided in a home before what its model says."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from captions.context import Context
from captions.limits import MAX_CONTEXT_BYTES
from captions.metrics.facts import words
from captions.verdicts import Verdicts
from pipeline.home.folder import Home
from trainer.confidence.reasons import OTHER_DECODING, REASONS
from trainer.request import Caption, Row

JUDGED_WRONG = "marked wrong"


class Subject(NamedTuple):
    """What a verdict must be about."""

    file_hash: str
    context: Context
    """A verdict whose row had another value of one of these is not about it."""
    telling: Context = {}
    """What tells its row from others with the same photo. A verdict's row must have had these."""

    def fits(self, row: Context) -> bool:
        return not row or (
            all(_value(row.get(n, value)) == _value(value) for n, value in self.context.items())
            and all(_value(row.get(n, "")) == _value(value) for n, value in self.telling.items())
        )


class People:
    """Without a home there is nobody. Each call sees the verdicts as they are then."""

    def __init__(self, home: str | Path | None = None) -> None:
        self._verdicts = None if home is None else Verdicts(Home(home).reviews)

    @property
    def have_judged(self) -> bool:
        return bool(self._verdicts and self._verdicts.latest())

    def words_for(self, subject: Subject) -> Row | None:
        """The newest caption that was accepted or edited, and not called wrong since."""
        wrong = set()
        for line in reversed(self._verdicts.lines(subject.file_hash) if self._verdicts else []):
            if line.verdict == "wrong":
                wrong.add(words(line.caption or ""))
            elif line.gives_caption and line.caption and subject.fits(line.context or {}):
                row = Caption(line.caption, 0.0, None, "publish", None).row() | {"source": "person"}
                return None if words(line.caption) in wrong else row
        return None

    def answer(self, row: Row, subject: Subject) -> Row:
        """The model's `row`, with its `source`, as the verdicts leave it."""
        theirs, verdicts, found = self.words_for(subject), self._verdicts, []
        if "error" in row:
            return theirs or row
        for each in row.get("captions", [row]):
            if verdicts and verdicts.is_right(subject.file_hash, each["caption"]) is False:
                each = each | {"decision": "review", "reason": JUDGED_WRONG}
            elif theirs and each["decision"] == "publish":
                each = each | {"decision": "review", "reason": REASONS[OTHER_DECODING]}
            found.append(each | {"source": "model"})
        if theirs:
            others = (each for each in found if each["caption"] != theirs["caption"])
            found = [theirs, *others][: len(found)]
        return found[0] | ({"captions": found} if "captions" in row else {})


NOBODY = People()


def hash_of(photo: bytes) -> str:
    """Of the file as the user has it."""
    return hashlib.sha256(photo).hexdigest()


def subjects(
    hashes: Sequence[str], rows: Sequence[Context], columns: Collection[str]
) -> list[Subject]:
    """`columns` are the model's. A new price loses no verdict, and a placeholder spreads none."""
    sharing: dict[str, list[Context]] = defaultdict(list)
    for file_hash, row in zip(hashes, rows, strict=True):
        sharing[file_hash] += [row] * bool(file_hash)
    differing = {
        file_hash: [n for n in set().union(*its) if len({row.get(n) for row in its}) > 1]
        for file_hash, its in sharing.items()
    }
    return [
        Subject(key, *({n: row.get(n, "") for n in names} for names in (columns, differing[key])))
        for key, row in zip(hashes, rows, strict=True)
    ]


def _value(text: str) -> str:
    """As a verdict keeps it."""
    text = " ".join(text.split())
    return text if len(text.encode()) <= MAX_CONTEXT_BYTES else ""
