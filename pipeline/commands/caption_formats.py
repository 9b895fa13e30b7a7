"""The formats that `showtell caption` writes."""

import csv
import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from captions.errors import InputError

Rows = list[dict[str, Any]]

_COLUMNS = ("image_id", "file", "caption", "log_prob", "error")


def _coco(rows: Rows) -> str:
    return json.dumps(rows, indent=1) + "\n"


def _json_lines(rows: Rows) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def _csv(rows: Rows) -> str:
    """One line for each caption, so a photo with several has several."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for row in rows:
        for caption in row.get("captions", [{}]):
            writer.writerow(_as_text((row | caption).get(name, "")) for name in _COLUMNS)
    return text.getvalue()


def _as_text(cell: str | float) -> str | float:
    """A spreadsheet would run a cell that starts with one of these as a formula."""
    is_formula = isinstance(cell, str) and (
        cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    )
    return f"'{cell}" if is_formula else cell


FORMATS: dict[str, Callable[[Rows], str]] = {"coco": _coco, "jsonl": _json_lines, "csv": _csv}
_SUFFIXES = {".json": "coco", ".jsonl": "jsonl", ".csv": "csv"}


def format_of(output: Path) -> str:
    if output.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{output} ends in none of {', '.join(_SUFFIXES)}, so give --format.")
    return _SUFFIXES[output.suffix.lower()]
