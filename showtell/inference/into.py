"""Implement `caption --into COLUMN`: copy a table, filling that column's empty cells."""

import codecs
import io
import re
from collections.abc import Sequence
from contextlib import suppress

from captions.errors import InputError
from captions.readers.document import Document
from captions.readers.mappings.columns import pick, plain
from captions.readers.mappings.products import HANDLES
from captions.readers.mappings.values import Written
from captions.readers.source import examples
from captions.settings import DataSettings
from captions.storage.files import LocalFiles, suffix
from showtell.inference import tables
from showtell.inference.items import Item, by_row
from trainer.request import Row

# Matches the name of a column that describes each photo, rather than the whole product.
_PHOTO_COLUMN = re.compile("(?<![a-z])alt|caption|image|photo", re.IGNORECASE)


class Into:
    def __init__(self, items: Sequence[Item], column: str, settings: DataSettings) -> None:
        if len({item.table for item in items}) != 1 or not items[0].table:
            raise InputError("--into fills a column of one table. Give that table, and no photos.")
        self._settings, self._table = settings, items[0].table
        self._firsts = [items[indices[0]] for indices in by_row(items)]
        self.column = self._find(column)
        self._slots: list[list[tuple[Item, str]]] = []  # by row: each photo, with its present text
        is_of_photo, products = bool(_PHOTO_COLUMN.search(self.column)), set[str]()
        for indices in by_row(items):
            photos = [items[n] for n in (indices if is_of_photo else indices[:1])]
            row = photos[0].row
            cells = dict(zip(row.names, row.cells, strict=False))
            handle = str(cells.get(pick(list(cells), None, HANDLES) or "", ""))
            # Shopify takes a title on a product's later row for the start of another product.
            is_fillable = row.names and (is_of_photo or not (handle and handle in products))
            texts = _split_cell(cells.get(self.column), row.separator, len(photos))
            self._slots.append(list(zip(photos, texts, strict=False)) if is_fillable else [])
            products.add(handle)
        self.wanted = [item for slots in self._slots for item, text in slots if not text]
        """The photos whose cell is empty, and so need a caption."""
        self.filled = [(item, text) for slots in self._slots for item, text in slots if text]
        """The photos whose cell already has text, each with that text."""

    def encoded(self, ending: str, results: Sequence[Row]) -> bytes:
        """Return the table with its empty cells filled, as a file with the extension `ending`."""
        captions = (r["caption"] if r.get("decision") == "publish" else "" for r in results)
        texts = []  # by row, and empty where the cell stays as it is
        for slots in self._slots:
            new = ["" if old else " ".join(next(captions).split()) for _, old in slots]
            texts.append(_joined(slots, new) if any(new) else "")
        cells = [
            (item.row, item.row.names.index(self.column), text)
            for item, text in zip(self._firsts, texts, strict=True)
            if text and self.column in item.row.names  # only a JSON object may lack it
        ]
        if ending == suffix(self._table) and self._firsts[0].row.delimiter:
            return _spliced(self._text(), cells, self._table).encode()
        if ending == ".xlsx" and tables.workbook_of(self._firsts):
            from showtell.inference.workbooks import editing

            return editing.filled(self._table, cells)
        return tables.written(ending, self._firsts, [{self.column: t} if t else {} for t in texts])

    def _find(self, column: str) -> str:
        names = list(dict.fromkeys(name for item in self._firsts for name in item.row.names))
        if not (found := pick(names, column)):
            listed = examples(map(repr, names), 60)
            raise InputError(f"--into: {self._table} has no column {column!r}. It has {listed}.")
        for row in (item.row for item in self._firsts if item.row.names):
            if (count := list(row.names).count(found)) > 1 or (row.sheet and not count):
                where = f"{self._table}, sheet {row.sheet}," if row.sheet else self._table
                raise InputError(f"--into: {where} has {count} columns named {found!r}.")
        return found

    def _text(self) -> str:
        """Return the table's text, converted to UTF-8 because shop platforms import only that."""
        document = Document.at(self._table, LocalFiles(), self._settings)
        data, given = document.read(), self._settings.encoding or "utf-8"
        if codecs.lookup(given).name.startswith("utf-8") and b"\0" not in data:
            with suppress(UnicodeDecodeError):
                return data.decode()
        return "\ufeff" + document.decode(data, self._table)


def _split_cell(cell: object, separator: str, photos: int) -> list[str]:
    """Split a table cell that lists one text per photo. Any other cell gives a single text."""
    text = "" if cell is None or cell != cell else str(cell).strip()
    if photos == 1 or not separator:
        return [text]
    parts = re.split(rf"(?<!\\){re.escape(separator.strip(' '))}", text) if text else [""] * photos
    return [part.strip() for part in parts] if len(parts) == photos else [text]


def _joined(slots: Sequence[tuple[Item, str]], captions: Sequence[str]) -> str:
    if len(slots) == 1:
        return captions[0]
    separator = slots[0][0].row.separator
    mark = separator.strip(" ")
    escaped = "\\," if mark == "," else " "  # WooCommerce reads `\,` as a comma in an item
    new = (caption.replace(mark, escaped) for caption in captions)
    return separator.join(old or text for (_, old), text in zip(slots, new, strict=True))


def _spliced(text: str, cells: Sequence[tuple[Written, int, str]], path: str) -> str:
    """Insert the new cells into a CSV's text, keeping its quotes, spacing and line endings."""
    starts = [0]
    for line in io.StringIO(text, newline=""):
        starts.append(starts[-1] + len(line))
    pieces, done = [], 0
    for row, index, new in cells:
        delimiter, position = row.delimiter, starts[row.line - 1]
        cell = re.compile(rf'\ufeff? *"(?:[^"]|"")*" *(?=[{delimiter}\r\n]|\Z)|[^{delimiter}\r\n]*')
        spans: list[tuple[int, int]] = []
        while (found := cell.match(text, position)) and len(spans) <= index:
            spans.append(found.span())
            if text[found.end() : found.end() + 1] != delimiter:
                break
            position = found.end() + 1
        missing = index + 1 - len(spans)  # a row may end before its last empty cells
        start, end = (spans[-1][1],) * 2 if missing else spans[-1]
        expected = row.cells[index] if index < len(row.cells) else ""
        if plain(text[start:end]) != plain(expected) or len(spans) != len(row.cells[: index + 1]):
            raise InputError(
                f"--into: {path}, line {row.line}, has unpaired quotes. Fix that line."
            )
        new = tables.as_text(new)
        if text.startswith('"', start) or re.search(rf'[{delimiter}"\n]', new):
            new = '"' + new.replace('"', '""') + '"'
        pieces += [text[done:start], delimiter * missing, new]
        done = end
    return "".join([*pieces, text[done:]])
