"""Write result tables: the user's own rows unchanged, followed by showtell's columns."""

import csv
import datetime
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from captions.errors import InputError
from captions.readers.mappings.marks import PREFIX, column_for
from showtell.inference.items import Item, by_row
from trainer.request import Row

MEDIA_TYPES = {
    ".csv": "text/csv; charset=utf-8",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".json": "application/json",
    ".jsonl": "application/jsonl",
}
_SIGNED = re.compile(r"[-+][^(!|]*")

Cells = Mapping[str, Any]  # by column: text, a number, or None
Column = tuple[str, int]  # a column's name, and how many earlier columns have that name


def result_cells(result: Row) -> Cells:
    confidence = result.get("confidence")
    has_photo = result.get("file") != ""  # a product variant's row often has no photo
    return {
        "caption": result.get("caption", ""),
        "confidence": None if confidence is None else round(confidence, 4),
        "decision": result.get("decision", "review" if has_photo else ""),
        "reason": result.get("error") or result.get("reason") or "",
        "source": "" if "error" in result else result.get("source", "model"),
        "doubt": result.get("doubt", ""),
    }


def ending_of(path: Path) -> str:
    if path.suffix.lower() not in MEDIA_TYPES:
        raise InputError(f"{path} must end in one of {', '.join(MEDIA_TYPES)}.")
    return path.suffix.lower()


def files_of(items: Sequence[Item]) -> list[str]:
    return list({path for item in items for path in (item.photo, item.table) if path})


def encoded(ending: str, ours: Sequence[Cells], items: Sequence[Item] = ()) -> bytes:
    """Return the user's input table with the result columns `ours` added, as a file's bytes.

    `ending` is the file's extension, such as `.csv`. `ours` has one entry for each photo.
    """
    ours, items = added_cells(ours, items)
    if ending == ".xlsx" and (book := workbook_of(items)):
        from showtell.inference.workbooks import editing

        return editing.extended(book, [item.row for item in items], ours)
    return written(ending, items, ours)


def added_cells(ours: Sequence[Cells], items: Sequence[Item]) -> tuple[list[Cells], Sequence[Item]]:
    """Group per-photo results by table row, renaming columns that clash with the user's own.

    Also return the first photo of each row.
    """
    if items:
        ours, items = _one_for_each_row(ours, items)
    taken = {name.strip().lower() for name, _ in _own_columns(items)}
    return [{_unused(name, taken): cell for name, cell in cells.items()} for cells in ours], items


def written(ending: str, items: Sequence[Item], ours: Sequence[Cells]) -> bytes:
    """Return a new table file's bytes: the user's rows, with the cells in `ours` added or set."""
    rows = list(_own_cells(ending, items)) or [{} for _ in ours]
    for row, new in zip(rows, ours, strict=True):
        for name, cell in new.items():
            row[name, 0] = _for_csv(cell) if ending == ".csv" else cell
    columns = list(dict.fromkeys([*_own_columns(items), *((n, 0) for new in ours for n in new)]))
    if ending in (".json", ".jsonl"):
        keys = {column: _key(column, columns) for column in columns}
        return _utf_8(_json([{keys[c]: cell for c, cell in row.items()} for row in rows], ending))
    header, cells = [name for name, _ in columns], [list(map(row.get, columns)) for row in rows]
    if ending == ".xlsx":
        from showtell.inference.workbooks import package

        return package.new([header, *cells])
    text, delimiters = io.StringIO(), {item.row.delimiter for item in items} or {""}
    # An Excel that saves CSV with semicolons cannot open one with commas.
    writer = csv.writer(text, delimiter=";" if delimiters == {";"} else ",")
    writer.writerows([header if all(delimiters) else map(as_text, header), *cells])
    return _utf_8("\ufeff" + text.getvalue())  # without the mark, Excel misreads accents


def workbook_of(items: Sequence[Item]) -> str | None:
    is_one = len({item.table for item in items}) == 1
    return items[0].table if is_one and items[0].row.sheet else None


def as_text(cell: Any) -> Any:
    """Escape a CSV cell that a spreadsheet would otherwise run as a formula."""
    if not isinstance(cell, str):
        return "" if cell is None else cell
    cell = cell.replace("\0", " ")  # which no CSV can hold
    is_formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def from_text(cell: str) -> str:
    return cell[1:] if as_text(cell[1:]) == cell else cell


def _one_for_each_row(
    ours: Sequence[Cells], items: Sequence[Item]
) -> tuple[list[Cells], list[Item]]:
    """Merge the results of photos that share a table row, in columns such as `photo_2_caption`."""
    rows, empty = by_row(items), dict.fromkeys(ours[0], "")
    most = max(map(len, rows))
    merged: list[Cells] = [
        {
            column_for(n, name): cell
            for n in range(most)
            for name, cell in (ours[row[n]] if n < len(row) else empty).items()
        }
        for row in rows
    ]
    return merged, [items[row[0]] for row in rows]


def _own_cells(ending: str, items: Sequence[Item]) -> Iterator[dict[Column, Any]]:
    formats = {}
    for item in items:
        row = item.row
        cells = [_value(cell, flat=ending in (".csv", ".xlsx")) for cell in row.cells]
        if ending == ".csv" and row.sheet:
            from showtell.inference.workbooks.formats import Formats

            if item.table not in formats:
                formats[item.table] = Formats(item.table)
            cells = [  # a negative number is no formula
                text if not isinstance(cell, str) and _SIGNED.fullmatch(text) else as_text(text)
                for cell, text in zip(row.cells, formats[item.table].shown(row), strict=True)
            ]
        elif ending == ".csv" and not row.delimiter:  # the user's own CSV stays as it is
            cells = list(map(as_text, cells))
        yield dict(zip(_columns(row.names), cells, strict=False))


def _for_csv(cell: Any) -> Any:
    """Format a CSV cell. Floats get four decimals, as Excel may read 0.123 as thousands."""
    return f"{cell:.4f}" if isinstance(cell, float) else as_text(cell)


def _own_columns(items: Sequence[Item]) -> list[Column]:
    headers = dict.fromkeys(tuple(item.row.names) for item in items)
    return [column for names in headers for column in _columns(names)]


def _columns(names: Sequence[str]) -> list[Column]:
    seen, columns = Counter[str](), []
    for name in names:
        columns.append((name, seen[name]))
        seen[name] += 1
    return columns


def _unused(name: str, taken: set[str]) -> str:
    return _unused(PREFIX + name, taken) if name in taken else name


def _key(column: Column, columns: Sequence[Column]) -> str:
    """Return a unique JSON key for a column, so that a second `size` becomes `size.1`."""
    name, before = column
    key = f"{name}.{before}" if before else name
    return _key((key, 1), columns) if before and (key, 0) in columns else key


def _value(cell: Any, flat: bool) -> Any:
    if isinstance(cell, float) and cell != cell:
        return None
    if isinstance(cell, float) and cell.is_integer():  # a workbook has no other kind of number
        return int(cell)
    if isinstance(cell, dict | list):
        return json.dumps(cell, ensure_ascii=False, default=str) if flat else cell
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    return cell if cell is None or isinstance(cell, str | int | float) else str(cell)


def _json(objects: list[dict[str, Any]], ending: str) -> str:
    if ending == ".json":
        return json.dumps(objects, ensure_ascii=False, default=str, indent=1) + "\n"
    return "".join(json.dumps(each, ensure_ascii=False, default=str) + "\n" for each in objects)


def _utf_8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # a file's name may be in no encoding
