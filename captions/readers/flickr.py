"""Flickr8k and Flickr30k: lines of `photo.jpg#0<tab>caption`, or Kaggle's tables of them."""

import re
from collections.abc import Iterator

from captions.document import Document
from captions.files import base_name
from captions.readers import table
from captions.readers.entry import Entry
from captions.records import Skip
from captions.settings import DataSettings

_KAGGLE = ("captions.txt", "results.csv")
_NUMBERED = re.compile(r'\s*"?([^\t]{1,1000}?\.\w{1,4}) ?#\d+"?(?:[\s,;|]+(.*))?')
_UNNUMBERED = re.compile(rf"\s*({table.PHOTO_NAME})(?:\t| +)([^\t]*)\s*", re.IGNORECASE)


def claims(document: Document, settings: DataSettings) -> bool:
    if document.photo or document.is_json:
        return False
    if table.claims(document, settings):
        return base_name(document.path).lower() in _KAGGLE
    lines = [line for line in document.text[:50_000].split("\n") if line.strip()][:30]
    return 2 * sum(bool(_match(line)) for line in lines) > len(lines)


def read(document: Document, settings: DataSettings) -> Iterator[Entry | Skip]:
    if table.claims(document, settings):
        yield from table.read(document, settings)
        return
    for number, line in enumerate(document.text.split("\n"), 1):
        place = f"{document.path}, line {number}"
        if match := _match(line):
            yield Entry(match[1], [match[2] or ""], place)
        elif line.strip():
            yield Skip(place, "the line is not a photo's name and a caption", whole_photo=False)


def _match(line: str) -> re.Match[str] | None:
    return _NUMBERED.fullmatch(line) or _UNNUMBERED.fullmatch(line)
