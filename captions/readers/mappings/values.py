"""This module defines types for an annotation file's rows and cells, and parses the cells."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from captions.errors import InputError
from captions.readers.splits import SPLIT_NAMES
from captions.text.tokenizer import clean

Row = tuple[str, dict[str, Any]]
"""A row's place in its file, such as "a.csv, line 3", and its values by column."""

# What spreadsheets, databases and pandas write for a missing value.
MISSING = {
    *("nan", "null", "none", "nil", "undefined", "n/a", "n.a.", "na", "<na>", "\\n", "(null)"),
    *("#n/a", "#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!", "#error!", "#spill!"),
    *("(blank)", "(none)", "tbd", "todo", "[object object]"),
}


class Embedded(NamedTuple):
    """A photo stored inside a file such as a tar. `where` is its position in that file."""

    where: str
    digest: bytes = b""
    name: str = ""


class Rejected(NamedTuple):
    """A placeholder for a caption that the data itself marks as rejected, canned or cancelled."""

    reason: str


class Marked(NamedTuple):
    """A caption that showtell wrote into the data. `source` is DRAFT if reviewed, else MODEL."""

    text: str
    source: str


Caption = str | Rejected | Marked


class Written(NamedTuple):
    """A row exactly as its file has it, for copying to the output. Column names may repeat."""

    names: Sequence[str]
    cells: Sequence[Any]
    delimiter: str = ""  # in a text file
    sheet: str = ""
    header: int = 0  # the header's line number, or its row number in the sheet
    line: int = 0
    separator: str = ""  # between the photos' names, if one cell lists several


class Entry(NamedTuple):
    """A photo and its captions from one table row. Rows that name one photo are merged later."""

    name: str
    captions: Sequence[Caption]
    place: str
    split: str | None = None
    id: str = ""
    labels: Mapping[str, str] = {}
    embedded: Embedded | None = None
    product: str = ""
    position: int = 0  # among the photos of its row
    written: Written = Written((), ())  # its row, if the document is to be written back


def text_of(value: Any, place: str) -> str:
    """Return a name, id or caption as text, so that the ids 7, 7.0 and "7" are the same."""
    if isinstance(value, str):
        return value.strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, dict | list | bool | tuple):
        raise InputError(f"{place}: expected text, but found {str(value)[:60]}.")
    return str(value).removesuffix(".0")


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def split_of(value: Any, place: str) -> str | None:
    name = text_of(value, place).lower()
    if name and name not in SPLIT_NAMES and name not in MISSING:
        raise InputError(
            f"{place}: the split {name[:60]!r} is none of {', '.join(SPLIT_NAMES)}. "
            "Rename it, or name the right column with data.split_column."
        )
    return SPLIT_NAMES.get(name)


def labels_of(row: Mapping[str, Any], used: Container[str]) -> dict[str, str]:
    """Return a row's extra values, such as its brand: the filled cells of columns not `used`."""
    plain = {
        clean(key): clean(str(value).lower() if isinstance(value, bool) else text_of(value, key))
        for key, value in row.items()
        if key and key not in used and not isinstance(value, dict | list | tuple)
    }
    return {key: value for key, value in plain.items() if value}


def objects_of(value: Any, place: str) -> list[dict[str, Any]]:
    if not isinstance(value, list):
        raise InputError(f"{place} must be a list.")
    for number, item in enumerate(value, 1):
        if not isinstance(item, dict):
            raise InputError(f"{place}, item {number}, must be an object, not {str(item)[:60]!r}.")
    return value
