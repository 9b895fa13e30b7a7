"""A JSON list of objects, as BLIP and ALBEF have it: `image`, and one `caption` or a list."""

from collections.abc import Iterator

from captions.readers.document import Document
from captions.readers.formats.columns import is_header, read_objects
from captions.readers.formats.entry import Entry, objects_of
from captions.settings import DataSettings


def claims(document: Document, settings: DataSettings) -> bool:
    rows = document.json
    return isinstance(rows, list) and any(
        isinstance(row, dict) and is_header(row, settings) for row in rows[:100]
    )


def read(document: Document, settings: DataSettings) -> Iterator[Entry]:
    rows = [
        (f"{document.path}, item {number}", row)
        for number, row in enumerate(objects_of(document.json, document.path), 1)
    ]
    return read_objects(rows, settings, document.path)
