"""`--export` and `--import`: the queue, or an audit, through a spreadsheet and back.

The home keeps what each row said when it left, so a sheet need only bring back its changes.
"""

import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from captions import atomic, progress
from captions.errors import InputError
from captions.files import LocalFiles
from captions.photos import embedded
from captions.photos.identity import content_hash
from captions.readers.choice import tables_in
from captions.readers.document import Document
from captions.readers.mappings.columns import pick, plain
from captions.records import Skip
from captions.settings import DataSettings
from captions.verdicts import SHEET_KEY, Conflict, Line, Verdicts, explain, words
from showtell.inference import tables
from showtell.review.audit import AuditList
from showtell.review.captioner import printable, read
from showtell.review.worklist import Worklist, about

FOLDER = "sheets"
_OURS = ("file", "caption", "verdict")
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

    @property
    def draft(self) -> str:
        return self.line.get("model_caption") or ""


class Returned(NamedTuple):
    place: str
    key: str
    sent: Sent
    caption: str
    verdict: str  # right, wrong or empty

    @property
    def is_changed(self) -> bool:
        return bool(self.caption) and self.caption != " ".join(self.sent.draft.split())


def require_free(target: Path, reviews: Path, encoding: str | None = None) -> None:
    """Only an earlier export is replaced, and only once its verdicts are in."""
    tables.ending_of(target)
    if not os.path.lexists(target) or (target.is_file() and not target.stat().st_size):
        return
    try:
        rows, problems = _returned(target, reviews, encoding)
    except InputError:
        rows, problems = [], ["unreadable"]
    if problems:
        raise InputError(f"{target} exists, and is no export of this home. Give another name.")
    verdicts = Verdicts(reviews)
    if any(_is_new(row, verdicts) for row in rows):
        raise InputError(f"{target} has verdicts that are not imported yet. Give it to --import.")


def export_queue(target: Path, worklist: Worklist) -> int:
    sent, cells, verdicts = [], [], worklist.verdicts
    for photo in worklist.undecided():
        key, path = photo.file_hash, os.path.abspath(photo.item.photo)
        file = path
        if embedded.position(path) or printable(path) != path:  # no program could open that name
            file = _copy(verdicts.folder, key, photo.item.id, worklist.read(key))
        is_check, last = key in worklist.lists.spot_checks, verdicts.latest().get(key)
        line = about(photo, worklist.captioner.model_id, photo.row, is_check) | {"file_hash": key}
        sent.append(Sent(_from_here(file), path, line, last.id if last else None))
        ours = dict(tables.result_cells(photo.row))
        reason = "spot check" if is_check else ours["reason"]
        shown = {"decision": ours["decision"], "reason": _NOTES.get(reason, reason)}
        cells.append((shown | {"confidence": ours["confidence"]}, photo.context))
    return _export(target, verdicts.folder, sent, cells)


def export_audit(target: Path, audit: AuditList) -> int:
    """Those that matter most come first."""
    folder, latest = audit.verdicts.folder, audit.verdicts.latest()
    undecided = sorted(audit.now().undecided, key=lambda one: not one.may_publish)
    sent = [
        Sent(
            _from_here(_copy(folder, one.file_hash, one.id, audit.read(one.file_hash))),
            "",
            audit.about(one),
            latest[one.file_hash].id if one.file_hash in latest else None,
        )
        for one in undecided
    ]
    return _export(target, folder, sent, [({}, one.context) for one in undecided])


def take(source: Path, verdicts: Verdicts, encoding: str | None = None) -> dict[str, Any]:
    """The JSON of `--import`. A sheet that cannot be understood changes nothing."""
    rows, problems = _returned(source, verdicts.folder, encoding)
    if problems and not rows:
        raise InputError(f"No row can be imported. {problems[0]}")
    counts = dict.fromkeys(("right", "wrong", "corrected", "unchanged", "left_alone"), 0)
    conflicts, checked = list[str](), _checked_sheets(rows, verdicts.folder)
    for done, row in enumerate(rows, 1):
        progress.advance("Importing", done, len(rows))
        try:
            if not (lines := _lines(row, row.key.partition("-")[0] in checked)):
                counts["left_alone"] += 1
            elif _holds(lines[-1], row, verdicts):
                counts["unchanged"] += 1
            else:
                _add(lines, row, verdicts)
                counts["corrected" if row.is_changed else row.verdict] += 1
        except ValidationError as error:
            problems.append(f"{row.place}: {explain(error)}.")
        except InputError as error:
            (conflicts if isinstance(error, Conflict) else problems).append(f"{row.place}: {error}")
    is_audit = any(not row.sent.path for row in rows)
    return counts | {"conflicts": conflicts, "problems": problems, "audit": is_audit}


def _export(
    target: Path,
    reviews: Path,
    sent: list[Sent],
    cells: Sequence[tuple[Mapping[str, Any], Mapping[str, str]]],  # ours, and the user's
) -> int:
    # With a letter first, a spreadsheet takes it for no number or date.
    name = f"k{content_hash(json.dumps(sent).encode())[:12]}"
    atomic.write_json(reviews / FOLDER / f"{name}.json", sent)
    taken = {*_OURS, plain(SHEET_KEY), "decision", "reason", "confidence"}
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
        data = f"{','.join(_OURS)}\r\n".encode("utf-8-sig")
    try:
        with atomic.staged(target) as stage:
            stage.write_bytes(data)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}.") from None
    return len(rows)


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


def _sent(reviews: Path, name: str = "k*") -> Iterator[tuple[str, Sent]]:
    """By key, of that export or of all, the newest last."""
    for path in sorted((reviews / FOLDER).glob(f"{name}.json"), key=lambda p: p.stat().st_mtime_ns):
        try:
            rows = [Sent(*row) for row in json.loads(path.read_bytes())]
        except (OSError, ValueError, TypeError):
            progress.warn(f"{path} is damaged, so that export cannot be imported.")
        else:
            yield from ((f"{path.stem}-{number}", row) for number, row in enumerate(rows))


def _cells(source: Path, encoding: str | None) -> Iterator[tuple[str, dict[str, str]]]:
    files = LocalFiles()
    if not (info := files.stat(str(source))):
        raise InputError(f"There is no file {source}.")
    settings = DataSettings(photo_column="file", caption_column="caption", encoding=encoding)
    for table in tables_in(Document(info, files, settings)):
        if not pick(table.columns.photos, "file"):
            raise InputError(f"{source} has lost its header, with {', '.join(_OURS)}.")
        for row in table.rows:
            if isinstance(row, Skip):
                raise InputError(f"{row.item}: {row.reason}.")
            place, values = row
            found = {name: pick(list(values), name) for name in (*_OURS, SHEET_KEY)}
            texts = {name: str(values.get(at or "") or "") for name, at in found.items()}
            yield place, {name: tables.from_text(text.strip()) for name, text in texts.items()}


def _returned(
    source: Path, reviews: Path, encoding: str | None
) -> tuple[list[Returned], list[str]]:
    """The rows that are known, and a sentence for each other."""
    sent = dict(_sent(reviews))
    keys = {row.file: key for key, row in sent.items()}
    rows: dict[str, Returned] = {}
    problems = []
    for place, cells in _cells(source, encoding):
        file, verdict = cells["file"], cells["verdict"].casefold()
        if verdict not in ("right", "wrong", ""):
            raise InputError(f"{place}: a verdict is right, wrong or empty, not {verdict!r}.")
        if (key := cells[SHEET_KEY].lower() or keys.get(file, "")) not in sent:
            problems.append(f"{place}: {file or 'this row'} was not exported from this home.")
            continue
        named = sent[key] if file == sent[key].file else sent[keys.get(file, key)]
        if named.line["file_hash"] != sent[key].line["file_hash"]:
            raise InputError(
                f"{place}: {file} is beside the {SHEET_KEY} of {sent[key].file}. Were only some "
                "columns sorted?"
            )
        row = Returned(place, key, sent[key], " ".join(cells["caption"].split()), verdict)
        if _lost_letters(row):
            problems.append(
                f"{place}: letters of the caption were lost. Save the sheet as CSV UTF-8, or set "
                "data.encoding to what it is."
            )
        elif rows.setdefault(key, row)[2:] != row[2:]:
            raise InputError(f"{place} is of {file} too, and disagrees with {rows[key].place}.")
    return list(rows.values()), problems


def _lost_letters(row: Returned) -> bool:
    """Excel's plain CSV has a ? for each letter that its code page lacks. That is no correction."""
    foreign = {letter for letter in row.sent.draft if not letter.encode("cp1252", "ignore")}
    if not foreign or not row.caption or foreign & set(row.caption):
        return False
    is_garbled = len(row.caption) == len(row.sent.draft) and not row.caption.isascii()
    return row.caption.count("?") > row.sent.draft.count("?") or is_garbled


def _checked_sheets(rows: list[Returned], reviews: Path) -> set[str]:
    """Those whose spot checks are all judged. People who mark only errors give no fair sample."""
    judged = {row.key for row in rows if row.verdict or row.is_changed}
    return {
        name
        for name in {row.key.partition("-")[0] for row in rows}
        if all(key in judged for key, row in _sent(reviews, name) if row.line.get("spot_check"))
    }


def _lines(row: Returned, is_checked: bool = False) -> list[Line]:
    sent, is_audit = row.sent, not row.sent.path

    def line(verdict: str, caption: str) -> Line:
        name = f"{row.key}-{content_hash(f'{verdict} {caption}'.encode())[:12]}"
        known = sent.line | ({} if is_checked else {"spot_check": None})
        return Line.model_validate(known | {"id": name, "verdict": verdict, "caption": caption})

    if not row.is_changed:
        kind = "accept" if row.verdict == "right" and not is_audit else row.verdict
        return [line(kind, sent.draft)] if row.verdict else []
    is_same = words(row.caption) == words(sent.draft)
    if is_audit:  # which gives no photo a caption, or the model would have to be trained again
        return [line("wrong", sent.draft)] * (not is_same) + [line("right", row.caption)]
    return [line("edit", row.caption)]


def _holds(line: Line, row: Returned, verdicts: Verdicts) -> bool:
    if line.gives_caption:
        return bool((now := verdicts.of(line.file_hash)) and now.caption == line.caption)
    return verdicts.is_right(line.file_hash, line.caption or "") == (line.verdict == "right")


def _is_new(row: Returned, verdicts: Verdicts) -> bool:
    try:
        lines = _lines(row)
    except ValidationError:
        return True
    return bool(lines) and not (verdicts.has(lines[-1].id) or _holds(lines[-1], row, verdicts))


def _add(lines: list[Line], row: Returned, verdicts: Verdicts) -> None:
    key = lines[0].file_hash
    earlier = verdicts.lines(key)
    since = earlier[
        max((n + 1 for n, x in enumerate(earlier) if x.id == row.sent.seen), default=0) :
    ]
    since = [line for line in since if line.verdict != "skip"]
    own = [line for line in since if line.id.startswith(f"{row.key}-")]
    others = [line for line in since if line not in own]
    if not row.sent.path:  # only what was said of these words matters
        drafts = words(row.sent.draft)
        others = [
            x for x in others if drafts in map(words, (x.caption or "", x.model_caption or ""))
        ]
    if others:
        fate = f"{others[-1].verdict}: {others[-1].caption}"
        raise Conflict(f"{row.sent.file} was decided elsewhere meanwhile ({fate}).")
    if verdicts.has(lines[-1].id) and not own:
        raise Conflict(f"The verdict on {row.sent.file} was imported before, and then withdrawn.")
    photo = read(row.sent.path, key) if lines[-1].gives_caption else None
    for line in own:  # the row was changed after an earlier import
        verdicts.add(
            Line(file_hash=key, name=line.name, verdict="undo", caption=None, undoes=line.id)
        )
    for line in lines:
        again = {"id": f"{line.id}-{uuid.uuid4().hex[:8]}"} if verdicts.has(line.id) else {}
        verdicts.add(line.model_copy(update=again), photo)
