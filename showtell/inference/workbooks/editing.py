"""A copy of the user's workbook with columns added, or with empty cells filled."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

from lxml import etree

from captions.errors import InputError
from captions.readers.mappings.values import Written
from showtell.inference.workbooks.package import WORKBOOK, Package, Sheet, column_of, letters

_CAPTION_WIDTH, _OTHER_WIDTH = 50, 18  # in characters


class _Range(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def of(cls, element: Any) -> "_Range":
        corners = element.get("ref", "A1").replace("$", "").split(":")
        first, last = corners[0], corners[-1]
        top, bottom = (re.sub(r"\D", "", each) for each in (first, last))  # none in `A:B`
        return cls(column_of(first), int(top or 1), column_of(last), int(bottom or 2**20))

    def meets(self, other: "_Range") -> bool:
        across = self.left <= other.right and other.left <= self.right
        return across and self.top <= other.bottom and other.top <= self.bottom


def extended(
    path: str, names: Sequence[str], rows: Sequence[Written], added: Sequence[Sequence[Any]]
) -> bytes:
    """The columns `names` join each sheet's table or filter, so that a sort moves them too."""
    package, sheets = Package.open(path), defaultdict[str, dict[int, Sequence[Any]]](dict)
    for row, cells in zip(rows, added, strict=True):
        sheets[row.sheet][row.line] = cells
    for name, header in {row.sheet: row for row in rows}.items():
        _extend(package, header, names, sheets[name], f"{path}, sheet {name}")
    return package.as_xlsx()


def filled(path: str, cells: Sequence[tuple[Written, int, str]]) -> bytes:
    """Each of `cells` is a row, an index into it and its new text. A formula is never replaced."""
    package = Package.open(path)
    sheets = {name: Sheet(package[package.sheet(name)[1]]) for name in {c[0].sheet for c in cells}}
    for row, index, text in cells:
        cell = sheets[row.sheet].cells[row.line].get(index + 1)
        if cell is not None and cell.find("{*}f") is not None:
            raise InputError(
                f"{path}, sheet {row.sheet}: cell {cell.get('r')} looks empty, but holds a "
                "formula. Clear it, or write a .csv instead."
            )
        sheets[row.sheet].put(row.line, index + 1, text)
    return package.as_xlsx()


def _extend(
    package: Package,
    header: Written,
    names: Sequence[str],
    added: Mapping[int, Sequence[Any]],
    place: str,
) -> None:
    position, part = package.sheet(header.sheet)
    sheet, top = Sheet(package[part]), header.header
    tables = [package[each] for each in package.links(part, "table").values()]
    last = max(column for column, name in enumerate(header.names, 1) if name.strip())
    data = _Range(1, top, last, max(added))
    ranges = [
        e for e in (*tables, *sheet.root.findall("{*}autoFilter")) if _Range.of(e).meets(data)
    ]
    last = _last_column(sheet, data, len(names), [*ranges, *tables])
    totals = {_Range.of(e).bottom for e in ranges if e.get("totalsRowCount", "0") != "0"}
    for each in ranges:
        if len(ranges) > 1 or not _widen(each, header, last, names):
            raise InputError(
                f"{place}: other cells lie to the right of the table or filter {each.get('ref')}. "
                "Captions placed after them would not move when it is sorted. Move those cells "
                "to another sheet, or write a .csv instead."
            )
    style = next((c.get("s") for n, c in sheet.cells[top].items() if n == data.right), None)
    for number, values in {top: names, **added}.items():
        for column, value in enumerate(() if number in totals else values, last + 1):
            sheet.put(number, column, value, style if number == top else None)
    _show_columns(sheet.root, last, names)
    for stale in sheet.root.findall("{*}dimension"):
        sheet.root.remove(stale)
    for each in package[WORKBOOK].iterfind(f".//{{*}}definedName[@localSheetId='{position}']"):
        end = re.fullmatch(r"([^,]*:\$)([A-Z]+)(\$\d+)?", each.text or "")
        is_known = each.get("name") in ("_xlnm._FilterDatabase", "_xlnm.Print_Area")
        if is_known and end and column_of(end[2]) <= last:
            each.text = f"{end[1]}{letters(last + len(names))}{end[3] or ''}"


def _last_column(sheet: Sheet, data: _Range, wanted: int, ranges: list[Any]) -> int:
    """The first column, from the data's last, that has `wanted` free columns after it."""
    spans = map(_Range.of, [*ranges, *sheet.root.iterfind("{*}mergeCells/{*}mergeCell")])
    beside = [each for each in spans if each.meets(data._replace(right=each.right))]
    used = {column for each in beside for column in range(each.left, each.right + 1)}
    for number in range(data.top, max([data.bottom, *(each.bottom for each in beside)]) + 1):
        used.update(column for column, cell in sheet.cells.get(number, {}).items() if len(cell))
    last = data.right
    while later := used.intersection(range(last + 1, last + wanted + 1)):
        last = max(later)
    return last


def _widen(area: Any, header: Written, last: int, names: Sequence[str]) -> bool:
    """Extend a table or filter over our columns. False if unrelated cells lie on the way."""
    old = _Range.of(area)
    between = [*header.names, *[""] * last][old.right : last]
    if not all(map(str.strip, between)):
        return False
    if (listing := area.find("{*}tableColumns")) is not None:
        first = max(int(each.get("id")) for each in listing) + 1
        for number, name in enumerate([*between, *names], first):
            name = name.replace("\n", "_x000a_")
            etree.SubElement(listing, listing[0].tag, id=str(number), name=name)
        listing.set("count", str(len(listing)))
        if len({each.get("name").lower() for each in listing}) < len(listing):
            return False
    end = letters(last + len(names))
    for each in (area, *area.iterfind(".//{*}autoFilter"), *area.iterfind(".//{*}sortState")):
        each.set("ref", re.sub(r":\$?[A-Z]+", f":{end}", each.get("ref")))
    return True


def _show_columns(root: Any, last: int, names: Sequence[str]) -> None:
    """Give our columns a width. Many sheets hide every column after their own."""
    tag, end = root.tag.removesuffix("worksheet"), last + len(names)
    if (listing := root.find("{*}cols")) is None:
        root.find("{*}sheetData").addprevious(listing := etree.SubElement(root, f"{tag}cols"))
    for old in listing.findall("*"):
        low, high = int(old.get("min")), int(old.get("max"))
        listing.remove(old)
        for start, stop in ((low, min(high, last)), (max(low, end + 1), high)):
            if start <= stop:
                listing.append(kept := copy(old))
                kept.attrib.update({"min": str(start), "max": str(stop)})
    for column, name in enumerate(names, last + 1):
        width = _CAPTION_WIDTH if name.endswith("caption") else _OTHER_WIDTH
        sizes = {"min": column, "max": column, "width": width, "customWidth": 1}
        etree.SubElement(listing, f"{tag}col", {key: str(n) for key, n in sizes.items()})
    listing[:] = sorted(listing.findall("*"), key=lambda each: int(each.get("min")))
