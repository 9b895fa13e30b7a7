"""The formats that `showtell caption` writes."""

import csv
import io
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from captions.errors import InputError
from trainer.confidence.reasons import EXPLANATIONS

Rows = list[dict[str, Any]]

_COLUMNS = ("image_id", "file", "caption", "log_prob", "error")
_CONFIDENCE = ("confidence", "decision", "reason")


def _coco(rows: Rows) -> str:
    return json.dumps(rows, indent=1) + "\n"


def _json_lines(rows: Rows) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def _csv(rows: Rows, columns: tuple[str, ...] = _COLUMNS) -> str:
    """One line for each caption, so a photo with several has several."""
    from showtell.inference.tables import as_text  # slow to import for `--help`

    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        for caption in row.get("captions", [row]):
            cells = {"image_id": row["image_id"], "file": row["file"], **caption}
            writer.writerow(as_text(cells.get(name)) for name in columns)
    return text.getvalue()


FORMATS: dict[str, Callable[[Rows], str]] = {"coco": _coco, "jsonl": _json_lines, "csv": _csv}
_SUFFIXES = {".json": "coco", ".jsonl": "jsonl", ".csv": "csv", ".xlsx": "xlsx"}


def writer(name: str, confidence: bool) -> Callable[[Rows], str]:
    """A CSV gains columns only on request, since a script may count them. JSON always has them."""
    if name == "csv" and confidence:
        return partial(_csv, columns=_COLUMNS + _CONFIDENCE)
    return FORMATS[name]


def lines(rows: Rows, confidence: bool) -> list[str]:
    """A line for each caption, then with `confidence` one for each reason that came up."""
    found = [
        (row, each) for row in rows if "error" not in row for each in row.get("captions", [row])
    ]
    if not confidence:
        return [f"{row['file']}: {each['caption']}" for row, each in found]
    reasons = {each.get("reason") for _, each in found}
    return [
        *(f"{row['file']}: {each['caption']}  [{_trust(each)}]" for row, each in found),
        *(f"[{code}] {sentence}" for code, sentence in EXPLANATIONS.items() if code in reasons),
    ]


def _trust(caption: dict[str, Any]) -> str:
    if caption.get("source") == "person":
        return "publish: a person's words"
    sure = "" if caption["confidence"] is None else f"{caption['confidence']:.2f}, "
    return sure + caption["decision"] + (f": {caption['reason']}" if "reason" in caption else "")


def format_of(output: Path) -> str:
    if output.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{output} ends in none of {', '.join(_SUFFIXES)}, so give --format.")
    return _SUFFIXES[output.suffix.lower()]
