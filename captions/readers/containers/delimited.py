"""This module reads CSV, TSV and other delimited text, such as Hugging Face's `metadata.csv`."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from captions.errors import InputError
from captions.readers.containers import headerless
from captions.readers.document import Document, Note, Unmapped
from captions.readers.mappings.cells import PHOTO_NAME, is_file_name
from captions.readers.mappings.columns import Columns, find_columns, is_header, plain
from captions.readers.mappings.table import Table, sample_of
from captions.readers.mappings.values import Row, Written
from captions.storage.files import base_name

HEADER_WITHIN = 50  # lines

_KAGGLE = ("captions.txt", "results.csv")  # Kaggle's names for Flickr8k's and Flickr30k's files
_NAME_AND_MORE = re.compile(rf"({PHOTO_NAME})\s+(\S.*)", re.IGNORECASE | re.DOTALL)
_NUMBER_AND_MORE = re.compile(r"(\d+)\s+(\S.*)", re.DOTALL)

Lines = list[tuple[int, list[str]]]


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def read(document: Document) -> list[Table]:
    if not document.text.strip():
        raise Unmapped(f"{document.path} is empty.")
    headers = list(_headers(document))
    if not document.needs_captions and (bare := _bare_header(document)):
        headers = [bare]
    elif not any(is_header(header.names, document) for header in headers) and (
        table := headerless.flickr(document) or headerless.read(document)
    ):
        return [table]
    header = best_header(headers, document)
    name = "flickr" if base_name(document.path).lower() in _KAGGLE else "table"
    name = "table" if document.settings.format == "table" else name
    lines, at = _lines(document, header), f"{document.path}, line"
    table = table_under(header, lines, name, document, at)
    written = () if document.needs_captions else _written(document, header, lines)
    return [table._replace(written={f"{at} {row.line}": row for row in written})]


def best_header(headers: list[Header], document: Document) -> Header:
    if not headers:
        caption = " and a caption" if document.needs_captions else ""
        raise Unmapped(f"{document.path} has no header with a photo{caption} column.")
    fitting = [header for header in headers if is_header(header.names, document)]
    if not document.needs_captions:  # one word such as "Photo" may be a row's value
        fitting = [each for each in fitting if not any(map(document.is_photo, each.names))]
    return max(fitting or headers[:4], key=lambda each: len(each.names))


def table_under(header: Header, lines: Lines, name: str, document: Document, at: str) -> Table:
    heading = list(map(plain, header.names))
    lines = [
        (line, cells)
        for line, cells in lines
        if any(cell.strip() for cell in cells)
        and not (plain(cells[0]) == heading[0] and list(map(plain, cells)) == heading)
    ]
    sample = [dict(zip(header.names, cells, strict=False)) for _, cells in sample_of(lines)]
    columns = find_columns(header.names, sample, document)

    def rows() -> Iterator[Row]:
        for name in filter(None, header.names):
            if name in columns.used and header.names.count(name) > 1:
                raise InputError(f"{document.path} has two columns named {name!r}. Rename one.")
        for line, cells in lines:
            yield f"{at} {line}", _row(cells, header, columns, f"{at} {line}")

    return Table(name, columns, rows())


def _headers(document: Document) -> Iterator[Header]:
    for number, line in enumerate(document.text[:100_000].split("\n")[:HEADER_WITHIN], 1):
        for delimiter in ",\t;|":
            spaced = "\t".join(line.split()) if delimiter == "\t" and "\t" not in line else ""
            for text in (line, spaced if spaced.count("\t") <= 2 else ""):
                cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
                names = [cell.strip() for cell in cells]
                while names and not names[-1]:
                    names.pop()
                if len(names) > 1 and (text is line or not re.search("[,;|]", line)):
                    yield Header(number, delimiter, names)


def _bare_header(document: Document) -> Header | None:
    """Return a Header for a table of photos that has only one column or no header row."""
    first, second, *_ = f"{document.text[:100_000]}\n".split("\n", 2)
    delimiter = max(",\t;|", key=lambda each: (each in first) + (each == "\t" and each in first))
    cells, below = (next(csv.reader([line], delimiter=delimiter), []) for line in (first, second))
    if any(is_file_name(cell) and document.is_photo(cell) for cell in cells):
        return Header(0, delimiter, [str(n) for n in range(1, len(cells) + 1)])
    if len(cells) == len(below) == 1 and not re.search(r"[;|\t]", second):
        if is_file_name(first) and is_file_name(second) and " " not in first.strip():
            return Header(0, delimiter, ["1"])
        if is_header(cells, document) or document.is_photo(below[0]):
            return Header(1, delimiter, [cells[0].strip()])
    return None


def _written(document: Document, header: Header, lines: Lines) -> Iterator[Written]:
    """Yield each row exactly as the file has it, with the spaces around its cells restored."""
    texts, delimiter = document.text.split("\n"), header.delimiter

    def untrimmed(line: int, cells: list[str]) -> list[str]:
        rest = (f"{texts[n]}\n" for n in range(line - 1, len(texts)))
        with suppress(csv.Error):
            whole = next(csv.reader(rest, delimiter=delimiter, strict=True), [])
            if [cell.strip() for cell in whole[: len(cells)]] == [cell.strip() for cell in cells]:
                return whole
        return cells

    names = untrimmed(header.line, header.names) if header.line else header.names
    for line, cells in lines:
        cells = untrimmed(line, cells)
        if any(cell.strip() for cell in cells[len(names) :]):  # a caption that lacks its quotes
            cells = [*cells[: len(names) - 1], delimiter.join(cells[len(names) - 1 :])]
        yield Written(names, cells[: len(names)], delimiter, "", header.line, line)


def _lines(document: Document, header: Header) -> Lines:
    """Return each row's line number and cells. A row with unbalanced quotes is split literally."""
    delimiter = header.delimiter
    body = re.sub(rf'(?<!")" +(?=[{delimiter}]|$)', '"', document.text, flags=re.MULTILINE)
    texts, rows, start = body.split("\n"), [], header.line
    while start < len(texts):
        rest, first = (f"{texts[n]}\n" for n in range(start, len(texts))), start
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                end = first + reader.line_num
                if end > start + 1 and _joins_rows(texts[start:end], header, document):
                    raise csv.Error
                rows.append((start + 1, cells))
                start = end
        except csv.Error:
            if delimiter in "\t|":
                # Files with tabs or bars seldom escape quotes, so treat all quotes as plain text.
                return [(n + 1, texts[n].split(delimiter)) for n in range(header.line, len(texts))]
            start += 1
            rows.append((start, [_unquoted(cell) for cell in texts[start - 1].split(delimiter)]))
            what = "Lines with an unclosed or stray quote are read on their own, as written"
            document.notes.append(Note(what, f"{document.path}, line {start}"))
    return rows


def _joins_rows(texts: list[str], header: Header, document: Document) -> bool:
    """Whether a stray quote has merged rows: two of the lines name a photo in the same column."""
    first, *later = (text.split(header.delimiter) for text in texts)
    count = min(len(header.names), len(first))
    for index in range(-count, count):
        named = [
            is_file_name(cell := cells[index].strip(' "')) or document.is_photo(cell)
            for cells in (first, *later)
            if len(cells) > max(index, -index - 1, int(cells is not first))
        ]
        if count > 1 and named[0] and any(named[1:]):
            return True
    return False


def _unquoted(cell: str) -> str:
    return cell[1:-1] if re.fullmatch(r'"[^"]*"', cell) else cell


def _row(cells: list[str], header: Header, columns: Columns, place: str) -> dict[str, str]:
    names = header.names
    while not cells[-1].strip():
        cells.pop()
    if len(cells) < len(names):
        cells = _split_at_space(cells, names, columns)
    if len(cells) > len(names):
        # Extra cells must be part of the caption only if it is last and no other column is unused.
        if names[-1] not in columns.captions or not columns.used.issuperset(names):
            raise InputError(
                f"{place} has {len(cells)} cells, but the header has {len(names)}. Put double "
                f"quotes around any caption that contains {header.delimiter!r}, and write each "
                "quote inside a caption twice."
            )
        joint = " " if header.delimiter == "\t" else f"{header.delimiter} "
        cells[len(names) - 1 :] = [joint.join(map(str.lstrip, cells[len(names) - 1 :]))]
    return dict(zip(names, cells, strict=False))


def _split_at_space(cells: list[str], names: list[str], columns: Columns) -> list[str]:
    """Repair a row that has a space in place of a delimiter, as a row of Flickr30k's CSV does."""
    for index, (name, cell) in enumerate(zip(names, cells, strict=False)):
        match = None
        if name in columns.photos:
            match = _NAME_AND_MORE.fullmatch(cell.strip())
        elif plain(name).endswith("number"):
            match = _NUMBER_AND_MORE.fullmatch(cell.strip())
        if match and not is_file_name(match[2]):
            return [*cells[:index], *match.groups(), *cells[index + 1 :]]
    return cells
