"""This module stores reviewers' verdicts in an append-only file, with copies of the photos."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from itertools import dropwhile
from pathlib import Path

from pydantic import ValidationError

from captions import progress
from captions.errors import InputError
from captions.evidence.decisions import ANY_ROW, Line, Verdict, explain, judged
from captions.metrics.facts import Words, words
from captions.storage import atomic
from captions.storage.journal import Journal

FOLDER = "reviews"
FILE = "verdicts.jsonl"
PHOTOS = "photos"
SHEET_KEY = "showtell_key"  # the column by which `review --import` knows a row

Applies = Callable[[Line], bool]


class Conflict(InputError):
    """A new verdict would replace another verdict that the reviewer has not seen."""


def current(folder: Path) -> list[Verdict]:
    """Return each photo's current reviewed caption: its latest accept or edit not undone."""
    return list(Verdicts(folder).current().values())


def judgements(folder: Path) -> dict[str, dict[Words, bool]]:
    return Verdicts(folder).judgements()


def marked_wrong(folder: Path) -> set[str]:
    """Return the hashes of the photos that have a caption which was marked wrong or corrected."""
    return {photo for photo, said in judgements(folder).items() if not all(said.values())}


class Verdicts:
    """A store of reviewers' verdicts in one folder, which many processes may read and add to.

    Several rows of a data set may share a photo. Some methods can be limited to one row: they take
    its `context` (the column values that the model reads), or `applies`, a function that says
    whether a verdict belongs to the row.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.file = folder, folder / FILE
        # The backup is outside the folder, so that it survives if the whole folder is deleted.
        self.backup = folder.parent / f"{folder.name}-backup"
        self._journal = Journal(self.file, self.backup / FILE, _identity)
        self.damaged: list[str] = []  # a sentence for each line that cannot be read
        self._written: dict[str, list[Line]] = {}  # by photo
        self._lines: dict[str, list[Line]] = {}  # the same, without undos and what they undid
        self._latest: dict[str, Line] = {}
        self._ids: set[str] = set()
        self._touched: list[str] = []  # each line's photo; a new list if the file was edited
        self._drawn: list[Line] = []  # spot checks, in the order in which they were judged
        self._texts: list[str] = []  # the file's lines that the fields above were made from
        self._stamp: object = None

    def current(self) -> dict[str, Verdict]:
        self._refresh()
        return {key: verdict for key in self._lines if (verdict := self._current(key))}

    def of(self, file_hash: str, applies: Applies | None = None) -> Verdict | None:
        self._refresh()
        return self._current(file_hash, applies)

    def latest(self) -> dict[str, Line]:
        """Map each photo's hash to its latest accept or edit or, with neither, its last verdict."""
        self._refresh()
        return self._latest  # not copied, because the review page asks after every verdict

    def follow(self) -> Iterator[list[str]]:
        """On each `next`, yield the photos whose verdicts may have changed since the last `next`.

        This does not read the verdicts file. It sees only what other methods have read.
        """
        known, count = self._touched, 0
        while True:
            touched = self._touched
            changed = touched[count:] if touched is known else [*known, *touched]
            known, count = touched, len(touched)
            yield changed

    def lines(self, file_hash: str, context: Mapping[str, str] = ANY_ROW) -> list[Line]:
        """Return a photo's verdicts not undone, if given with the column values in `context`."""
        self._refresh()
        return self._fitting(file_hash, context)

    def knows(self, file_hash: str) -> bool:
        self._refresh()
        return file_hash in self._written

    def has(self, line_id: str) -> bool:
        self._refresh()
        return line_id in self._ids

    def spot_checks(self, model_id: str) -> list[bool]:
        """Return whether each randomly reviewed caption of a model was right, in review order."""
        self._refresh()
        right: dict[str, bool] = {}
        for line in self._drawn:
            if line.model_id == model_id and line in self._lines.get(line.file_hash, ()):
                said = judged(self._fitting(line.file_hash, line.context or {}))
                right.setdefault(line.file_hash, bool(said.get(words(line.spot_check or ""))))
        return list(right.values())

    def judgements(self) -> dict[str, dict[Words, bool]]:
        """Map each photo's hash to its reviewed captions, each with whether it is right."""
        self._refresh()
        return {key: said for key, lines in self._lines.items() if (said := judged(lines))}

    def is_right(
        self, file_hash: str, caption: str, context: Mapping[str, str] = ANY_ROW
    ) -> bool | None:
        """Whether reviewers found this caption right for this photo. None if nobody reviewed it."""
        return judged(self.lines(file_hash, context)).get(words(caption))

    def create(self) -> None:
        with self._journal.locked():
            self._stamp = None  # an earlier read may have left the backup unmade
            self._refresh(has_lock=True)
            self._journal.create()

    def add(
        self,
        line: Line,
        photo: bytes | None = None,
        seen: str | None = None,
        applies: Applies | None = None,
    ) -> None:
        """Write a verdict to disk. Adding the same id again does nothing, so retries are safe.

        An accept or an edit needs the `photo`'s bytes. It raises Conflict if it would replace the
        caption of a verdict other than `seen`, the id of the one that the reviewer was shown.
        `applies` selects the earlier verdicts that belong to the same table row.
        """
        with self._journal.locked():
            if not self._journal.has_backup():
                self._stamp = None  # so that the backup starts with the earlier lines
            self._refresh(has_lock=True)
            if line.id in self._ids:
                return
            if line.gives_caption:
                before = self._current(line.file_hash, applies)
                if before and before.caption != line.caption and before.id != seen:
                    raise Conflict(f"{line.name} has already been corrected to: {before.caption}")
                self._keep_photo(line, photo)
            elif line.verdict == "undo" and self._is_superseded(line, applies):
                raise Conflict(f"{line.name} has a newer verdict, so this one cannot be restored.")
            changes = {"time": datetime.now(timezone.utc).isoformat(timespec="seconds")}
            if line.verdict == "edit" and not line.is_correction:
                changes["verdict"] = "accept"
            line = line.model_copy(update=changes)
            text = json.dumps(line.model_dump(exclude_none=True), ensure_ascii=False)
            self._journal.append(text)
            self._texts.append(text)
            self._apply(line)
            self._stamp = self._journal.stamp()

    def _is_superseded(self, redo: Line, applies: Applies | None) -> bool:
        """Whether the verdict that `redo` would restore has since been replaced by a newer one."""
        written = self._written.get(redo.file_hash, [])
        later = dropwhile(lambda line: (line.id, line.verdict) != (redo.undoes, "undo"), written)
        active = self._lines.get(redo.file_hash, ())
        return any(line in active and line.verdict != "skip" for line in filter(applies, later))

    def _fitting(self, file_hash: str, context: Mapping[str, str]) -> list[Line]:
        return [line for line in self._lines.get(file_hash, ()) if line.fits(context)]

    def _current(self, file_hash: str, applies: Applies | None = None) -> Verdict | None:
        lines = filter(applies, self._lines.get(file_hash, ()))
        return Verdict.of([line for line in lines if line.gives_caption], self.folder / PHOTOS)

    def _apply(self, line: Line) -> None:
        self._ids.add(line.id)
        key, undone, lines = line.file_hash, set(), list[Line]()
        self._touched.append(key)
        if line.spot_check and line.verdict != "skip":
            self._drawn.append(line)
        self._written.setdefault(key, []).append(line)
        for each in reversed(self._written[key]):
            if each.id in undone:
                continue
            if each.verdict == "undo":
                undone.add(each.undoes)
            else:
                lines.append(each)
        self._lines.pop(key, None)  # so that it comes last
        self._latest.pop(key, None)
        if lines:
            self._lines[key] = lines[::-1]
            self._latest[key] = max(lines, key=lambda each: each.gives_caption)

    def _refresh(self, has_lock: bool = False) -> None:
        """Parse any lines that another process has added to or changed in the verdicts file."""
        if (stamp := self._journal.stamp()) == self._stamp:
            return
        texts = self._journal.read(has_lock)
        parsed, self._texts, self._stamp = self._texts, texts, stamp
        known = set(self.damaged)
        if texts[: len(parsed)] != parsed:  # an earlier line was edited or removed
            self._written, self._lines, self._latest, self._ids = {}, {}, {}, set()
            self._touched, self._drawn, self.damaged, parsed = [], [], [], []
        for number, text in enumerate(texts[len(parsed) :], len(parsed) + 1):
            if not text.strip():
                continue
            try:
                self._apply(Line.model_validate_json(text))
            except ValidationError as error:
                problem = f"{self.file}, line {number}, is left out: {explain(error)}."
                self.damaged.append(problem)
                if problem not in known:
                    progress.warn(problem)
        with suppress(OSError):  # the home may be read-only
            if has_lock or self._journal.has_backup():
                self._restore_photos()

    def _restore_photos(self) -> None:
        ours, spare = (
            self._written.keys() & (os.listdir(path) if path.is_dir() else ())
            for path in (self.folder / PHOTOS, self.backup / PHOTOS)
        )
        for name in ours - spare:
            _link(name, self.folder, self.backup)
        for name in spare - ours:
            _link(name, self.backup, self.folder)
        if lost := len(spare - ours):
            progress.warn(
                f"Restored {lost:,} missing reviewed photos to {self.folder / PHOTOS} from the "
                "backup."
            )

    def _keep_photo(self, line: Line, photo: bytes | None) -> None:
        if photo is None:
            raise InputError(f"The caption of {line.name} cannot be saved without the photo.")
        atomic.write_bytes(self.folder / PHOTOS / line.file_hash, photo)
        _link(line.file_hash, self.folder, self.backup)


def _identity(text: str) -> tuple[str, str] | None:
    try:
        line = Line.model_validate_json(text)
    except ValidationError:
        return None
    # A line that was written by hand may have no id, or the id of the line that it was copied from.
    return line.id if "id" in line.model_fields_set else text.strip(), line.file_hash


def _link(file_hash: str, source: Path, target: Path) -> None:
    original, copy = source / PHOTOS / file_hash, target / PHOTOS / file_hash
    try:
        os.link(original, copy)  # a hard link is atomic, and needs no data to be written
        atomic.sync(copy.parent)
    except OSError:  # such as for the first photo, or on a disk without hard links
        with atomic.staged(copy) as stage:
            atomic.link(original, stage)
