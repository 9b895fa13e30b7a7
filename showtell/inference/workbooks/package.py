"""Create new xlsx workbooks, and read and edit the XML files inside existing ones."""

import io
import posixpath
import re
import zipfile
from collections.abc import Sequence
from functools import cache
from typing import Any

from lxml import etree
from openpyxl import Workbook
from openpyxl.utils import coordinate_to_tuple, get_column_letter

from captions.errors import InputError

WORKBOOK = "xl/workbook.xml"

_MOST_ROWS, _MOST_CHARACTERS = 1_048_576, 32_767  # Excel's limits
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
# What XML cannot hold, and text that looks like Excel's escape for that.
_ESCAPED = re.compile("[\0-\b\v-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def new(rows: Sequence[Sequence[Any]]) -> bytes:
    if len(rows) > _MOST_ROWS:
        raise InputError(f"A workbook holds at most {_MOST_ROWS:,} rows. Write a .csv instead.")
    book, file = Workbook(), io.BytesIO()
    book.active.title = "Captions"
    for number, values in enumerate(rows, 1):
        for column, value in enumerate(values, 1):
            if value not in (None, ""):
                cell = book.active.cell(number, column)
                cell.value = _storable(value, cell.coordinate)
                if isinstance(cell.value, str):
                    cell.data_type = "s"  # otherwise text that starts with = would be a formula
    book.save(file)
    return file.getvalue()


class Package:
    def __init__(self, path: str) -> None:
        with zipfile.ZipFile(path) as archive:
            self.parts = {name: archive.read(name) for name in archive.namelist()}
        self._parsed: dict[str, Any] = {}
        self.sheet = cache(lambda name: Sheet(self, name))

    def __getitem__(self, name: str) -> Any:
        if name not in self._parsed:
            parser = etree.XMLParser(resolve_entities=False)
            self._parsed[name] = etree.fromstring(self.parts[name], parser)
        return self._parsed[name]

    def links(self, name: str, kind: str) -> dict[str, str]:
        """Return the files of type `kind` that the workbook's XML file `name` links to, by id."""
        folder, file = posixpath.split(name)
        listing = f"{folder}/_rels/{file}.rels"
        return {
            link.get("Id"): posixpath.normpath(posixpath.join("/", folder, link.get("Target")))[1:]
            for link in (self[listing].iterfind("*") if listing in self.parts else ())
            if link.get("Type", "").endswith(f"/{kind}")
        }

    def as_xlsx(self) -> bytes:
        """Return the edited workbook without macros, because Excel refuses an .xlsx with them."""
        for name in [name for name in self.parts if "vbaProject" in name]:
            del self.parts[name]
        for listing in self.parts.keys() & {"[Content_Types].xml", "xl/_rels/workbook.xml.rels"}:
            for each in self[listing].findall("*"):
                is_macro = "vbaProject" in each.get("ContentType", "") + each.get("Type", "")
                if is_macro and each.get("Extension"):  # printers' settings may end in .bin too
                    each.set("ContentType", f"{_TYPE}.printerSettings")
                elif is_macro:
                    each.getparent().remove(each)
                elif each.get("PartName") == f"/{WORKBOOK}":
                    each.set("ContentType", f"{_TYPE}.sheet.main+xml")
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in self.parts.items():
                if name in self._parsed:
                    data = etree.tostring(self[name], encoding="UTF-8", standalone=True)
                archive.writestr(name, data)
        return file.getvalue()


class Sheet:
    def __init__(self, package: Package, name: str) -> None:
        sheets = package[WORKBOOK].findall("{*}sheets/{*}sheet")
        self.position = [each.get("name") for each in sheets].index(name)
        link = next(value for key, value in sheets[self.position].items() if key.endswith("}id"))
        self.part = package.links(WORKBOOK, "worksheet")[link]
        self.root, self.rows, number = package[self.part], dict[int, Any](), 0
        self.cells: dict[int, dict[int, Any]] = {}
        for row in self.root.iterfind("{*}sheetData/{*}row"):
            number, column = int(row.get("r", number + 1)), 0
            self.rows[number], self.cells[number] = row, {}
            for cell in row.iterfind("{*}c"):
                column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column + 1
                cell.set("r", f"{get_column_letter(column)}{number}")
                self.cells[number][column] = cell

    def put(self, number: int, column: int, value: Any, style: str | None = None) -> None:
        """Set a cell. Strings are stored as text, so they are never formulas and keep zeros."""
        if value in (None, ""):
            return
        row, cells = self.rows[number], self.cells[number]
        tag = row.tag.removesuffix("row")
        cell = etree.SubElement(row, f"{tag}c", r=f"{get_column_letter(column)}{number}")
        if (old := cells.get(column)) is not None:
            style = style or old.get("s")
            row.replace(old, cell)
        elif column < max(cells, default=0):
            cells[min(each for each in cells if each > column)].addprevious(cell)
        cells[column] = cell
        row.attrib.pop("spans", None)
        if style:
            cell.set("s", style)
        if isinstance(value := _storable(value, cell.get("r")), str):
            cell.set("t", "inlineStr")
            space = {"{http://www.w3.org/XML/1998/namespace}space": "preserve"}
            etree.SubElement(etree.SubElement(cell, f"{tag}is"), f"{tag}t", space).text = value
        else:
            etree.SubElement(cell, f"{tag}v").text = str(value)


def _storable(value: Any, cell: str) -> Any:
    """Return a value that Excel can store. A number of over 15 digits becomes text."""
    if not isinstance(value, str) and abs(value) < 10**15:
        return value
    text = _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value))
    if len(text) > _MOST_CHARACTERS:
        raise InputError(
            f"Cell {cell} would be longer than the {_MOST_CHARACTERS:,} characters that a "
            "workbook holds. Write a .csv or .json instead."
        )
    return text
