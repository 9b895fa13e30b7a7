"""`caption --into COLUMN`: the user's table with that column's empty cells filled."""

import codecs
import io
import re
from collections.abc import Sequence
from pathlib import Path

from captions.errors import InputError
from captions.readers.document import Document
from captions.readers.mappings.columns import pick, plain
from captions.readers.mappings.products import HANDLES
from captions.readers.mappings.values import Written
from captions.readers.source import examples
from captions.settings import DataSettings
from captions.storage.files import FileInfo, LocalFiles, suffix
from showtell.inference import tables
from showtell.inference.items import Item, by_row
from trainer.request import Row

# In the name of a column that is about each photo. Other columns are about the product.
_OF_A_PHOTO = re.compile("(?<![a-z])alt|caption|image|photo", re.IGNORECASE)


class Into:
    def __init__(self, items: Sequence[Item], column: str, settings: DataSettings) -> None:
        if len({item.table for item in items}) != 1 or not items[0].table:
            raise InputError("--into fills a column of one table. Give that table, and no photos.")
        self._items, self._settings, self._table = items, settings, items[0].table
        self._rows = by_row(items)
        self.column = self._find(column)
        self._indices: list[int] = []  # of the items to caption
        self.filled: list[tuple[Item, str]] = []  # the others, with their cell's text
        is_of_photo, products = bool(_OF_A_PHOTO.search(self.column)), set[str]()
        for indices in self._rows:
            first = items[indices[0]]
            cells = dict(zip(first.row.names, first.row.cells, strict=False))
            handle = str(cells.get(pick(list(cells), None, HANDLES) or "", ""))
            # Shopify takes a title on a product's later row for the start of another product.
            if first.row.names and (is_of_photo or not (handle and handle in products)):
                slots = self._slots(indices) if is_of_photo else self._slots(indices[:1])
                texts = dict(zip(indices, slots, strict=False))
                self._indices += [n for n, text in texts.items() if not text]
                self.filled += [(items[n], text) for n, text in texts.items() if text]
            products.add(handle)
        self._is_of_photo = is_of_photo
        self.wanted = [items[n] for n in self._indices]
        """The photos whose cell is empty."""

    def encoded(self, ending: str, results: Sequence[Row]) -> bytes:
        """`results` has a row for each of `wanted`."""
        captions = {
            n: " ".join(result["caption"].split())
            for n, result in zip(self._indices, results, strict=True)
            if result.get("decision") == "publish"
        }
        items = [self._items[indices[0]] for indices in self._rows]
        texts = {
            number: self._joined(indices if self._is_of_photo else indices[:1], captions)
            for number, indices in enumerate(self._rows)
            if any(n in captions for n in indices)
        }
        cells = [(items[n].row, self._index(items[n].row), text) for n, text in texts.items()]
        if ending == suffix(self._table) and items[0].row.delimiter:
            return _spliced(self._text(), cells, self._table).encode()
        if ending == ".xlsx" and tables.workbook_of(items):
            from showtell.inference.workbooks import editing

            return editing.filled(self._table, cells)
        rows = tables.as_shown(items) if ending == ".csv" else [item.row for item in items]
        for number, (row, index, text) in zip(texts, cells, strict=True):
            values = [*rows[number].cells, *[""] * (index + 1 - len(row.cells))]
            values[index] = tables.as_text(text) if ending == ".csv" else text
            names = [*rows[number].names, self.column][: max(len(row.names), index + 1)]
            rows[number] = rows[number]._replace(names=names, cells=values)
        return tables.written(ending, rows, [], [[]] * len(rows))

    def _find(self, column: str) -> str:
        names = list(dict.fromkeys(name for item in self._items for name in item.row.names))
        if not (found := pick(names, column)):
            listed = examples(map(repr, names), 60)
            raise InputError(f"--into: {self._table} has no column {column!r}. It has {listed}.")
        for row in (item.row for item in self._items if item.row.names):
            if (count := list(row.names).count(found)) > 1 or (row.sheet and not count):
                where = f"{self._table}, sheet {row.sheet}," if row.sheet else self._table
                raise InputError(f"--into: {where} has {count} columns named {found!r}.")
        return found

    def _index(self, row: Written) -> int:
        return [*row.names, self.column].index(self.column)  # a JSON object may lack the key

    def _slots(self, indices: range) -> list[str]:
        """The cell's text for each photo. A gallery's cell is a list, like that of its photos."""
        first = self._items[indices[0]]
        index = self._index(first.row)
        cell = first.row.cells[index] if index < len(first.row.cells) else None
        text = "" if cell is None or cell != cell else str(cell).strip()
        if len(indices) == 1 or not first.separator:
            return [text]
        separator = re.escape(first.separator.strip(" "))
        slots = [each.strip() for each in re.split(rf"(?<!\\){separator}", text)]
        if text and len(slots) != len(indices):  # one text for the whole gallery
            return [text]
        return slots if text else [""] * len(indices)

    def _joined(self, indices: range, captions: dict[int, str]) -> str:
        if len(slots := self._slots(indices)) == 1:
            return captions[indices[0]]
        separator = self._items[indices[0]].separator
        mark = separator.strip(" ")
        escaped = "\\," if mark == "," else " "  # WooCommerce reads `\,` as a comma in an item
        return separator.join(
            text or captions.get(n, "").replace(mark, escaped)
            for n, text in zip(indices, slots, strict=True)
        )

    def _text(self) -> str:
        """Shops import only UTF-8, so a file in another encoding is converted."""
        data, given = Path(self._table).read_bytes(), self._settings.encoding or "utf-8"
        try:
            if codecs.lookup(given).name.startswith("utf-8") and b"\0" not in data:
                return data.decode()
        except UnicodeDecodeError:
            pass
        document = Document(FileInfo(self._table, len(data), 0), LocalFiles(), self._settings)
        return "\ufeff" + document.decode(data, self._table)


def _spliced(text: str, cells: Sequence[tuple[Written, int, str]], path: str) -> str:
    """The file's own text with new cells, so that its quotes, spacing and line ends all stay."""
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
            raise InputError(f"{path}, line {row.line}, has unpaired quotes. Fix it for --into.")
        new = tables.as_text(new)
        if text.startswith('"', start) or re.search(rf'[{delimiter}"\n]', new):
            new = '"' + new.replace('"', '""') + '"'
        pieces += [text[done:start], delimiter * missing, new]
        done = end
    return "".join([*pieces, text[done:]])
