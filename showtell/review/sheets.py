"""Implement `review --export`: write the review queue or an audit as a spreadsheet.

The home records each exported row, so that `--import` can tell what was changed.
"""

import json
import os
import re
from pathlib import Path

from captions import progress
from captions.errors import InputError, explaining
from captions.evidence.verdicts import SHEET_KEY, Verdicts
from captions.photos import embedded
from captions.photos.identity import content_hash
from captions.readers.mappings.columns import plain
from captions.storage import atomic
from showtell.inference import tables
from showtell.review.captioner import printable
from showtell.review.judging import ExportedRow, Judging

FOLDER = "sheets"
OURS = ("file", "caption", "verdict")
_UNTOUCHED, _IMPORTED = "exported", "imported"  # folders whose files are named by a sheet's hash


def require_free(target: Path, reviews: Path) -> None:
    """Refuse to overwrite the sheet `target`, unless it is unedited or was fully imported."""
    tables.ending_of(target)
    if not os.path.lexists(target) or (target.is_file() and not target.stat().st_size):
        return
    data = target.read_bytes() if target.is_file() else b""
    if not any(_named(reviews, kind, target, data).exists() for kind in (_UNTOUCHED, _IMPORTED)):
        raise InputError(
            f"{target} is not an export from this home, or has changes that are not imported yet. "
            "Pass it to --import first, or give --export another file name."
        )


def keep_imported(source: Path, verdicts: Verdicts) -> None:
    """Keep a copy of a fully imported sheet in the home, with its comments and formatting."""
    data = source.read_bytes()
    atomic.write_bytes(_named(verdicts.folder, _IMPORTED, source, data), data)


def exported(verdicts: Verdicts) -> dict[str, ExportedRow]:
    """Return every row that was ever exported to a review sheet, by its id, oldest first."""
    folders = (verdicts.backup / FOLDER, verdicts.folder / FOLDER)
    paths = [path for folder in folders for path in folder.glob("k*.json")]
    sent, names = dict[str, ExportedRow](), set()
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
        if path.name not in names:
            try:
                rows = [ExportedRow(*row) for row in json.loads(path.read_bytes())]
            except (OSError, ValueError, TypeError):
                progress.warn(
                    f"{path}, the record of an exported sheet, is damaged and is ignored."
                )
            else:
                names.add(path.name)
                sent |= {f"{path.stem}-{number}": row for number, row in enumerate(rows)}
    return sent


def export(target: Path, work: Judging) -> int:
    sent, cells, verdicts = [], [], work.verdicts
    require_free(target, verdicts.folder)  # again, since captioning may have taken hours
    for row, ours, theirs in work.sheet_rows():
        texts = [cell for cell in (*ours.values(), *theirs.values()) if isinstance(cell, str)]
        sent.append(row._replace(file=_file_to_open(row, work), cells=texts))
        cells.append((ours, theirs))
    # Start with a letter, so that a spreadsheet does not convert the key to a number or date.
    name = f"k{content_hash(json.dumps(sent).encode())[:12]}"
    for folder in (verdicts.folder, verdicts.backup):
        atomic.write_json(folder / FOLDER / f"{name}.json", sent)
    taken = {*OURS, plain(SHEET_KEY), "decision", "reason", "confidence", "doubt", "needed"}
    columns = dict.fromkeys(column for _, theirs in cells for column in theirs)
    rows = [
        {"file": row.file, "caption": row.draft, "verdict": "", **ours}
        | {f"your {c}" if plain(c) in taken else c: theirs.get(c, "") for c in columns}
        | {SHEET_KEY: f"{name}-{number}"}
        for number, (row, (ours, theirs)) in enumerate(zip(sent, cells, strict=True))
    ]
    ending = tables.ending_of(target)
    data = tables.encoded(ending, rows)
    if ending == ".csv" and not rows:
        data = f"{','.join(OURS)}\r\n".encode("utf-8-sig")
    with explaining(f"Cannot write {target}"):
        atomic.write_bytes(target, data)
    atomic.write_bytes(_named(verdicts.folder, _UNTOUCHED, target, data), b"")
    return len(rows)


def _named(reviews: Path, kind: str, sheet: Path, data: bytes) -> Path:
    return reviews / FOLDER / kind / f"{content_hash(data)[:32]}{sheet.suffix.lower()}"


def _file_to_open(row: ExportedRow, work: Judging) -> str:
    """Return a path at which the reviewer can open the photo, extracting a copy if needed."""
    path = row.path
    if not path or embedded.position(path) or printable(path) != path:
        data = work.read(row.file_hash)
        name = re.sub(r"[^\w-]", "_", printable(row.file).rpartition("/")[2])[:60]
        ending = "png" if data.startswith(b"\x89PNG") else "jpg"
        copy = work.verdicts.folder / FOLDER / "photos" / row.file_hash[:16] / f"{name}.{ending}"
        atomic.write_bytes(copy, data)
        path = str(copy)
    relative = os.path.relpath(path)
    if relative.startswith(".."):
        return path
    return relative if tables.as_text(relative) == relative else f"./{relative}"
