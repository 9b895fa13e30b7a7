"""This module parses table cells that hold a list of several photos or captions."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from captions.records import PHOTO_SUFFIXES

PHOTO_NAME = rf"[^\t\n]{{1,1000}}?(?:{'|'.join(map(re.escape, PHOTO_SUFFIXES))})"
LONGEST = 131_072  # a cell with more characters than this is not parsed

_FILE_NAME = re.compile(rf"\w+://\S+|{PHOTO_NAME}", re.IGNORECASE)
_AFTER_NAME = re.compile(
    rf"({'|'.join(map(re.escape, PHOTO_SUFFIXES))})(\?[^\s,;|]*)?(?:\s*[,;|\n]\s*| +(?=https?:))",
    re.IGNORECASE,
)
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = re.compile(rf"(?:np\.str_\(|[ub])?({_STRING})\)?|nan|None|null")
_PRINTED = re.compile(r"(?:array\(|list\()?\[(.*)\](?:,\s*dtype=[^)]*)?\)?|\((.*,.*)\)", re.DOTALL)


def is_file_name(value: Any) -> bool:
    return isinstance(value, str) and _FILE_NAME.fullmatch(value.strip()) is not None


def photo_names(cell: str) -> list[str]:
    """Split a cell into photo names. A shop's export may list all of a product's photos in one."""
    if len(listed := items(cell)) != 1 or listed[0] != cell:
        return listed
    if cell.count(".") < 2:
        return [cell]
    names = _AFTER_NAME.sub("\\1\\2\0", cell).rstrip("\0").split("\0")
    return names if all(map(is_file_name, names)) else [cell]


def separator_in(cell: Any) -> str:
    names = photo_names(cell.strip()) if isinstance(cell, str) else []
    if len(names) < 2 or not names[0]:
        return ""
    found = re.match(r"\s*[,;|\n] ?", cell.partition(names[0])[2])
    return found[0] if found else ""


def items(cell: str) -> list[str]:
    """Parse a cell that holds a JSON, Python or NumPy list of texts. Otherwise return [cell]."""
    if not cell.startswith(("[", "(", "{", "array(", "list(")) or len(cell) > LONGEST:
        return [cell]
    for parse in (json.loads, _printed, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError, KeyError):
            value = parse(cell)
            if isinstance(value, dict):  # Label Studio's CSV
                value = value["text"]
            if isinstance(value, list):
                texts = [
                    each.get("caption") or each["text"] if isinstance(each, dict) else each
                    for each in value
                ]
                if all(isinstance(text, str) for text in texts):
                    return [text.strip() for text in texts] or [""]
    return [cell]


def _printed(cell: str) -> list[str]:
    """Parse a list of strings as NumPy prints it, without commas. Python would join the strings."""
    match = _PRINTED.fullmatch(cell)
    if not match or _ITEM.sub("", body := match[1] or match[2] or "").strip(", \n[]"):
        raise ValueError(cell)
    return [ast.literal_eval(text) if text else "NaN" for text in _ITEM.findall(body)]


def wordiest(columns: Mapping[str, list[Any]]) -> list[str]:
    """Return the columns that hold sentences, those with the most distinct text first."""
    texts = {
        name: {v for v in values if isinstance(v, str) and is_wordy(v)}
        for name, values in columns.items()
    }
    return sorted((n for n in texts if texts[n]), key=lambda n: -sum(map(len, texts[n])))


def is_wordy(text: str) -> bool:
    words = re.search(r"[^\W\d_]\W* +\W*\w|[\u0e00-\u109f\u3040-\u9fff]", text)
    return bool(words) and not is_file_name(text)
