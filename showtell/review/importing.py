"""Implement `review --import`: compare a sheet with its export, and record its verdicts."""

import os
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from captions import progress
from captions.errors import InputError
from captions.evidence import spot_checks
from captions.evidence.verdicts import SHEET_KEY, Conflict, Line, Verdicts, explain, words
from captions.photos.identity import content_hash
from captions.photos.pictures import Pictures
from captions.readers.choice import tables_in
from captions.readers.document import Document
from captions.readers.mappings.columns import pick
from captions.settings import DataSettings
from captions.storage.files import LocalFiles
from showtell.inference import tables
from showtell.review import accidents, sheets
from showtell.review.captioner import printable, read
from showtell.review.judging import ExportedRow
from showtell.review.sheets import OURS

_VERDICTS = ("right", "wrong", "corrected")  # "corrected" confirms a suspicious caption
_CONFIRM = "If you meant it, put corrected in the verdict column"
_CHECK = "check-"  # id prefix of a log line that only records a spot check


@dataclass
class ImportedRow:
    place: str
    key: str
    sent: ExportedRow
    caption: str
    verdict: str  # one of _VERDICTS, or empty
    notes: dict[str, str]  # what was written in other columns
    refusal: str | None = None

    @property
    def is_changed(self) -> bool:
        return self.caption != self.sent.draft


def take(
    source: Path, verdicts: Verdicts, encoding: str | None = None, precision: float | None = None
) -> dict[str, Any]:
    """Record the verdicts in a review spreadsheet, and return the counts and any problems.

    A malformed sheet changes nothing. `precision` is the model's certified precision.
    """
    sent, sheet = sheets.exported(verdicts), printable(os.path.abspath(source))
    rows, problems = _imported_rows(source, sent, encoding)
    _flag_accidents(source, rows)
    problems += [f"{row.place}: {row.refusal}." for row in rows if row.refusal]
    usable = [row for row in rows if not row.refusal]
    if problems and not usable:
        raise InputError(f"No row can be imported. {problems[0]}")
    counts = dict.fromkeys((*_VERDICTS, "replaced", "unchanged", "left_alone"), 0)
    conflicts, may_replace = list[str](), not _is_another_copy(usable, verdicts, sheet)
    for done, row in enumerate(usable, 1):
        progress.advance("Importing", done, len(usable))
        try:
            if not (lines := _lines(row, sheet)):
                counts["left_alone"] += 1
            elif _is_recorded(lines[-1], row.sent, verdicts):
                counts["unchanged"] += 1
            else:
                counts["replaced"] += _add(lines, row, verdicts, may_replace)
                is_new = words(row.caption) != words(row.sent.draft) or row.verdict == "corrected"
                counts["corrected" if is_new else row.verdict] += 1
        except ValidationError as error:
            problems.append(f"{row.place}: {explain(error)}.")
        except InputError as error:
            (conflicts if isinstance(error, Conflict) else problems).append(f"{row.place}: {error}")
    names = {row.key.partition("-")[0] for row in rows}
    unjudged = sum(_record_spot_checks(name, sent, verdicts, precision) for name in sorted(names))
    noted = list(dict.fromkeys(column for row in rows for column in row.notes))
    if not (problems or conflicts or noted):
        sheets.keep_imported(source, verdicts)
    return counts | {
        "conflicts": conflicts,
        "problems": problems,
        "unread_columns": noted,
        "unjudged_spot_checks": unjudged,
        "audit": any(not row.sent.path for row in rows),
    }


def _cells(source: Path, encoding: str | None) -> Iterator[tuple[str, dict[str, str]]]:
    settings = DataSettings(photo_column="file", caption_column="caption", encoding=encoding)
    for table in tables_in(Document.at(str(source), LocalFiles(), settings)):
        if not pick(table.columns.photos, "file"):
            raise InputError(
                f"{source} has lost its header. Restore the row with {', '.join(OURS)}."
            )
        for place, values in table.rows:
            ours = {pick(list(values), name): name for name in (*OURS, SHEET_KEY)}
            yield place, {ours.get(n, n): str(v or "").strip() for n, v in values.items()}


def _imported_rows(
    source: Path, sent: Mapping[str, ExportedRow], encoding: str | None
) -> tuple[list[ImportedRow], list[str]]:
    """Return the sheet's rows that match the exported rows `sent`, and errors for the others."""
    keys: dict[str, list[str]] = {}  # by file, the newest last
    for key, each in sent.items():
        keys.setdefault(each.file, []).append(key)
    rows: dict[str, ImportedRow] = {}
    problems, has_verdicts = [], False
    for place, raw in _cells(source, encoding):
        cells = {name: " ".join(tables.from_text(text).split()) for name, text in raw.items()}
        file, has_verdicts = tables.from_text(raw.get("file", "")), has_verdicts or "verdict" in raw
        _, caption, verdict, key = (cells.pop(name, "") for name in (*OURS, SHEET_KEY))
        if (verdict := verdict.casefold()) not in (*_VERDICTS, ""):
            allowed = ", ".join(_VERDICTS)
            raise InputError(f"{place}: a verdict is {allowed} or empty, not {verdict!r}.")
        key = key.lower() or _key_by_file(place, keys.get(file, []), caption, sent)
        if key not in sent:
            problems.append(f"{place}: {file or 'this row'} was not exported from this home.")
            continue
        named = sent[key] if file == sent[key].file else sent[keys.get(file, [key])[-1]]
        if named.file_hash != sent[key].file_hash:
            raise InputError(
                f"{place}: {file} has the {SHEET_KEY} of {sent[key].file}, another photo. If only "
                "some columns were sorted, undo the sort."
            )
        notes = {name: text for name, text in cells.items() if _is_note(text, sent[key])}
        row = ImportedRow(place, key, sent[key], caption, verdict, notes)
        if ((first := rows.setdefault(key, row)).caption, first.verdict) != (caption, verdict):
            raise InputError(
                f"{place} repeats {file}, and disagrees with {first.place}. Delete one of them."
            )
    if not has_verdicts and (noted := [name for row in rows.values() for name in row.notes]):
        raise InputError(
            f"{source} has text under {noted[0]!r}, and nothing under verdict. If that column "
            "holds the verdicts, name it verdict. Otherwise delete it."
        )
    return list(rows.values()), problems


def _key_by_file(place: str, keys: list[str], caption: str, sent: Mapping[str, ExportedRow]) -> str:
    """Identify a sheet's row whose id cell is empty, among `keys`, the exported rows of its photo.

    The newest that was exported with this `caption` is preferred. Return "" if there are none.
    """
    keys = [key for key in keys if sent[key].draft == caption] or keys
    if len(keys) > 1 and keys[-1].partition("-")[0] == keys[-2].partition("-")[0]:
        raise InputError(
            f"{place}: several rows have this file as their photo, so it needs its {SHEET_KEY}. "
            "Restore that cell from the exported sheet."
        )
    return keys[-1] if keys else ""


def _is_note(text: str, sent: ExportedRow) -> bool:
    if sent.cells is None:  # an earlier release did not record them
        return text.casefold() in _VERDICTS
    return any(map(str.isalpha, text)) and words(text) not in map(words, sent.cells)


def _flag_accidents(source: Path, rows: list[ImportedRow]) -> None:
    """Set `refusal` on each row whose edit looks like an accident, such as a dragged cell."""
    drafts = [row.sent.draft for row in rows]
    captions = [row.sent.draft if row.verdict == "corrected" else row.caption for row in rows]
    if accidents.is_shuffled(captions, drafts):
        raise InputError(
            f"{rows[accidents.moved(captions, drafts)[0]].place} has another row's draft, as most "
            f"changed rows of {source} do. Was the caption column sorted or moved alone? "
            f"{_CONFIRM}."
        )
    copies = dict.fromkeys(accidents.moved(captions, drafts), "this is another row's draft")
    copies |= dict.fromkeys(accidents.filled(captions, drafts), "it was filled from a neighbour")
    for number, row in enumerate(rows):
        row.refusal = _refusal(row, copies.get(number))


def _refusal(row: ImportedRow, copied: str | None) -> str | None:
    draft = row.sent.draft
    for column, text in row.notes.items():
        if text.casefold() in _VERDICTS and not row.verdict and not row.is_changed:
            return f"{text} is under {column!r}. Move it to the verdict column"
    if not row.is_changed:
        if row.verdict and not draft:
            return "this photo is held out and has no draft to judge. Write its caption"
        is_empty_claim = row.verdict == "corrected"
        return (
            "its verdict is corrected, but the caption is still the draft"
            if is_empty_claim
            else None
        )
    is_same = words(row.caption) == words(draft)
    damage = accidents.damage(row.caption, draft)
    if row.verdict == "corrected":
        return damage
    doubt = damage or accidents.no_caption(
        row.caption, draft, [row.sent.file, *(row.sent.cells or ())]
    )
    if row.verdict == "wrong" and draft and (is_same or not words(row.caption) or doubt):
        row.caption = draft  # the verdict holds, and there is no correction
        return None
    if damage:
        return damage
    if is_same:
        advice = "Put right or wrong in the verdict column"
        return None if row.verdict else f"only capitals or punctuation changed. {advice}"
    return f"{doubt or copied}. {_CONFIRM}" if doubt or copied else None


def _lines(row: ImportedRow, sheet: str) -> list[Line]:
    sent, is_audit = row.sent, not row.sent.path

    def line(verdict: str, caption: str) -> Line:
        name = f"{row.key}-{content_hash(f'{verdict} {caption}'.encode())[:12]}"
        said = {"id": name, "verdict": verdict, "caption": caption, "sheet": sheet}
        return Line.model_validate(sent.line | said | {"spot_check": None})

    if not row.is_changed:
        kind = "accept" if row.verdict == "right" and not is_audit else row.verdict
        return [line(kind, sent.draft)] if row.verdict else []
    if not is_audit:
        return [line("edit", row.caption)]
    # An audit only judges captions. Changing a photo's caption would force retraining.
    rejected = [] if words(row.caption) == words(sent.draft) else [line("wrong", sent.draft)]
    return [*rejected, line("right", row.caption)]


def _is_recorded(line: Line, sent: ExportedRow, verdicts: Verdicts) -> bool:
    if line.gives_caption:
        now = verdicts.of(line.file_hash, sent.applies)
        return bool(now and now.caption == line.caption)
    said = verdicts.is_right(line.file_hash, line.caption or "", sent.context)
    return said == (line.verdict == "right")


def _imported(row: ImportedRow, verdicts: Verdicts) -> list[Line]:
    """Return the verdicts that earlier imports recorded for this spreadsheet row."""
    return [x for x in verdicts.lines(row.sent.file_hash) if x.id.startswith(f"{row.key}-")]


def _is_another_copy(rows: list[ImportedRow], verdicts: Verdicts, sheet: str) -> bool:
    """Return whether this file lacks most of the verdicts imported earlier from the same path."""
    has_work = Counter(
        bool(row.verdict or row.is_changed)
        for row in rows
        if any(line.sheet == sheet for line in _imported(row, verdicts))
    )
    return has_work[False] >= has_work[True] and has_work[False] > 0


def _add(lines: list[Line], row: ImportedRow, verdicts: Verdicts, may_replace: bool) -> bool:
    """Record a sheet row's verdicts, `lines`. Return whether they replace earlier imported ones."""
    sent, own = row.sent, _imported(row, verdicts)
    earlier = list(filter(sent.applies, verdicts.lines(sent.file_hash)))
    start = max((n + 1 for n, line in enumerate(earlier) if line.id == sent.seen), default=0)
    others = [
        line
        for line in earlier[start:]
        if line not in own and line.verdict != "skip" and not line.id.startswith(_CHECK)
    ]
    if not sent.path:  # in an audit, only verdicts on the same caption can conflict
        draft = words(sent.draft)
        others = [
            x for x in others if draft in map(words, (x.caption or "", x.model_caption or ""))
        ]
    if others:
        decision = f"{others[-1].verdict}: {others[-1].caption}"
        raise Conflict(f"{sent.file} was decided elsewhere after the export ({decision}).")
    if own and not (may_replace and own[-1].sheet in (None, lines[0].sheet)):
        raise Conflict(
            f"{sent.file} has an earlier verdict ({own[-1].verdict}: {own[-1].caption}) from "
            f"another copy of this sheet, {own[-1].sheet}. To replace it, save the whole "
            "corrected sheet under that name and import it, or use the review page."
        )
    if verdicts.has(lines[-1].id) and not own:
        raise Conflict(f"The verdict on {sent.file} was imported before, and then withdrawn.")
    pictures = Pictures(verdicts.folder.parent)
    photo = read(sent.path, sent.file_hash, pictures) if lines[-1].gives_caption else None
    for line in own:
        about = {"file_hash": line.file_hash, "name": line.name, "undoes": line.id}
        verdicts.add(Line.model_validate(about | {"verdict": "undo"}))
    for line in lines:
        again = {"id": f"{line.id}-{uuid.uuid4().hex[:8]}"} if verdicts.has(line.id) else {}
        verdicts.add(line.model_copy(update=again), photo, applies=sent.applies)
    return bool(own)


def _record_spot_checks(
    name: str, sent: Mapping[str, ExportedRow], verdicts: Verdicts, precision: float | None
) -> int:
    """Record the verdicts on the random sample of published captions in the export `name`.

    If some are still unjudged, return their number and record nothing, because a part is not a
    random sample. The exception is when their errors already refute the promised `precision`. They
    are recorded in the export's order, because the user may have sorted them.
    """
    drawn = {k: row for k, row in sent.items() if k.startswith(name) and row.line.get("spot_check")}
    right = {
        k: verdicts.is_right(row.file_hash, row.draft, row.context) for k, row in drawn.items()
    }
    at_best = [each is not False for each in right.values()]
    is_refuted = precision and spot_checks.is_refuted(at_best, precision)
    if (unjudged := list(right.values()).count(None)) and not is_refuted:
        return unjudged
    for key, row in (each for each in drawn.items() if right[each[0]] is not None):
        said = {"verdict": "right" if right[key] else "wrong", "caption": row.draft}
        verdicts.add(Line.model_validate(row.line | said | {"id": _CHECK + key}))
    return 0
