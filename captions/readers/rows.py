"""A table's rows in order, each with its photo, for captioning. They need no captions."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from captions import progress
from captions.readers.choice import Part, tables_in
from captions.readers.dataset import counted
from captions.readers.document import Document
from captions.readers.mappings.columns import ToCaption
from captions.readers.mappings.table import Table, entries
from captions.readers.mappings.values import Embedded, Entry, Written
from captions.readers.reading import Reading
from captions.readers.resolver import Resolver
from captions.readers.source import Source
from captions.records import PHOTO_SUFFIXES, Skip
from captions.settings import DataSettings
from captions.storage.files import Files, base_name, stem, suffix
from captions.text.tokenizer import clean


class Located(NamedTuple):
    id: str
    path: str  # of its photo, or where that was expected
    problem: str  # why there is no photo
    labels: Mapping[str, str]  # every column but the photo's, even if the cell is empty
    written: Written
    place: str
    position: int = 0  # among the photos of its row
    separator: str = ""  # between the photos' names, if one cell lists several


def read_rows(path: str, settings: DataSettings, files: Files) -> list[Located]:
    """Photos are found as a run finds them. A row is given once for each photo that it names."""
    settings = ToCaption(**settings.model_dump(exclude_unset=True))
    source = Source(path if "/" in path else f"./{path}", settings, files)
    resolver = Resolver(source, source.photos)
    document = Document(source.annotations[0], files, settings, resolver.knows, bool(resolver.real))
    tables = [_for_photos(table) for table in tables_in(document)]
    notes, rows = document.notes, []
    document.notes = []  # what is noted from here on is about captions
    reading = Reading(source, resolver, [Part(document, each, path) for each in tables], [], True)
    notes += [note for note in reading.notes if note.what.startswith("Names")]
    text = document.read() if document.base64 else b""
    for table in tables:
        by_place = defaultdict(list)  # read together, as later rows take their product's columns
        for entry in entries(table, document):
            if isinstance(entry, Entry):
                by_place[entry.place].append(entry)
        for row in table.rows:
            if isinstance(row, Skip):
                rows.append(Located("", "", row.reason, {}, Written([], []), row.item))
                continue
            place, values = row
            written = table.written.get(place) or Written(list(values), list(values.values()))
            columns = [*values, *(each.strip() for each in written.names)]
            labels = {clean(each): "" for each in columns if each not in table.columns.used}
            labels.pop("", None)
            written = written._replace(cells=_restored(written.cells, document, text))
            separator = _separator(values.get(table.columns.photos[0]), by_place[place])
            for position, entry in enumerate(by_place[place]):
                match = reading.match_of(entry, document) if entry.name else None
                photo, problem = match[:2] if match else ("", f"it names no photo ({place})")
                name = stem(photo) if suffix(photo) in PHOTO_SUFFIXES else base_name(photo)
                name = name if position else entry.id or name
                its = labels | dict(entry.labels)
                rows.append(Located(name, photo, problem, its, written, place, position, separator))
    for note in counted(notes):
        progress.warn(note)
    return rows


def _for_photos(table: Table) -> Table:
    used = frozenset(table.columns.photos)
    columns = table.columns._replace(captions=(), split=None, used=used)
    return table._replace(columns=columns, rows=list(table.rows))


def _separator(cell: Any, photos: list[Entry]) -> str:
    if len(photos) < 2 or not isinstance(cell, str):
        return ""
    found = re.match(r"\s*[,;|\n] ?", cell.partition(photos[0].name)[2])
    return found[0] if found else ""


def _restored(value: Any, document: Document, text: bytes) -> Any:
    """With base64 where the file has it, and a name in place of a photo's bytes."""
    if isinstance(value, Embedded):
        return value.name
    if isinstance(value, list):
        return [_restored(each, document, text) for each in value]
    if isinstance(value, dict):
        return {key: _restored(each, document, text) for key, each in value.items()}
    if isinstance(value, str) and value in document.base64:
        start, size = document.base64[value][0].removesuffix(".base64").split("+")
        whole = text[int(stem(value).removeprefix("base64-")) : int(start) + int(size)]
        return whole.decode().replace("\\/", "/").replace("\\n", "\n")
    return value
