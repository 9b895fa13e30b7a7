"""`--export`: the queue, or an audit, as a spreadsheet.

The home keeps what each row said when it left, so that `--import` can tell what was changed.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from captions import progress
from captions.errors import InputError
from captions.evidence.verdicts import SHEET_KEY, Line, Verdicts
from captions.photos import embedded
from captions.photos.identity import content_hash
from captions.readers.mappings.columns import plain
from captions.storage import atomic
from captions.text.context import Context
from showtell.inference import tables
from showtell.inference.people import Subject
from showtell.review.audit import AuditList
from showtell.review.captioner import applies, printable
from showtell.review.worklist import Worklist, about

FOLDER = "sheets"
OURS = ("file", "caption", "verdict")
_UNTOUCHED, _IMPORTED = "exported", "imported"  # folders whose files are named by a sheet's hash
_NOTES = {
    "held out": "held out: write its caption yourself, since a run is judged by it",
    "spot check": "spot check: drawn at random, so mark it whether it is right or wrong",
}


class Sent(NamedTuple):
    """A row as it was exported."""

    file: str
    path: str  # absolute, and empty in an audit
    line: dict[str, Any]  # the fields of its verdict's line that are known already
    seen: str | None  # the id of the photo's last line
    context: Context = {}  # this and the next are those of its `Subject`
    row: Context = {}
    cells: list[str] | None = None  # the text of its other columns

    @property
    def file_hash(self) -> str:
        return self.line["file_hash"]

    @property
    def draft(self) -> str:
        return " ".join((self.line.get("model_caption") or "").split())

    def applies(self, line: Line) -> bool:
        return applies(Subject(self.file_hash, self.context, self.row), line)


def require_free(target: Path, reviews: Path) -> None:
    """A file is replaced only if it is exactly as it was exported, or the home has a copy of it."""
    tables.ending_of(target)
    if not os.path.lexists(target) or (target.is_file() and not target.stat().st_size):
        return
    data = target.read_bytes() if target.is_file() else b""
    if not any(_named(reviews, kind, target, data).exists() for kind in (_UNTOUCHED, _IMPORTED)):
        raise InputError(
            f"{target} is no export of this home, or has changes that are not imported yet. Give "
            "it to --import, or give --export another name."
        )


def keep_imported(source: Path, verdicts: Verdicts) -> None:
    """For a sheet that was imported in full. The copy keeps its comments and formatting."""
    data = source.read_bytes()
    with atomic.staged(_named(verdicts.folder, _IMPORTED, source, data)) as stage:
        stage.write_bytes(data)


def exported(verdicts: Verdicts) -> dict[str, Sent]:
    """Every row that was exported, by key, the newest last."""
    folders = (verdicts.backup / FOLDER, verdicts.folder / FOLDER)
    paths = [path for folder in folders for path in folder.glob("k*.json")]
    sent, names = dict[str, Sent](), set()
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
        if path.name not in names:
            try:
                rows = [Sent(*row) for row in json.loads(path.read_bytes())]
            except (OSError, ValueError, TypeError):
                progress.warn(f"{path} is damaged, and is left out.")
            else:
                names.add(path.name)
                sent |= {f"{path.stem}-{number}": row for number, row in enumerate(rows)}
    return sent


def export_queue(target: Path, worklist: Worklist) -> int:
    sent, cells, verdicts = [], [], worklist.verdicts
    for photo in worklist.undecided():
        key, path = photo.file_hash, os.path.abspath(photo.item.photo)
        file = path
        if embedded.position(path) or printable(path) != path:  # no program could open that name
            file = _copy(verdicts.folder, key, photo.item.id, worklist.read(key))
        is_check = photo in worklist.lists.spot_checks
        line = about(photo, worklist.captioner.model_id, photo.row, is_check) | {"file_hash": key}
        seen, subject = photo.last.id if photo.last else None, photo.subject
        sent.append(Sent(_from_here(file), path, line, seen, subject.context, subject.row))
        ours = dict(tables.result_cells(worklist.decided(photo, photo.row)))
        reason = "spot check" if is_check else ours["reason"]
        shown = {"decision": ours["decision"], "reason": _NOTES.get(reason, reason)}
        cells.append((shown | {"confidence": ours["confidence"]}, photo.context))
    return _export(target, verdicts, sent, cells)


def export_audit(target: Path, audit: AuditList) -> int:
    """Those that matter most come first."""
    folder, latest = audit.verdicts.folder, audit.verdicts.latest()
    now = audit.now()
    needed = {one.hash: "if the rows above pass" for one in now.ranked}
    needed |= {one.hash: "yes" for one in now.to_judge(audit.audited.precision)}
    undecided = sorted(now.undecided, key=lambda one: not one.may_publish)
    sent = [
        Sent(
            _from_here(_copy(folder, one.file_hash, one.id, audit.read(one.file_hash))),
            "",
            audit.about(one),
            latest[one.file_hash].id if one.file_hash in latest else None,
        )
        for one in undecided
    ]
    cells = [({"needed": needed.get(one.hash, "no")}, audit.labels(one)) for one in undecided]
    return _export(target, audit.verdicts, sent, cells)


def _export(
    target: Path,
    verdicts: Verdicts,
    sent: list[Sent],
    cells: Sequence[tuple[Mapping[str, Any], Mapping[str, str]]],  # ours, and the user's
) -> int:
    require_free(target, verdicts.folder)  # again, since captioning may have taken hours
    sent = [
        row._replace(cells=[x for x in (*ours.values(), *theirs.values()) if isinstance(x, str)])
        for row, (ours, theirs) in zip(sent, cells, strict=True)
    ]
    # With a letter first, a spreadsheet takes it for no number or date.
    name = f"k{content_hash(json.dumps(sent).encode())[:12]}"
    for folder in (verdicts.folder, verdicts.backup):
        atomic.write_json(folder / FOLDER / f"{name}.json", sent)
    taken = {*OURS, plain(SHEET_KEY), "decision", "reason", "confidence", "needed"}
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
    try:
        with atomic.staged(target) as stage:
            stage.write_bytes(data)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}.") from None
    with atomic.staged(_named(verdicts.folder, _UNTOUCHED, target, data)) as stage:
        stage.touch()
    return len(rows)


def _named(reviews: Path, kind: str, sheet: Path, data: bytes) -> Path:
    return reviews / FOLDER / kind / f"{content_hash(data)[:32]}{sheet.suffix.lower()}"


def _copy(reviews: Path, file_hash: str, name: str, data: bytes) -> str:
    name = re.sub(r"[^\w-]", "_", printable(name).rpartition("/")[2])[:60]
    ending = "png" if data.startswith(b"\x89PNG") else "jpg"
    path = reviews / FOLDER / "photos" / file_hash[:16] / f"{name}.{ending}"
    with atomic.staged(path) as stage:
        stage.write_bytes(data)
    return str(path)


def _from_here(path: str) -> str:
    relative = os.path.relpath(path)
    if relative.startswith(".."):
        return path
    return relative if tables.as_text(relative) == relative else f"./{relative}"
