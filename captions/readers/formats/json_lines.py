"""JSON Lines: an object per line. Hugging Face's `metadata.jsonl` is one."""

from collections.abc import Iterator

from captions.errors import InputError
from captions.readers.document import Document
from captions.readers.formats.columns import is_header, read_objects
from captions.readers.formats.entry import Entry
from captions.settings import DataSettings


def claims(document: Document, settings: DataSettings) -> bool:
    rows = [row for _, row in document.values[:100] if isinstance(row, dict)]
    return any(is_header(row, settings) for row in rows)


def read(document: Document, settings: DataSettings) -> Iterator[Entry]:
    rows = [(f"{document.path}, line {line}", row) for line, row in document.values]
    for place, row in rows:
        if not isinstance(row, dict):
            raise InputError(f"{place} must be an object, not {str(row)[:60]!r}.")
    return read_objects(rows, settings, document.path)
