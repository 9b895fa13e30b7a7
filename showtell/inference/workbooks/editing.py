"""Copy the user's workbook with columns added, or with empty cells filled."""

import re
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

from lxml import etree
from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.worksheet.cell_range import CellRange

from captions.errors import InputError
from captions.readers.mappings.values import Written
from showtell.inference.workbooks.package import WORKBOOK, Package, Sheet

_CAPTION_WIDTH, _OTHER_WIDTH = 50, 18  # in characters


def extended(path: str, rows: Sequence[Written], added: Sequence[Mapping[str, Any]]) -> bytes:
    """Return the workbook with the `added` cells after each row, inside any table or filter."""
    package, names = Package(path), list(added[0])
    for name, header in {row.sheet: row for row in rows}.items():
        own = {row.line: new for row, new in zip(rows, added, strict=True) if row.sheet == name}
        _extend(package, header, names, own, f"{path}, sheet {name}")
    return package.as_xlsx()


def filled(path: str, cells: Sequence[tuple[Written, int, str]]) -> bytes:
    """Return the workbook with each (row, column index, text) written. Formulas are refused."""
    package = Package(path)
    for row, index, text in cells:
        cell = package.sheet(row.sheet).cells[row.line].get(index + 1)
        if cell is not None and cell.find("{*}f") is not None:
            raise InputError(
                f"{path}, sheet {row.sheet}: cell {cell.get('r')} looks empty, but holds a "
                "formula. Clear it, or write a .csv instead."
            )
        package.sheet(row.sheet).put(row.line, index + 1, text)
    return package.as_xlsx()


def _extend(
    package: Package,
    header: Written,
    names: Sequence[str],
    added: Mapping[int, Mapping[str, Any]],
    place: str,
) -> None:
    sheet, top = package.sheet(header.sheet), header.header
    tables = [package[each] for each in package.links(sheet.part, "table").values()]
    last = max(column for column, name in enumerate(header.names, 1) if name.strip())
    data = CellRange(min_col=1, min_row=top, max_col=last, max_row=max(top, *added))
    filters = sheet.root.findall("{*}autoFilter")
    ranges = [each for each in (*tables, *filters) if not _area(each).isdisjoint(data)]
    last = _last_column(sheet, data, len(names), [*ranges, *tables])
    totals = {_area(each).max_row for each in ranges if each.get("totalsRowCount", "0") != "0"}
    for each in ranges:
        if len(ranges) > 1 or not _widen(each, header, last, names):
            raise InputError(
                f"{place}: other cells lie to the right of the table or filter {each.get('ref')}. "
                "Captions placed after them would not move when it is sorted. Move those cells "
                "to another sheet, or write a .csv instead."
            )
    style = next((c.get("s") for n, c in sheet.cells[top].items() if n == data.max_col), None)
    for column, name in enumerate(names, last + 1):
        sheet.put(top, column, name, style)
        for number in added.keys() - totals:
            sheet.put(number, column, added[number][name])
    _show_columns(sheet.root, last, names)
    for stale in sheet.root.findall("{*}dimension"):
        sheet.root.remove(stale)
    own_names = f".//{{*}}definedName[@localSheetId='{sheet.position}']"
    for each in package[WORKBOOK].iterfind(own_names):
        end = re.fullmatch(r"([^,]*:\$)([A-Z]+)(\$\d+)?", each.text or "")
        is_known = each.get("name") in ("_xlnm._FilterDatabase", "_xlnm.Print_Area")
        if is_known and end and column_index_from_string(end[2]) <= last:
            each.text = f"{end[1]}{get_column_letter(last + len(names))}{end[3] or ''}"


def _area(element: Any) -> CellRange:
    left, top, right, bottom = range_boundaries(element.get("ref", "A1"))  # `A:B` has no rows
    return CellRange(None, left or 1, top or 1, right or 2**14, bottom or 2**20)


def _last_column(sheet: Sheet, data: CellRange, wanted: int, ranges: list[Any]) -> int:
    """Return the number of the column after which `wanted` new, empty columns fit beside `data`."""
    areas = map(_area, [*ranges, *sheet.root.iterfind("{*}mergeCells/{*}mergeCell")])
    beside = [a for a in areas if a.min_row <= data.max_row and data.min_row <= a.max_row]
    used = {column for each in beside for column in range(each.min_col, each.max_col + 1)}
    for number in range(data.min_row, max(each.max_row for each in (data, *beside)) + 1):
        used.update(column for column, cell in sheet.cells.get(number, {}).items() if len(cell))
    last = data.max_col
    while later := used.intersection(range(last + 1, last + wanted + 1)):
        last = max(later)
    return last


def _widen(area: Any, header: Written, last: int, names: Sequence[str]) -> bool:
    """Extend an Excel table or filter over the columns `names`. Return False if it cannot be."""
    between = [*header.names, *[""] * last][_area(area).max_col : last]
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
    end = get_column_letter(last + len(names))
    for each in (area, *area.iterfind(".//{*}autoFilter"), *area.iterfind(".//{*}sortState")):
        each.set("ref", re.sub(r":\$?[A-Z]+", f":{end}", each.get("ref")))
    return True


def _show_columns(root: Any, last: int, names: Sequence[str]) -> None:
    """Give the added columns `names` a width, because many sheets hide their unused columns."""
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
