"""This module defines the Table that annotation files are read into, and lists its photos."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from captions.readers.document import Document, Note
from captions.readers.mappings import cells, marks, nested, products
from captions.readers.mappings.columns import Columns, find_columns, pick, plain
from captions.readers.mappings.values import (
    Caption,
    Embedded,
    Entry,
    Marked,
    Rejected,
    Row,
    Written,
    as_list,
    labels_of,
    split_of,
    text_of,
)
from captions.records import PERSON
from captions.storage.files import stem
from captions.text.tokenizer import clean

SAMPLE = 40  # the number of rows that are sampled to detect the columns


class Table(NamedTuple):
    format: str
    columns: Columns
    rows: Iterable[Row]
    split: str | None = None
    """The split of the rows that do not name their own."""
    part: str = ""
    """The value of data.rows that reads this table alone, if the file has others like it."""
    written: Mapping[str, Written] = {}
    """The rows exactly as the file has them, by location, for copying to the output."""
    no_photo: str = "it names no photo"
    """The reason to report when a row is skipped because it names no photo."""


def sample_of(rows: Sequence[Any]) -> Sequence[Any]:
    return rows[:: len(rows) // SAMPLE + 1]


def table_of(format: str, rows: list[Row], document: Document, usual: bool = True) -> Table:
    spellings: dict[str, str] = {}
    paths: dict[str, None] = {}
    kept = [] if document.needs_captions else rows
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


def entries(table: Table, document: Document) -> Iterator[Entry]:
    """Yield each photo of each table row with its captions. A row with no photo has name ""."""
    columns, rows = table.columns, list(table.rows)
    if not document.needs_captions:  # then every other column is a label
        columns = columns._replace(captions=(), split=None, used=frozenset(columns.photos))
    has_ours = columns.marks.keys() & columns.captions
    of_product = [products.product_of(row) for _, row in rows]
    every_label = [labels_of(row, columns.used) for _, row in rows]
    products.carried_down(every_label, of_product)
    firsts: dict[str, list[Caption]] = {}
    for (place, row), product, labels in zip(rows, of_product, every_label, strict=True):
        captions = _captions(row, columns, place)
        photos: list[Any] = [document.photo] if document.photo else _photos(row, columns, place)
        if product and _shares_captions(row, columns):
            first = firsts.setdefault(product, captions)
            if first is not captions and not any(captions):
                if not photos:
                    continue  # a size or colour that has no photo of its own
                captions = first
                document.notes.append(Note("Photos with no caption take their product's", place))
        paired = len(photos) == len(captions) > 1 and len(columns.captions) == len(columns.photos)
        if len(photos) > 1 and document.needs_captions:
            product = product or place
            how = "take its captions in order" if paired or has_ours else "share its captions"
            document.notes.append(Note(f"Where a row has several photos, they {how}", place))
        split = split_of(row.get(columns.split), place) if columns.split else None
        identity = text_of(row.get(columns.id), place) if columns.id else ""
        for number, photo in enumerate(photos or [""]):
            texts = captions[number : number + 1] if paired else captions
            if number and has_ours:
                texts = [marks.of_further_photo(row, number)]
            if photo in document.base64:
                photo = Embedded(*document.base64[photo])
                if document.needs_captions:
                    document.notes.append(Note("Photos are decoded from base64 text", place))
            entry = Entry(
                photo, texts, place, split or table.split, identity, labels, None, product, number
            )
            if isinstance(photo, Embedded):
                name = photo.name or text_of(as_list(row.get(columns.name or ""))[0], place)
                name = name or identity or f"{stem(document.path)}-{place.rpartition(' ')[2]}"
                named = photo.name or identity or row.get(columns.name or "")
                entry = entry._replace(name=name, embedded=photo._replace(name=str(named or "")))
            yield entry if document.needs_captions else _with_row(entry, row, table, document)


def _with_row(entry: Entry, row: dict[str, Any], table: Table, document: Document) -> Entry:
    """Return a photo's `entry` with its original table row, for copying to the output."""

    def restored(value: Any) -> Any:
        """Undo the reader's changes to a cell: restore base64 text, and name embedded photos."""
        if isinstance(value, list):
            return list(map(restored, value))
        if isinstance(value, dict):
            return {key: restored(each) for key, each in value.items()}
        if isinstance(value, str):
            return document.base64_texts.get(value, value)
        return value.name if isinstance(value, Embedded) else value

    written = table.written.get(entry.place) or Written(list(row), list(row.values()))
    separator = cells.separator_in(row.get(table.columns.photos[0]))
    written = written._replace(cells=restored(written.cells), separator=separator)
    names = (*row, *map(str.strip, written.names))
    empty = {clean(name): "" for name in names if name and name not in table.columns.photos}
    return entry._replace(written=written, labels=empty | dict(entry.labels))


def _captions(row: dict[str, Any], columns: Columns, place: str) -> list[Caption]:
    if rejected := nested.rejection(row):
        return [rejected]
    texts: list[Caption] = []
    for name in columns.captions:
        source = marks.source_of(row, columns.marks[name]) if name in columns.marks else PERSON
        for value in as_list(row.get(name)):
            if isinstance(value, str):  # in misread UTF-8, other spaces may be half of a letter
                items = cells.items(value.lstrip().rstrip(" \t\r\n"))
                texts += items if source == PERSON else [Marked(item, source) for item in items]
            elif isinstance(value, Rejected | Marked):
                texts.append(value)
            else:
                texts.append(text_of(value, place))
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


def _shares_captions(row: dict[str, Any], columns: Columns) -> bool:
    """Whether a product's rows share one caption, as Shopify's do. Alt text is never shared."""
    name = columns.captions[0] if columns.captions else ""
    is_shared = name and "alt" not in plain(name) and name not in columns.marks
    return bool(is_shared and pick(list(row), None, products.HANDLES))
