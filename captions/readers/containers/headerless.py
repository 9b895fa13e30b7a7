"""This module reads headerless lines of a photo and a caption, such as `a.jpg#0<tab>caption`."""

import csv
import re
from collections.abc import Iterator

from captions.readers.document import Document, Unmapped
from captions.readers.mappings.cells import PHOTO_NAME, is_file_name, is_wordy, wordiest
from captions.readers.mappings.columns import PAIR
from captions.readers.mappings.table import Table, sample_of
from captions.readers.mappings.values import Row

_NUMBER = r" ?(?:#[a-z]{2,4})?#\d+"  # Flickr8k-CN has the language in it: #zhc#0
_NUMBERED = re.compile(rf'"?([^\t]{{1,1000}}?\.\w{{1,4}}){_NUMBER}"?(?: ?[\t,;| ]\s*([^\t]*))?')
_UNNUMBERED = re.compile(rf"({PHOTO_NAME}) ?[\t ]([^\t]*)", re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_NO_PAIR = "the line is not a photo's name and one caption"


def flickr(document: Document) -> Table | None:
    first = [_tidy(line) for line in document.text[:50_000].split("\n") if line.strip()][:30]
    # Without `#0` numbers, the first line must match too. Otherwise that line is a header.
    if not (any(map(_NUMBERED.fullmatch, first)) or any(map(_UNNUMBERED.fullmatch, first[:1]))):
        return None

    def rows() -> Iterator[Row]:
        for place, line in _lines(document):
            if match := _NUMBERED.fullmatch(line := _tidy(line)) or _UNNUMBERED.fullmatch(line):
                yield place, {"photo": match[1], "caption": _unquoted(match[2] or "")}
            else:
                yield place, {}

    return Table("flickr", PAIR, rows(), no_photo=_NO_PAIR)


def read(document: Document) -> Table | None:
    lines = list(_lines(document))
    sample = [line for _, line in sample_of(lines)]
    if document.is_photo(sample[0].strip()) and is_file_name(sample[0]):
        return None  # a list of names
    for delimiter in ("\t", "|", ";", ",", ": ", " "):
        rows = [_cells(line, delimiter) for line in sample]
        if 2 * sum(len(row) > 1 for row in rows) <= len(rows) or len(rows[0]) < 2:
            continue
        for photo in (0, -1) if delimiter == " " else (0, -1, *range(1, len(rows[0]) - 1)):
            names = [_name(row[photo]) for row in rows if len(row) > abs(photo)]
            fits = [_is_photo(name, document) for name in names]
            # A first row that names no photo is a header, unless its photo is only missing.
            shapes = [re.sub(r"\d+", "0", name) for name in names]
            if 2 * sum(fits) > len(rows) and (
                fits[0] or shapes[0] in shapes[1:] or re.search(r"(\d.*){3}", names[0][:99])
            ):
                return _table(lines, rows, delimiter, photo, document)
    return None


def _table(
    lines: list[tuple[str, str]],
    sample: list[list[str]],
    delimiter: str,
    photo: int,
    document: Document,
) -> Table:
    width, chosen = len(sample[0]), document.settings.caption_column
    others = [n for n in range(width) if n != photo % width]
    columns = {str(n + 1): [row[n] for row in sample if len(row) > n] for n in others}
    wordy = [n for n in wordiest(columns) if 2 * sum(map(is_wordy, columns[n])) > len(sample)]
    # Where captions hold the delimiter, the caption is all the rest of the line.
    ragged = delimiter != "\t" and any(len(row) != width for row in sample) and photo in (0, -1)
    rest = width == 2 or delimiter == " " or (ragged and others[0] == int(min(wordy or "0")) - 1)
    if rest and not any(is_wordy(" ".join(row[1:] if photo == 0 else row[:-1])) for row in sample):
        raise Unmapped(f"{document.path} names photos, but has no text that looks like captions.")
    if not rest and chosen not in columns and len(wordy) != 1:
        raise Unmapped(
            f"{document.path} has no header, and sentences in {len(wordy)} of its {width} columns. "
            "Set data.caption_column to the number of the caption column, counting from 1.",
            [{"caption_column": number} for number in wordy],
        )

    def rows() -> Iterator[Row]:
        for place, line in lines:
            cells = _cells(line, delimiter)
            if rest and (len(cells) == 2 or delimiter != "\t"):
                parts = line.strip().partition(delimiter)[::2]
                name, text = parts if photo == 0 else line.strip().rpartition(delimiter)[::-2]
                yield place, {"photo": _name(name), "caption": _unquoted(text.strip())}
            elif not rest and len(cells) == width:
                text = cells[int(chosen if chosen in columns else wordy[0]) - 1]
                yield place, {"photo": _name(cells[photo]), "caption": text}
            else:
                yield place, {}

    return Table("lines", PAIR._replace(usual=False), rows(), no_photo=_NO_PAIR)


def _lines(document: Document) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(document.text.split("\n"), 1):
        if line.strip():
            yield f"{document.path}, line {number}", line


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter in ",;" and '"' in line:
        try:
            return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            pass
    return [_unquoted(cell.strip()) for cell in line.strip().split(delimiter)]


def _is_photo(name: str, document: Document) -> bool:
    return document.is_photo(name) or (is_file_name(name) and " " not in name)


def _name(cell: str) -> str:
    return re.sub(f"{_NUMBER}$", "", _unquoted(cell.strip()))


def _unquoted(text: str) -> str:
    return quoted[1].replace('""', '"') if (quoted := _QUOTED.fullmatch(text)) else text


def _tidy(line: str) -> str:
    return re.sub(r"[^\S\t]+", " ", line.strip())
