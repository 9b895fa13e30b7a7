"""The parts of an xlsx file, and the cells of its sheets."""

import io
import posixpath
import re
import zipfile
from collections.abc import Sequence
from typing import Any

from lxml import etree

from captions.errors import InputError

_MOST_ROWS, _MOST_CHARACTERS = 1_048_576, 32_767  # Excel's limits
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN, _LINKS = (
    f"{_SCHEMAS}/spreadsheetml/2006/main",
    f"{_SCHEMAS}/officeDocument/2006/relationships",
)
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_LINK = (
    f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
    f'<Relationship Id="a" Type="{_LINKS}/{{}}" Target="{{}}"/></Relationships>'
)
WORKBOOK, _SHEET = "xl/workbook.xml", "xl/worksheets/sheet1.xml"
_EMPTY = {
    "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
    '<Default Extension="rels" '
    'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    f'<Override PartName="/xl/workbook.xml" ContentType="{_TYPE}.sheet.main+xml"/>'
    f'<Override PartName="/{_SHEET}" ContentType="{_TYPE}.worksheet+xml"/></Types>',
    "_rels/.rels": _LINK.format("officeDocument", "xl/workbook.xml"),
    "xl/_rels/workbook.xml.rels": _LINK.format("worksheet", "worksheets/sheet1.xml"),
    "xl/workbook.xml": f'<workbook xmlns="{_MAIN}" xmlns:r="{_LINKS}"><sheets>'
    '<sheet name="Captions" sheetId="1" r:id="a"/></sheets></workbook>',
    _SHEET: f'<worksheet xmlns="{_MAIN}"><sheetData/></worksheet>',
}
# What XML cannot hold, and text that looks like Excel's escape for that.
_ESCAPED = re.compile("[\0-\b\v-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class Package:
    """A workbook's files by name. Those that are asked for are parsed, and may be edited."""

    def __init__(self, parts: dict[str, bytes]) -> None:
        self.parts, self._parsed = parts, dict[str, Any]()

    @classmethod
    def open(cls, path: str) -> "Package":
        with zipfile.ZipFile(path) as archive:
            return cls({name: archive.read(name) for name in archive.namelist()})

    def __getitem__(self, name: str) -> Any:
        if name not in self._parsed:
            parser = etree.XMLParser(resolve_entities=False)
            self._parsed[name] = etree.fromstring(self.parts[name], parser)
        return self._parsed[name]

    def links(self, name: str, kind: str) -> dict[str, str]:
        """By id, the parts of one kind that a part refers to."""
        folder, file = posixpath.split(name)
        listing = f"{folder}/_rels/{file}.rels"
        return {
            link.get("Id"): posixpath.normpath(posixpath.join("/", folder, link.get("Target")))[1:]
            for link in (self[listing].iterfind("*") if listing in self.parts else ())
            if link.get("Type", "").endswith(f"/{kind}")
        }

    def sheet(self, name: str) -> tuple[int, str]:
        """The sheet's position, and the name of its part."""
        sheets = self[WORKBOOK].findall("{*}sheets/{*}sheet")
        position = [each.get("name") for each in sheets].index(name)
        link = next(value for key, value in sheets[position].items() if key.endswith("}id"))
        return position, self.links(WORKBOOK, "worksheet")[link]

    def as_xlsx(self) -> bytes:
        """Without any macros, since Excel refuses an .xlsx that has them."""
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
    """Rows and columns are counted from 1."""

    def __init__(self, root: Any) -> None:
        self.root, self.rows, number = root, dict[int, Any](), 0
        self.cells: dict[int, dict[int, Any]] = {}
        for row in root.iterfind("{*}sheetData/{*}row"):
            number, column = int(row.get("r", number + 1)), 0
            self.rows[number], self.cells[number] = row, {}
            for cell in row.iterfind("{*}c"):
                column = column_of(cell.get("r", "")) or column + 1
                cell.set("r", f"{letters(column)}{number}")
                self.cells[number][column] = cell

    def put(self, number: int, column: int, value: Any, style: str | None = None) -> None:
        """Text is written as text, so it is never a formula, and keeps its zeros."""
        if value is None or value == "":
            return
        row, cells = self.rows[number], self.cells[number]
        tag = row.tag.removesuffix("row")
        cell = etree.SubElement(row, f"{tag}c", r=f"{letters(column)}{number}")
        if (old := cells.get(column)) is not None:
            style = style or old.get("s")
            row.replace(old, cell)
        elif column < max(cells, default=0):
            cells[min(each for each in cells if each > column)].addprevious(cell)
        cells[column] = cell
        row.attrib.pop("spans", None)
        if style:
            cell.set("s", style)
        if isinstance(value, bool):
            cell.set("t", "b")
            value = int(value)
        if not isinstance(value, str) and abs(value) < 10**15:  # Excel keeps 15 digits
            etree.SubElement(cell, f"{tag}v").text = str(value)
            return
        if len(text := str(value)) > _MOST_CHARACTERS:
            raise InputError(
                f"Cell {cell.get('r')} would be longer than the {_MOST_CHARACTERS:,} characters "
                "that a workbook holds. Write a .csv or .json instead."
            )
        cell.set("t", "inlineStr")
        inner = etree.SubElement(etree.SubElement(cell, f"{tag}is"), f"{tag}t")
        inner.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
        inner.text = _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def new(rows: Sequence[Sequence[Any]]) -> bytes:
    if len(rows) > _MOST_ROWS:
        raise InputError(f"A workbook holds at most {_MOST_ROWS:,} rows. Write a .csv instead.")
    package = Package({name: text.encode() for name, text in _EMPTY.items()})
    for number in range(1, len(rows) + 1):
        etree.SubElement(package[_SHEET][0], f"{{{_MAIN}}}row", r=str(number))
    sheet = Sheet(package[_SHEET])
    for number, values in enumerate(rows, 1):
        for column, value in enumerate(values, 1):
            sheet.put(number, column, value)
    return package.as_xlsx()


def letters(column: int) -> str:
    return letters((column - 1) // 26) + chr(65 + (column - 1) % 26) if column else ""


def column_of(reference: str) -> int:
    """2 for `B7`."""
    name = reference.rstrip("0123456789")
    return sum(26**n * (ord(letter) - 64) for n, letter in enumerate(reversed(name)))
