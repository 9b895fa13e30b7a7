"""Rows with their columns, which every container gives, and the entries that they make."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from captions.files import stem
from captions.readers.document import Document, Note
from captions.readers.mappings import cells, nested
from captions.readers.mappings.columns import Columns, ToCaption, find_columns, pick, plain
from captions.readers.mappings.values import (
    Embedded,
    Entry,
    Rejected,
    Row,
    Written,
    as_list,
    labels_of,
    split_of,
    text_of,
)
from captions.records import Skip

SAMPLE = 40  # rows whose values help to tell the columns


class Table(NamedTuple):
    format: str
    columns: Columns
    rows: Iterable[Row | Skip]
    split: str | None = None
    """For rows that name none."""
    part: str = ""
    """The value of data.rows that reads this table alone, if the file has others like it."""
    written: Mapping[str, Written] = {}
    """By place, for `ToCaption`, where `rows` are not as the file has them."""


def sample_of(rows: Sequence[Any]) -> Sequence[Any]:
    return rows[:: len(rows) // SAMPLE + 1]


def table_of(format: str, rows: list[Row], document: Document, usual: bool = True) -> Table:
    """For rows that may be nested, and may lack keys or spell them in several ways."""
    spellings: dict[str, str] = {}
    paths: dict[str, None] = {}
    kept = rows if isinstance(document.settings, ToCaption) else []
    written = {place: Written(list(row), list(row.values())) for place, row in kept}
    for index, (place, row) in enumerate(rows):
        row = nested.label_studio(row)
        row = {spellings.setdefault(plain(key), key): value for key, value in row.items()}
        rows[index] = place, nested.flattened(row, place, document)
        paths |= dict.fromkeys(rows[index][1])
    names = list(spellings.values())
    sample = [row for _, row in sample_of(rows)]
    columns = find_columns(names, sample, document, [path for path in paths if path not in names])
    return Table(format, columns._replace(usual=usual and columns.usual), rows, written=written)


def entries(table: Table, document: Document) -> Iterator[Entry | Skip]:
    columns = table.columns
    products: dict[str, list[str | Rejected]] = {}
    for each in table.rows:
        if isinstance(each, Skip):
            yield each
            continue
        place, row = each
        captions = _captions(row, columns, place)
        photos: list[Any] = [document.photo] if document.photo else _photos(row, columns, place)
        if handle := _product(row, columns):  # a shop writes its text once, in the first row
            first = products.setdefault(handle, captions)
            if first is not captions and not any(captions):
                if not photos:
                    continue  # a size or colour that has no photo of its own
                captions = first
                document.notes.append(Note("Further photos take their product's caption", place))
        paired = len(photos) == len(captions) > 1 and len(columns.captions) == len(columns.photos)
        if len(photos) > 1:
            how = "take its captions in order" if paired else "share its captions"
            document.notes.append(Note(f"The photos of a row with several {how}", place))
        split = split_of(row.get(columns.split), place) if columns.split else None
        identity = text_of(row.get(columns.id), place) if columns.id else ""
        labels = labels_of(row, columns.used)
        for number, photo in enumerate(photos or [""]):
            texts = captions[number : number + 1] if paired else captions
            if photo in document.base64:
                photo = Embedded(*document.base64[photo])
                document.notes.append(Note("Photos are read from their base64", place))
            entry = Entry(photo, texts, place, split or table.split, identity, labels)
            if isinstance(photo, Embedded):
                name = photo.name or text_of(as_list(row.get(columns.name or ""))[0], place)
                name = name or identity or f"{stem(document.path)}-{place.rpartition(' ')[2]}"
                named = photo.name or identity or row.get(columns.name or "")
                entry = entry._replace(name=name, embedded=photo._replace(name=str(named or "")))
            yield entry


def _captions(row: dict[str, Any], columns: Columns, place: str) -> list[str | Rejected]:
    if rejected := nested.rejection(row):
        return [rejected]
    texts: list[str | Rejected] = []
    for name in columns.captions:
        for value in as_list(row.get(name)):
            if isinstance(value, str):  # in misread UTF-8, other spaces may be half of a letter
                texts += cells.items(value.lstrip().rstrip(" \t\r\n"))
            else:
                texts.append(value if isinstance(value, Rejected) else text_of(value, place))
    # A photo need not fill every one of caption_1, caption_2...
    return [text for text in texts if text or len(columns.captions) == 1]


def _photos(row: dict[str, Any], columns: Columns, place: str) -> list[Any]:
    photos: list[Any] = []
    for value in (value for name in columns.photos for value in as_list(row.get(name))):
        if isinstance(value, Embedded):
            photos.append(value)
        elif not isinstance(value, Rejected):
            photos += filter(None, cells.photo_names(text_of(value, place)))
    return photos


def _product(row: dict[str, Any], columns: Columns) -> str:
    """Shopify's handle, unless the caption is one that each photo has for itself."""
    name = pick(list(row), None, ("handle", "urlhandle", "handleid"))
    is_shared = columns.captions and "alt" not in plain(columns.captions[0])
    return str(row[name] or "") if name and is_shared else ""
