"""Define the output formats of `showtell caption`, and validate that command's arguments."""

import csv
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from captions.errors import InputError
from showtell.commands.options import Settings
from trainer.confidence.reasons import REASONS, explain

Rows = list[dict[str, Any]]

SIDECARS = ("sidecar", "xmp")
# The `source` column tells showtell's data readers that a model wrote the caption.
_COLUMNS = (
    *("image_id", "file", "caption", "log_prob", "error"),
    *("confidence", "decision", "reason", "source", "doubt"),
)


def _coco(rows: Rows) -> str:
    return json.dumps(rows, indent=1) + "\n"


def _json_lines(rows: Rows) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def _csv(rows: Rows) -> str:
    """Return CSV text with one line per caption, so a photo with several captions repeats."""
    from showtell.inference.tables import as_text  # slow to import for `--help`

    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for row in rows:
        for caption in row.get("captions", [row]):
            cells = {"image_id": row["image_id"], "file": row["file"], **caption}
            writer.writerow(as_text(cells.get(name)) for name in _COLUMNS)
    return text.getvalue()


class Format(NamedTuple):
    ending: str
    """The format's file extension, such as `.csv`."""
    of_rows: Callable[[Rows], str] | None = None
    """A function that formats results as text when the input is not a table. None for xlsx."""


FORMATS = {
    "coco": Format(".json", _coco),
    "jsonl": Format(".jsonl", _json_lines),
    "csv": Format(".csv", _csv),
    "xlsx": Format(".xlsx"),
}


def lines(rows: Rows, confidence: bool, home: str | None = None) -> list[str]:
    """Format captions for the terminal. With `confidence`, show whether each needs review."""
    found = [
        (row, each) for row in rows if "error" not in row for each in row.get("captions", [row])
    ]
    if not confidence:
        return [f"{row['file']}: {each['caption']}" for row, each in found]
    reasons = {each.get("reason") for _, each in found}
    return [
        *(f"{row['file']}: {each['caption']}  [{_decision_note(each)}]" for row, each in found),
        *(f"[{code}] {explain(code, home)}" for code in REASONS if code in reasons),
    ]


def _decision_note(caption: dict[str, Any]) -> str:
    if caption.get("source") == "person":
        return "publish: from a reviewer"
    sure = "" if caption["confidence"] is None else f"{caption['confidence']:.2f}, "
    if "reason" not in caption:
        return sure + caption["decision"]
    doubt = f". {caption['doubt']}" if "doubt" in caption else ""
    return f"{sure}{caption['decision']}: {caption['reason']}{doubt}"


@dataclass(frozen=True)
class Arguments:
    """The arguments of `showtell caption`, checked for options that cannot be combined."""

    paths: Sequence[str]
    model: str | None
    home: str
    pretrained: bool
    context: Sequence[str]
    settings: Settings
    output: Path | None
    asked: str | None  # the value of --format
    into: str | None
    embed: bool
    overwrite: bool
    everything: bool
    confidence: bool | None
    as_json: bool

    def __post_init__(self) -> None:
        is_beside = self.asked in SIDECARS
        if self.pretrained and self.model:
            raise InputError(
                "Give --pretrained or --model, not both. To load the pretrained model from a "
                "folder, use --pretrained --set model.weights=DIR."
            )
        if (self.overwrite or self.everything) and not is_beside:
            raise InputError("--overwrite and --all only work with --format sidecar or xmp.")
        if self.embed and self.asked != "xmp":
            raise InputError("--embed only works with --format xmp.")
        if self.output and is_beside:
            raise InputError(
                f"--format {self.asked} writes a file beside each photo, so leave out --output."
            )
        if self.into is not None and (not self.output or self.asked == "coco"):
            raise InputError("--into writes a copy of a table. Name the copy with --output.")
        if self.asked == "xlsx" and not self.output:
            raise InputError("--format xlsx needs --output.")
        if self.as_json and not (self.output or is_beside) and self.asked not in (None, "coco"):
            raise InputError(
                f"--json prints to standard output, so --format {self.asked} needs --output FILE."
            )

    def format_name(self) -> str | None:
        if self.asked or not self.output:
            return self.asked
        names = {each.ending: name for name, each in FORMATS.items()}
        if self.output.suffix.lower() not in names:
            raise InputError(f"{self.output} does not end in {', '.join(names)}. Give --format.")
        return names[self.output.suffix.lower()]
