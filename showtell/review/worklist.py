"""Which photos the page shows next, and what a person's choice becomes."""

import os
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import regex
from pydantic import BaseModel, Field

from captions.errors import InputError
from captions.evidence.verdicts import Conflict, Line, Verdicts, words
from captions.limits import MAX_CAPTION_CHARACTERS
from pipeline.home import migration
from pipeline.home.folder import Home
from showtell.inference import people, tables
from showtell.inference.items import Item
from showtell.review import order
from showtell.review.captioner import (
    NO_DRAFT,
    Captioner,
    Drafter,
    Photo,
    open_store,
    printable,
    read,
)
from showtell.review.lists import Lists, View
from showtell.review.next_run import NextRun, SpotChecks
from trainer.request import Row

PROBLEMS_SHOWN = 100
MOST_AT_ONCE = 500  # verdicts, all of which a preview shows
_MOST_VALUES = 50  # of a column that is offered as a filter
_LETTER = r"[\p{Latin}\p{Cyrillic}\p{Greek}\d]"  # of scripts that put spaces between words
_WORD_LETTER = "[a-z\u00df-\u024f\u0370-\u052f\u1e00-\u1fff]"  # the same in lower case, for `re`


class Wanted(BaseModel):
    view: View = "waiting"
    start: int = 0
    count: int = Field(6, ge=1, le=100)
    first: str | None = None  # leads, whatever its view
    search: str = ""
    only: str = ""  # such as reason=low confidence
    column: str = ""
    value: str = ""


class Choice(Line, frozen=True):
    key: str = ""  # of the row, if several share the photo
    seen: str | None = None  # the id of the photo's last line, as the page showed it
    in_turn: bool = False  # the queue brought it up, and no search


def open_verdicts(home: Home) -> Verdicts:
    if not home.exists:
        home.create()
    migration.upgrade(home)
    verdicts = Verdicts(home.reviews)
    try:
        verdicts.create()
    except OSError as error:
        raise InputError(f"Cannot write to {home.reviews}: {error.strerror}.") from None
    return verdicts


class Worklist:
    def __init__(
        self, items: Sequence[Item], drafter: Drafter, home: Home, options: Sequence[str] = ()
    ) -> None:
        self.verdicts, self._lock = open_verdicts(home), threading.Lock()
        self._people, self._card = people.People(home.path), drafter.card
        self._recorded: set[Photo] = set()
        holds_out = not home.has_captioned_data() and (not drafter.card or home.holds_out())
        self.next_run = NextRun(home, self.verdicts, holds_out, options)
        is_held_out = order.held_out(self.verdicts, len(items), holds_out)
        store = open_store(home.reviews, drafter.model_id)
        self.captioner = Captioner(items, drafter, store, is_held_out, self.verdicts)
        self.spot_checks = SpotChecks(home, self.verdicts, drafter.card)
        checks = self.spot_checks.describe()
        to_draw = 0 if checks["withdrawn"] else max(checks["needed"], order.FEW_SPOT_CHECKS)
        self.lists, self._columns = Lists(self.captioner, self.verdicts, to_draw), _columns(items)
        self.lists.update()

    def find(self, key: str) -> Photo:
        if photo := self.captioner.find(key):
            return photo
        raise InputError("That photo is not among those under review, or is not captioned yet.")

    def decided(self, photo: Photo, row: Row) -> Row:
        """A draft with the decision that `showtell caption` would now give it."""
        if row["decision"] != "publish":
            return row
        said = self.verdicts.is_right(photo.file_hash, row["caption"], photo.subject.context)
        reason = people.JUDGED_WRONG if said is False else self.spot_checks.withdrawal()
        return row | {"decision": "review", "reason": reason} if reason else row

    def alternatives(self, key: str) -> list[Row]:
        rows = self.captioner.alternatives(photo := self.find(key))
        self._people.record(photo.file_hash, {"captions": rows}, photo.item.labels)
        with self._lock:
            return [self.decided(photo, row) for row in rows]

    def read(self, file_hash: str) -> bytes:
        return read(self.find(file_hash).item.photo, file_hash, self.captioner.pictures)

    def undecided(self) -> list[Photo]:
        """Those that have no person's caption, in the queue's order."""
        with self._lock:
            self.lists.update()
            photos = self.lists.of("waiting") + self.lists.of("skipped") + self.lists.of("wrong")
        self._record_drafts(photos)
        return photos

    def state(self, wanted: Wanted) -> dict[str, Any]:
        """Counts, and a few photos of a view."""
        captioner = self.captioner
        done = len(captioner.results)  # before the photos, which then hold all that it counts
        with self._lock:
            listed = self._matching(wanted)
            first = captioner.photos.get(wanted.first or "")
            start = max(0, min(wanted.start, len(listed) - 1))
            # In the other lists a verdict moves its photo, and so the places of the rest.
            if first and wanted.view != "waiting" and first in listed:
                start = listed.index(first)
            shown = listed[start : start + wanted.count]
            if first:
                shown = [first, *(photo for photo in shown if photo is not first)][: wanted.count]
            described = self._described(shown)
            problems = [*map(printable, self.verdicts.damaged), *captioner.unreadable]
            next_run, checks = self.next_run.describe(), self.spot_checks.describe()
            counts, publishable = self.lists.counts(), len(self.lists.publishable)
        return {
            "files": len(captioner.items),
            "captioned": done,
            "copies": self.lists.repeats(),
            "counts": counts,
            "found": len(listed),
            "publishable": 0 if checks["withdrawn"] else publishable,
            "spot_checks": checks,
            "problems": {"count": len(problems), "first": problems[:PROBLEMS_SHOWN]},
            "reasons": self.lists.reasons,
            "columns": self._columns,
            "next_run": next_run,
            "start": start,
            "photos": described,
        }

    def replacements(self, wanted: Wanted, phrase: str, by: str) -> dict[str, Any]:
        """The verdicts that would replace whole words in the captions that a search found."""
        if not phrase.strip():
            raise InputError("Give the words to replace.")
        before, after = (bool(regex.match(_LETTER, phrase[n])) for n in (0, -1))
        pattern = regex.compile(
            (f"(?<!{_LETTER})" if before else "")
            + regex.escape(phrase)
            + (f"(?!{_LETTER})" if after else "")
        )
        with self._lock:
            changes = []
            for photo in self._matching(wanted):
                if phrase in (old := _caption(photo)):
                    new = " ".join(pattern.sub(lambda _: by, old).split())
                    if new != old and words(new) and len(new) <= MAX_CAPTION_CHARACTERS:
                        changes.append((photo, old, new))
            described = self._described([photo for photo, _, _ in changes[:MOST_AT_ONCE]])
            shown = [
                each | {"before": old, "after": new}
                for each, (_, old, new) in zip(described, changes, strict=False)
            ]
        return {"found": len(changes), "changes": shown}

    def record(self, choices: Sequence[Choice]) -> dict[str, list[str]]:
        """The `ids` that are now stored, and why each photo that cannot be read was `refused`.

        Whatever else would refuse one of them is found before any is written.
        """
        with self._lock:
            self.lists.update()
            new = [choice for choice in choices if not self.verdicts.has(choice.id)]
            refused = []
            for line, choice in [(self._line(choice), choice) for choice in new]:
                photo = self.captioner.find(choice.key or line.file_hash)
                if photo and self._stands(line, photo):
                    continue  # or a correction would become an accepted caption
                try:
                    data = self.read(line.file_hash) if line.gives_caption else None
                except InputError as error:
                    refused.append(str(error))
                else:
                    self.verdicts.add(line, data, choice.seen, photo.applies if photo else None)
            ids = [choice.id for choice in choices if self.verdicts.has(choice.id)]
        if refused and not ids:
            raise InputError(refused[0])
        return {"ids": ids, "refused": refused}

    def finished(self, ending: str) -> bytes:
        """The user's rows, as `showtell caption` would now write them."""
        items, theirs = self.captioner.items, self._people
        waiting = "", {"error": "not captioned yet"}
        results = [self.captioner.results.get(number, waiting) for number in range(len(items))]
        self._record_drafts(self.captioner.photos.copy().values())
        subjects = [
            people.Subject.of(file_hash, item.labels, item.context)
            for (file_hash, _), item in zip(results, items, strict=True)
        ]
        rows = (
            theirs.answer({"error": row["reason"]} if row is NO_DRAFT else row, subject, self._card)
            for (_, row), subject in zip(results, subjects, strict=True)
        )
        return tables.encoded(ending, list(map(tables.result_cells, rows)), items)

    def _matching(self, wanted: Wanted) -> list[Photo]:
        """Of rows that are listed as one, the first that matches."""
        self.lists.update()
        tests: list[Callable[[Photo], object]] = []
        kind, _, value = wanted.only.partition("=")
        if kind == "verdict":
            tests.append(lambda photo: photo.last and self._verdict_on(photo) == value)
        elif kind:
            tests.append(lambda photo: self.decided(photo, photo.row).get(kind) == value)
        if wanted.column:
            tests.append(lambda photo: photo.item.labels.get(wanted.column) == wanted.value)
        tests += map(_has_word, wanted.search.casefold().split())
        listed = self.lists.of(wanted.view)
        if not tests:
            return listed
        rows = [row for photo in listed for row in photo.stands_for]
        for test in tests:
            rows = list(filter(test, rows))
        found, repeats = set(rows), set[Photo]()
        for photo in listed if self.lists.repeats() else ():
            repeats.update([row for row in photo.stands_for if row in found][1:])
        return [row for row in rows if row not in repeats]

    def _verdict_on(self, photo: Photo) -> str | None:
        """A person's words stay an edit, even if they were accepted later."""
        if verdict := self.verdicts.of(photo.file_hash, photo.applies):
            return "edit" if verdict.corrected else "accept"
        return photo.last.verdict if photo.last else None

    def _stands(self, line: Line, photo: Photo) -> bool:
        last, caption = photo.last, line.caption or ""
        return bool(
            line.gives_caption
            and last
            and (last.gives_caption, last.caption) == (True, caption)
            and self.verdicts.is_right(photo.file_hash, caption, photo.subject.context)
        )

    def _line(self, choice: Choice) -> Line:
        """The page says what was chosen. All else is taken from what the server knows."""
        line = Line(
            **choice.model_dump(include={"id", "file_hash", "name", "verdict", "caption", "undoes"})
        )
        if line.verdict == "undo":
            return line
        if (photo := self.find(choice.key or line.file_hash)).file_hash != line.file_hash:
            raise InputError("That row has another photo.")
        if line.verdict != "skip":
            _require_seen(photo, photo.last, choice)
        caption = line.caption and " ".join(line.caption.split())
        draft = {"caption": choice.model_caption, "confidence": choice.confidence}
        # Typing out one of the model's other captions does not make it a person's.
        for row in (*(photo.alternatives or ()), photo.row):
            if caption and words(row["caption"]) == words(caption):
                draft = row
        draft = draft if draft["caption"] else photo.row
        is_check = choice.in_turn and photo in self.lists.spot_checks
        changes = about(photo, self.captioner.model_id, draft, is_check) | {"caption": caption}
        if photo.is_held_out and line.gives_caption:
            changes["verdict"] = "edit"
        return line.model_copy(update=changes)

    def _record_drafts(self, photos: Iterable[Photo]) -> None:
        """Before they are shown, so that no later run takes them for a person's captions."""
        for photo in set(photos) - self._recorded:
            self._people.record(photo.file_hash, photo.row, photo.item.labels)
            self._recorded.add(photo)

    def _described(self, photos: Sequence[Photo]) -> list[dict[str, Any]]:
        self._record_drafts(photos)
        return list(map(self._description, photos))

    def _description(self, photo: Photo) -> dict[str, Any]:
        verdict = self.verdicts.of(photo.file_hash, photo.applies)
        lines = filter(photo.applies, self.verdicts.lines(photo.file_hash))
        others = photo.alternatives
        return {
            **self.decided(photo, photo.row),
            "key": photo.key,
            "file_hash": photo.file_hash,
            "name": photo.name,
            "path": printable(photo.item.photo),
            "labels": {name: value for name, value in photo.item.labels.items() if value},
            "context": photo.item.context,
            "alternatives": others and [self.decided(photo, row) for row in others],
            "held_out": photo.is_held_out,
            "held_out_in_data": photo.file_hash in self.next_run.held_out_in_data,
            "spot_check": photo in self.lists.spot_checks,
            "view": photo.view,
            "seen": photo.last and photo.last.id,
            "lines": [line.id for line in lines if line.verdict != "right"],
            "verdict": verdict and {k: v for k, v in vars(verdict).items() if k != "path"},
        }


def about(photo: Photo, model_id: str, draft: Row, is_spot_check: bool) -> dict[str, Any]:
    """The fields of a line that do not depend on the verdict."""
    known = {"name": os.path.basename(photo.name), "context": photo.context or None}
    if photo.is_held_out:
        return known | {"held_out": True}
    return known | {
        "model_caption": draft["caption"],
        "confidence": draft["confidence"],
        "model_id": model_id,
        "spot_check": photo.row["caption"] if is_spot_check else None,
    }


def _require_seen(photo: Photo, last: Line | None, choice: Choice) -> None:
    if not last or last.id == choice.seen or photo.view not in ("reviewed", "wrong"):
        return
    if (last.gives_caption, last.caption) != (choice.gives_caption, choice.caption):
        fate = f"given the caption “{last.caption}”" if last.gives_caption else "marked wrong"
        raise Conflict(f"{photo.name} was {fate} elsewhere.")


def _has_word(term: str) -> Callable[[Photo], object]:
    """A term must start a word, so that "men" does not find "women". A number may be anywhere."""
    literal = re.escape(term)  # first, since `re` scans quickly for a pattern's literal start
    is_word = re.match(_WORD_LETTER, term)
    search = re.compile(f"{literal}(?<!{_WORD_LETTER}{literal})" if is_word else literal).search
    return lambda photo: search(photo.text) or search(photo.judged_text)


def _caption(photo: Photo) -> str:
    line = photo.last
    return (line.caption or "") if line and line.gives_caption else photo.row["caption"]


def _columns(items: Sequence[Item]) -> dict[str, list[str]]:
    values: dict[str, Counter[str]] = defaultdict(Counter)
    for item in items:
        for name, value in item.labels.items():
            if value and len(values[name]) <= _MOST_VALUES:
                values[name][value] += 1
    return {
        name: sorted(counts)
        for name, counts in values.items()
        if 1 < len(counts) <= _MOST_VALUES and max(counts.values()) > 1
    }
