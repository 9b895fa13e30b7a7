"""This module reads Excel workbooks. Each sheet that has captions becomes a table."""

import io
import re
import zipfile
import zlib

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from captions.errors import InputError
from captions.limits import MAX_SHEET_CELLS
from captions.readers.containers.delimited import HEADER_WITHIN, Header, best_header, table_under
from captions.readers.containers.packed import check_expansion
from captions.readers.document import Document, Note, Unmapped
from captions.readers.mappings.columns import is_header
from captions.readers.mappings.table import Table
from captions.readers.mappings.values import Written
from captions.readers.splits import split_in_path

_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]+)(\d+)[^<>]*(?<!/)>""")


def read(document: Document) -> list[Table]:
    data, settings = document.read(), document.settings
    try:
        _check_size(data, document)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [
            (sheet, book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False))
            for sheet in book.sheets_metadata
        ]
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{document.path} is damaged, encrypted or not xlsx: {error}.") from None
    tables, refusals = {}, []
    for sheet, rows in sheets:
        lines = [(number, list(map(_text, row))) for number, row in enumerate(rows, 1)]
        headers = [
            Header(number, ",", [cell.strip() for cell in cells])
            for number, cells in lines[:HEADER_WITHIN]
            if sum(map(bool, cells)) > 1 or (len(cells) == 1 and is_header(cells, document))
        ]
        at = f"{document.path}, sheet {sheet.name}"
        hidden = sheet.visible != SheetVisibleEnum.Visible
        try:
            if settings.rows != sheet.name and (hidden or settings.rows):
                raise Unmapped(f"{document.path} has no sheet to read. Name one in data.rows.")
            header = best_header(headers, document)
            table = table_under(header, lines[header.line :], "xlsx", document, f"{at}, row")
            names = lines[header.line - 1][1]
            written = {
                f"{at}, row {n}": Written(names, row, "", sheet.name, header.line, n)
                for n, row in enumerate(() if document.needs_captions else rows, 1)
            }
            tables[sheet.name] = table._replace(split=split_in_path(sheet.name), written=written)
        except Unmapped as error:
            refusals.append(error)
            if rows:
                document.notes.append(Note("Some of the workbook's sheets are not read", at))
    if not tables:
        raise max(refusals, key=lambda error: len(error.options))
    if len(tables) > 1 and not all(table.split for table in tables.values()):
        return [table._replace(part=name) for name, table in tables.items()]
    return list(tables.values())


def _text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _check_size(data: bytes, document: Document) -> None:
    """Refuse a workbook that would use too much memory: every cell up to the last is allocated."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_expansion(sum(member.file_size for member in archive.infolist()), document)
        for member in archive.infolist():
            width = height = 0
            for letters, row in (cell.groups() for cell in _CELL.finditer(archive.read(member))):
                column = sum(26**n * (code - 64) for n, code in enumerate(letters[:-5:-1]))
                width, height = max(width, column), max(height, int(row[:9]))
            if width * height > MAX_SHEET_CELLS:
                raise InputError(
                    f"{document.path} has a sheet of {height:,} rows and {width:,} columns, past "
                    f"the limit of {MAX_SHEET_CELLS:,} cells. Delete any stray cells far from the "
                    "table."
                )
