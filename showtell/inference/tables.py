"""Tables for people: the user's own rows as they were, and our columns after them."""

import csv
import datetime
import io
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from captions.errors import InputError
from captions.readers.mappings.values import Written
from showtell.inference.items import Item, by_row
from trainer.request import Row

MEDIA_TYPES = {
    ".csv": "text/csv; charset=utf-8",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".json": "application/json",
    ".jsonl": "application/jsonl",
}
PREFIX = "showtell_"
_SIGNED = re.compile(r"[-+][^(!|]*")

Cells = Mapping[str, Any]  # by column: text, a number, or None
Column = tuple[str, int]  # a name, and how often it came before


def result_cells(result: Row) -> Cells:
    """The columns that a caption, or the `error` in its place, adds to a row."""
    confidence = result.get("confidence")
    has_photo = result.get("file") != ""  # the row of a size or a colour often names none
    return {
        "caption": result.get("caption", ""),
        "confidence": None if confidence is None else round(confidence, 4),
        "decision": result.get("decision", "review" if has_photo else ""),
        "reason": result.get("error") or result.get("reason") or "",
        "source": "" if "error" in result else result.get("source", "model"),
    }


def ending_of(path: Path) -> str:
    if path.suffix.lower() not in MEDIA_TYPES:
        raise InputError(f"{path} ends in none of {', '.join(MEDIA_TYPES)}.")
    return path.suffix.lower()


def files_of(items: Sequence[Item]) -> list[str]:
    return list({path for item in items for path in (item.photo, item.table) if path})


def encoded(ending: str, ours: Sequence[Cells], items: Sequence[Item] = ()) -> bytes:
    """A table of `ours`, which all have the same columns, each after its item's own cells."""
    if items:
        ours, items = _one_for_each_row(ours, items)
    rows = [item.row for item in items] or [Written([], [])] * len(ours)
    taken = {name.strip().lower() for names in _headers(rows) for name in names}
    names = [_unused(name, taken) for name in (ours[0] if ours else ())]
    added = [list(cells.values()) for cells in ours]
    if ending == ".xlsx" and (book := workbook_of(items)):
        from showtell.inference.workbooks import editing

        return editing.extended(book, names, rows, added)
    return written(ending, as_shown(items) if ending == ".csv" and items else rows, names, added)


def written(
    ending: str, rows: Sequence[Written], names: Sequence[str], added: Sequence[Sequence[Any]]
) -> bytes:
    """A new table of `rows`, with the columns `names` after theirs."""
    theirs = [dict(zip(_columns(row.names), row.cells, strict=False)) for row in rows]
    columns = [*{c: None for each in _headers(rows) for c in _columns(each)}]
    if ending in (".json", ".jsonl"):
        keys = {column: _key(column, columns) for column in columns}
        objects = [
            {keys[column]: _value(cell) for column, cell in own.items()}
            | dict(zip(names, more, strict=True))
            for own, more in zip(theirs, added, strict=True)
        ]
        return _utf_8(_json(objects, ending))
    header = [*(name for name, _ in columns), *names]
    if ending == ".xlsx":
        from showtell.inference.workbooks import package

        cells = [[_value(own.get(column), flat=True) for column in columns] for own in theirs]
        return package.new([header, *([*a, *b] for a, b in zip(cells, added, strict=True))])
    # Where Excel saves with semicolons, it opens only those.
    delimiter = ";" if {row.delimiter for row in rows} == {";"} else ","
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(header if all(row.delimiter for row in rows) else map(as_text, header))
    for row, own, more in zip(rows, theirs, added, strict=True):
        values = [_value(own.get(column), flat=True) for column in columns]
        # With three decimals, an Excel that expects a decimal comma would read thousands.
        more = [f"{cell:.4f}" if isinstance(cell, float) else as_text(cell) for cell in more]
        writer.writerow([*(values if row.delimiter else map(as_text, values)), *more])
    return _utf_8("\ufeff" + text.getvalue())  # without the mark, Excel misreads accents


def workbook_of(items: Sequence[Item]) -> str | None:
    """The workbook that all of these items come from, if there is one."""
    is_one = len({item.table for item in items}) == 1
    return items[0].table if is_one and items[0].row.sheet else None


def as_shown(items: Sequence[Item]) -> list[Written]:
    """The items' rows for a CSV, with a workbook's numbers and dates as its sheets show them."""
    from showtell.inference.workbooks.formats import Formats, Shown

    formats = {book: Formats(book) for book in {item.table for item in items if item.row.sheet}}

    def safe(cell: Any) -> Any:  # a negative number is no formula
        return cell if isinstance(cell, Shown) and _SIGNED.fullmatch(cell) else as_text(cell)

    return [
        item.row._replace(
            names=list(map(as_text, item.row.names)),
            cells=list(map(safe, formats[item.table].shown(item.row))),
            delimiter=",",
        )
        if item.row.sheet
        else item.row
        for item in items
    ]


def as_text(cell: Any) -> Any:
    """For a CSV. A spreadsheet would run a cell that starts with one of these as a formula."""
    if not isinstance(cell, str):
        return "" if cell is None else cell
    cell = cell.replace("\0", " ")  # which no CSV can hold
    is_formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def from_text(cell: str) -> str:
    """What `as_text` was given."""
    return cell[1:] if as_text(cell[1:]) == cell else cell


def _one_for_each_row(
    ours: Sequence[Cells], items: Sequence[Item]
) -> tuple[list[Cells], list[Item]]:
    """The further photos of a gallery get columns of their own, such as `photo_2_caption`."""
    rows, empty = by_row(items), dict.fromkeys(ours[0], "")
    most = max(map(len, rows))
    merged: list[Cells] = [
        {
            f"photo_{n + 1}_{name}" if n else name: cell
            for n in range(most)
            for name, cell in (ours[row[n]] if n < len(row) else empty).items()
        }
        for row in rows
    ]
    return merged, [items[row[0]] for row in rows]


def _headers(rows: Sequence[Written]) -> list[tuple[str, ...]]:
    return list(dict.fromkeys(tuple(row.names) for row in rows))


def _columns(names: Sequence[str]) -> list[Column]:
    seen, columns = Counter[str](), []
    for name in names:
        columns.append((name, seen[name]))
        seen[name] += 1
    return columns


def _unused(name: str, taken: set[str]) -> str:
    return _unused(PREFIX + name, taken) if name in taken else name


def _key(column: Column, columns: Sequence[Column]) -> str:
    """JSON cannot repeat a name, so the second `size` is `size.1`."""
    name, before = column
    key = f"{name}.{before}" if before else name
    return _key((key, 1), columns) if before and (key, 0) in columns else key


def _value(cell: Any, flat: bool = False) -> Any:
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
