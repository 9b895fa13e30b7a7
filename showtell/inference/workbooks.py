"""Adding cells to an xlsx file. Spreadsheet libraries save only the parts that they understand,
and drop the values of formulas, so the sheet's XML is added to and the rest is copied."""

import io
import posixpath
import re
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

from lxml import etree

from captions.errors import InputError
from captions.readers.mappings.values import Written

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
_SHEET = "xl/worksheets/sheet1.xml"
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

Parts = dict[str, bytes]


def new(rows: Sequence[Sequence[Any]]) -> bytes:
    if len(rows) > _MOST_ROWS:
        raise InputError(f"A workbook holds at most {_MOST_ROWS:,} rows. Write a .csv instead.")
    sheet = _parsed(_EMPTY[_SHEET].encode())
    for number, cells in enumerate(rows, 1):
        _append(etree.SubElement(sheet[0], f"{{{_MAIN}}}row", r=str(number)), number, 0, cells)
    return _zipped({name: text.encode() for name, text in _EMPTY.items()} | {_SHEET: _xml(sheet)})


def extended(
    path: str, names: Sequence[str], rows: Sequence[Written], added: Sequence[Sequence[Any]]
) -> bytes:
    """The workbook at `path`, with the columns `names` after the last of those rows' sheets."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheets: dict[str, dict[int, Sequence[Any]]] = {}
    for row, cells in zip(rows, added, strict=True):
        sheets.setdefault(row.sheet, {row.header: names})[row.line] = cells
    for name, by_row in sheets.items():
        part = _part_of(name, parts)
        parts[part] = _extended(parts[part], by_row)
    if path.lower().endswith(".xlsm"):  # Excel opens no .xlsx that claims to have macros
        macros = b"application/vnd.ms-excel.sheet.macroEnabled.main+xml"
        types = parts["[Content_Types].xml"]
        parts["[Content_Types].xml"] = types.replace(macros, f"{_TYPE}.sheet.main+xml".encode())
    return _zipped(parts)


def _extended(xml: bytes, added: Mapping[int, Sequence[Any]]) -> bytes:
    sheet, rows, number, width = _parsed(xml), {}, 0, 0
    for row in sheet.iterfind("{*}sheetData/{*}row"):
        rows[number := int(row.get("r", number + 1))], column = row, 0
        for cell in row.iterfind("{*}c"):
            letters = cell.get("r", "").rstrip("0123456789")
            column = sum(26**n * (ord(c) - 64) for n, c in enumerate(letters[::-1])) or column + 1
            cell.set("r", f"{_letters(column)}{number}")
            width = max(width, column * bool(len(cell)))
    for number, cells in added.items():
        row = rows[number]
        row.attrib.pop("spans", None)
        for cell in list(row.iterfind("{*}c")):  # empty ones, which only have a style
            letters = cell.get("r").rstrip("0123456789")
            if (len(letters), letters) > (len(_letters(width)), _letters(width)):
                row.remove(cell)
        _append(row, number, width, cells)
    for stale in sheet.findall("{*}dimension"):
        sheet.remove(stale)
    return _xml(sheet)


def _append(row: Any, number: int, after: int, cells: Sequence[Any]) -> None:
    """Text is written as text, so it is never a formula, and keeps its zeros."""
    tag = row.tag.removesuffix("row")
    for column, value in enumerate(cells, after + 1):
        if value is None or value == "":
            continue
        cell = etree.SubElement(row, f"{tag}c", r=f"{_letters(column)}{number}")
        if isinstance(value, bool):
            cell.set("t", "b")
            value = int(value)
        if not isinstance(value, str) and abs(value) < 10**15:  # Excel keeps 15 digits
            etree.SubElement(cell, f"{tag}v").text = str(value)
            continue
        if len(text := str(value)) > _MOST_CHARACTERS:
            raise InputError(
                f"Cell {cell.get('r')} would be longer than the {_MOST_CHARACTERS:,} characters "
                "that a workbook holds. Write a .csv or .json instead."
            )
        cell.set("t", "inlineStr")
        inner = etree.SubElement(etree.SubElement(cell, f"{tag}is"), f"{tag}t")
        inner.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
        inner.text = _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _part_of(sheet: str, parts: Parts) -> str:
    sheets = _parsed(parts["xl/workbook.xml"]).iterfind(".//{*}sheet")
    listed = next(each for each in sheets if each.get("name") == sheet)
    link = next(value for key, value in listed.items() if key.endswith("}id"))
    links = _parsed(parts["xl/_rels/workbook.xml.rels"])
    target = next(each.get("Target") for each in links if each.get("Id") == link)
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")


def _letters(column: int) -> str:
    return _letters((column - 1) // 26) + chr(65 + (column - 1) % 26) if column else ""


def _parsed(xml: bytes) -> Any:
    return etree.fromstring(xml, etree.XMLParser(resolve_entities=False))


def _xml(root: Any) -> bytes:
    return etree.tostring(root, xml_declaration=True, encoding="UTF-8", standalone=True)


def _zipped(parts: Parts) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return file.getvalue()
