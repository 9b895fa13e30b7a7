"""CSV, TSV and their kin, with a header. Hugging Face's `metadata.csv` is one."""

import ast
import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from captions.errors import InputError
from captions.readers.document import Document
from captions.readers.formats.columns import Columns, find_columns, is_header, plain
from captions.readers.formats.entry import Entry
from captions.records import PHOTO_SUFFIXES
from captions.settings import DataSettings

PHOTO_NAME = rf"[^\t\n]{{1,1000}}?(?:{'|'.join(map(re.escape, PHOTO_SUFFIXES))})"

_DELIMITERS = ",\t;|"
_HEADER_WITHIN = 50  # lines
_NAME_AND_MORE = re.compile(rf"({PHOTO_NAME})\s+(\S.*)", re.IGNORECASE | re.DOTALL)
_NUMBER_AND_MORE = re.compile(r"(\d+)\s+(\S.*)", re.DOTALL)


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def claims(document: Document, settings: DataSettings) -> bool:
    if document.photo or document.is_json:
        return False
    return any(is_header(header.names, settings) for header in _headers(document))


def read(document: Document, settings: DataSettings) -> Iterator[Entry]:
    headers = list(_headers(document))
    if not headers:
        raise InputError(f"{document.path} has no header with a photo and a caption column.")
    # A title may happen to look like a header, but then a fuller one follows.
    fitting = [header for header in headers if is_header(header.names, settings)]
    header = max(fitting or headers[:4], key=lambda each: len(each.names))
    columns = find_columns(header.names, settings, document.path)
    for name in filter(None, header.names):
        if name in columns.used and header.names.count(name) > 1:
            raise InputError(f"{document.path} has two columns named {name!r}. Rename one.")
    heading = list(map(plain, header.names))
    for line, cells in _rows(document, header):
        filled = any(cell.strip() for cell in cells)
        if filled and not (plain(cells[0]) == heading[0] and list(map(plain, cells)) == heading):
            place = f"{document.path}, line {line}"
            row: dict[str, Any] = _row(cells, header, columns, place)
            row.update({name: _listed(row.get(name, "")) for name in columns.captions})
            yield columns.entry(row, place)


def _headers(document: Document) -> Iterator[_Header]:
    """Every way to read one of the first lines as two or more names."""
    for number, line in enumerate(document.text[:100_000].split("\n")[:_HEADER_WITHIN], 1):
        for delimiter in _DELIMITERS:
            spaced = "\t".join(line.split()) if delimiter == "\t" and "\t" not in line else ""
            for text in (line, spaced if spaced.count("\t") <= 2 else ""):
                cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
                names = [cell.strip() for cell in cells]
                while names and not names[-1]:
                    names.pop()
                if len(names) > 1 and (text is line or not re.search("[,;|]", line)):
                    yield _Header(number, delimiter, names)


def _rows(document: Document, header: _Header) -> list[tuple[int, list[str]]]:
    body = "".join(document.text.split("\n", header.line)[header.line :])
    # Between tabs or bars, captions are often written as they are, with any quotes that they hold.
    may_be_bare = header.delimiter in "\t|"
    next_row = re.compile(rf"\n{PHOTO_NAME}\s*{re.escape(header.delimiter)}", re.IGNORECASE)
    body = re.sub(rf'(?<!")" +(?=[{header.delimiter}]|$)', '"', body, flags=re.MULTILINE)
    reader = csv.reader(
        io.StringIO(body), delimiter=header.delimiter, skipinitialspace=True, strict=True
    )
    rows, line = [], header.line + 1
    try:
        for cells in reader:
            if any("\n" in cell and next_row.search(cell) for cell in cells):
                raise csv.Error("a quote that opens here swallows the next row")
            rows.append((line, cells))
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        if not may_be_bare:
            raise InputError(
                f"{document.path}, line {line}: a quote is unclosed or out of place, or a cell is "
                f'far too long ({error}). Inside a quoted cell, a quote is written "".'
            ) from None
        lines = enumerate(body.split("\n"), header.line + 1)
        return [(number, text.split(header.delimiter)) for number, text in lines]
    return rows


def _row(cells: list[str], header: _Header, columns: Columns, place: str) -> dict[str, str]:
    names = header.names
    while not cells[-1].strip():
        cells.pop()
    if len(cells) < len(names):
        cells = _parted(cells, names, columns)
    if len(cells) > len(names):
        # Only with no other column can the surplus belong to nothing but the caption.
        if names[-1] not in columns.captions or not columns.used.issuperset(names):
            raise InputError(
                f"{place} has {len(cells)} cells, but the header has {len(names)}. "
                f"Put quotes around any caption that holds {header.delimiter!r}."
            )
        joint = " " if header.delimiter == "\t" else f"{header.delimiter} "
        cells[len(names) - 1 :] = [joint.join(cells[len(names) - 1 :])]
    return dict(zip(names, cells, strict=False))


def _parted(cells: list[str], names: list[str], columns: Columns) -> list[str]:
    """Mend a row with a space for a delimiter, as one in Flickr30k's `results.csv` has."""
    for index, (name, cell) in enumerate(zip(names, cells, strict=False)):
        match = None
        if name == columns.photo:
            match = _NAME_AND_MORE.fullmatch(cell.strip())
        elif plain(name).endswith("number"):
            match = _NUMBER_AND_MORE.fullmatch(cell.strip())
        if match:
            return [*cells[:index], *match.groups(), *cells[index + 1 :]]
    return cells


def _listed(cell: str) -> str | list[str]:
    """Several captions in one cell, as JSON or pandas writes a list."""
    if cell.startswith(("['", '["')) and len(cell) < 100_000:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(cell)
                if isinstance(value, list) and all(isinstance(each, str) for each in value):
                    return value
    return cell
