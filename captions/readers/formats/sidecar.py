"""A `.txt` beside each photo, with one caption per line."""

from collections.abc import Iterator

from captions.files import stem
from captions.readers.document import Document
from captions.readers.formats.entry import Entry
from captions.settings import DataSettings


def claims(document: Document, settings: DataSettings) -> bool:
    return document.photo is not None


def read(document: Document, settings: DataSettings) -> Iterator[Entry]:
    lines = [line for line in document.text.split("\n") if line.strip()]
    yield Entry(stem(document.path), lines, document.path)
