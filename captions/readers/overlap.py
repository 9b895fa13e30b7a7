"""This module detects annotation files that give different captions to the same photos."""

import re
from collections import Counter, defaultdict

from captions.readers.document import Note, Unclear
from captions.readers.suggestions import Option
from captions.text.tokenizer import tokenize

Origin = tuple[str, str]  # the values of data.files and data.rows that select one table

_COMPARED = 300  # photos
# Two files are in one language if they share this much of their words. Different people's captions
# of a photo share most words, but a translation shares little except names and numbers.
_ONE_LANGUAGE = 0.25


class Overlap:
    def __init__(self) -> None:
        self._photos: dict[Origin, set[object]] = defaultdict(set)
        self._shared: dict[tuple[Origin, Origin], set[object]] = defaultdict(set)
        self._texts: dict[tuple[Origin, Origin], tuple[list[str], list[str]]] = {}

    def add(
        self, photo: object, origin: Origin, new: list[str], first: Origin, old: list[str]
    ) -> None:
        """Record a photo's `new` captions from file `origin`, and its `old` ones from `first`."""
        self._photos[origin].add(photo)
        pair = (first, origin)
        if origin != first and new and old and photo not in self._shared[pair]:
            self._shared[pair].add(photo)
            if len(self._shared[pair]) <= _COMPARED:
                theirs, ours = self._texts.setdefault(pair, ([], []))
                theirs += old
                ours += new

    def notes(self) -> list[Note]:
        """Return a warning for each pair of annotation files that caption the same photos.

        Raise an error instead if one file seems to be a translation of the other.
        """
        pairs = {pair: len(self._shared[pair]) for pair in self._texts}
        rivals = [p for p, n in pairs.items() if 2 * n > min(len(self._photos[o]) for o in p)]
        option = self._one_of_each(rivals) if rivals else None
        for pair in rivals:
            words, others = (Counter(tokenize(" ".join(texts))) for texts in self._texts[pair])
            common = sum(count for word, count in others.items() if word in words)
            if others.total() >= 10 and common < _ONE_LANGUAGE * others.total():
                sheet = " or the sheet in data.rows" if pair[0][1] else ""
                raise Unclear(
                    f"{_names(pair)} describe {pairs[pair]:,} of the same photos in different "
                    "words, as a translation does. Name the files to read in data.files"
                    f"{sheet}. To merge them all, set data.files to '*'.",
                    [option or {}],
                )
        what = (
            "Files that give the same photos different captions are merged. "
            "To read only some of them, set data.files"
        )
        return [Note(what, f"{_names(p)} ({n:,} photos)", option) for p, n in pairs.items()]

    def _one_of_each(self, rivals: list[tuple[Origin, Origin]]) -> Option:
        """Suggest settings that read only the largest of the files that caption the same photos."""
        dropped: set[Origin] = set()
        for first in dict.fromkeys(pair[0] for pair in rivals):
            same = [first, *(other for each, other in rivals if each == first)]
            same.sort(key=lambda o: (-len(self._photos[o]), not _is_english(o), len(o[0])))
            dropped.update(same[1:])
        kept = [origin for origin in self._photos if origin not in dropped]
        return {"rows": kept[0][1]} if kept and kept[0][1] else {"files": [o[0] for o in kept]}


def _is_english(origin: Origin) -> bool:
    return bool({"en", "eng", "english"} & set(re.split(r"[\W_]", " ".join(origin).lower())))


def _names(pair: tuple[Origin, Origin]) -> str:
    return " and ".join(f"{file}, sheet {sheet}" if sheet else file for file, sheet in pair)
