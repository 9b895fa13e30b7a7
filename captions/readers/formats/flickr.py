"""Flickr8k and Flickr30k: lines of `photo.jpg#0<tab>caption`, or Kaggle's tables of them."""

import re
from collections.abc import Iterator

from captions.files import base_name
from captions.readers.document import Document
from captions.readers.formats import table
from captions.readers.formats.entry import Entry
from captions.records import Skip
from captions.settings import DataSettings

_KAGGLE = ("captions.txt", "results.csv")
_NUMBERED = re.compile(r'"?([^\t]{1,1000}?\.\w{1,4}) ?#\d+"?(?: ?[\t,;| ]\s*([^\t]*))?')
_UNNUMBERED = re.compile(rf"({table.PHOTO_NAME}) ?[\t ]([^\t]*)", re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def claims(document: Document, settings: DataSettings) -> bool:
    if document.photo or document.is_json:
        return False
    if table.claims(document, settings):
        return base_name(document.path).lower() in _KAGGLE
    lines = [_tidy(line) for line in document.text[:50_000].split("\n") if line.strip()][:30]
    # Without the numbers, a first line of another kind is a header, whose names should decide.
    return any(map(_NUMBERED.fullmatch, lines)) or any(map(_UNNUMBERED.fullmatch, lines[:1]))


def read(document: Document, settings: DataSettings) -> Iterator[Entry | Skip]:
    if table.claims(document, settings):
        yield from table.read(document, settings)
        return
    for number, line in enumerate(map(_tidy, document.text.split("\n")), 1):
        place = f"{document.path}, line {number}"
        if match := _NUMBERED.fullmatch(line) or _UNNUMBERED.fullmatch(line):
            caption = match[2] or ""
            if quoted := _QUOTED.fullmatch(caption):  # as a spreadsheet saves it
                caption = quoted[1].replace('""', '"')
            yield Entry(match[1], [caption], place)
        elif line:
            yield Skip(place, "the line is not a photo's name and one caption", whole_photo=False)


def _tidy(line: str) -> str:
    return re.sub(r"[^\S\t]+", " ", line.strip())
