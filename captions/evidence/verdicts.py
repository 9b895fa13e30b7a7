"""What people decided on the review page: a file that only grows, and copies of the photos.

docs/review.md describes the file.
"""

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
    """A verdict would replace another that its author has not seen."""


def current(folder: Path) -> list[Verdict]:
    """Each photo's latest accept or edit that was not undone. Warns of lines that are damaged."""
    return list(Verdicts(folder).current().values())


def judgements(folder: Path) -> dict[str, dict[Words, bool]]:
    return Verdicts(folder).judgements()


def marked_wrong(folder: Path) -> set[str]:
    """The hashes of the photos that have a caption which was marked wrong or corrected."""
    return {photo for photo, said in judgements(folder).items() if not all(said.values())}


class Verdicts:
    """A folder's verdicts. Any number of processes may read it and add to it.

    Several rows of a table may share a photo. `applies` selects the lines that are about one row.
    So does a `context`, which holds that row's values of the columns that a model reads.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.file = folder, folder / FILE
        # It is outside the folder, so that it outlives the deletion of the whole folder.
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
        """By the photo's hash. Of rows that share a photo, the one that was judged last."""
        self._refresh()
        return {key: verdict for key in self._lines if (verdict := self._current(key))}

    def of(self, file_hash: str, applies: Applies | None = None) -> Verdict | None:
        self._refresh()
        return self._current(file_hash, applies)

    def latest(self) -> dict[str, Line]:
        """Each photo's line that stands, or else its last, in the order they were last judged.

        It is no copy, since a page asks after every verdict.
        """
        self._refresh()
        return self._latest

    def follow(self) -> Iterator[list[str]]:
        """Each time, the photos whose lines may have changed since the time before.

        It is as of the last call of another method, which reads the file.
        """
        known, count = self._touched, 0
        while True:
            touched = self._touched
            changed = touched[count:] if touched is known else [*known, *touched]
            known, count = touched, len(touched)
            yield changed

    def lines(self, file_hash: str, context: Mapping[str, str] = ANY_ROW) -> list[Line]:
        """A photo's lines that were not undone, oldest first."""
        self._refresh()
        return self._fitting(file_hash, context)

    def knows(self, file_hash: str) -> bool:
        """Whether any line is about this photo, even one that was undone."""
        self._refresh()
        return file_hash in self._written

    def has(self, line_id: str) -> bool:
        self._refresh()
        return line_id in self._ids

    def spot_checks(self, model_id: str) -> list[bool]:
        """Whether each of a model's random spot checks was right, in the order of judging."""
        self._refresh()
        right: dict[str, bool] = {}
        for line in self._drawn:
            if line.model_id == model_id and line in self._lines.get(line.file_hash, ()):
                said = judged(self._fitting(line.file_hash, line.context or {}))
                right.setdefault(line.file_hash, bool(said.get(words(line.spot_check or ""))))
        return list(right.values())

    def judgements(self) -> dict[str, dict[Words, bool]]:
        """By the photo's hash: whether each wording is right. A draft that was edited was wrong."""
        self._refresh()
        return {key: said for key, lines in self._lines.items() if (said := judged(lines))}

    def is_right(
        self, file_hash: str, caption: str, context: Mapping[str, str] = ANY_ROW
    ) -> bool | None:
        """None if nobody has said."""
        return judged(self.lines(file_hash, context)).get(words(caption))

    def create(self) -> None:
        """Make the file and its backup. Raises OSError unless lines can be added."""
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
        """Returns once the line is on disk. Adding an id again does nothing, so retries are safe.

        An accept or an edit comes with its `photo`, and with the id of the verdict that stood
        when the person judged, if they had `seen` one.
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
                    raise Conflict(f"{line.name} has been corrected to: {before.caption}")
                self._keep(line, photo)
            elif line.verdict == "undo" and self._is_overtaken(line, applies):
                raise Conflict(f"{line.name} has had another verdict since.")
            changes = {"time": datetime.now(timezone.utc).isoformat(timespec="seconds")}
            if line.verdict == "edit" and not line.is_correction:
                changes["verdict"] = "accept"
            line = line.model_copy(update=changes)
            text = json.dumps(line.model_dump(exclude_none=True), ensure_ascii=False)
            self._journal.append(text)
            self._texts.append(text)
            self._apply(line)
            self._stamp = self._journal.stamp()

    def _is_overtaken(self, redo: Line, applies: Applies | None) -> bool:
        """Whether a later verdict would hide the line that this one brings back."""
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
        """Read the file again if someone else has changed it. Only new lines are parsed."""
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
            progress.warn(f"Photos that {self.folder / PHOTOS} had lost are restored: {lost:,}.")

    def _keep(self, line: Line, photo: bytes | None) -> None:
        if photo is None:
            raise InputError(f"A caption for {line.name} cannot be kept without its photo.")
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
        os.link(original, copy)  # which is atomic, and whose content is on disk already
        atomic.sync(copy.parent)
    except OSError:  # such as for the first photo, or on a disk without hard links
        with atomic.staged(copy) as stage:
            atomic.link(original, stage)
