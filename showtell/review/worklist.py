"""Choose the photos that the review page shows, and turn a reviewer's choices into verdicts."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import regex

from captions.errors import InputError
from captions.evidence.verdicts import Applies, Conflict, Line, words
from captions.limits import MAX_CAPTION_CHARACTERS
from captions.text.context import Context
from pipeline.home.folder import Home
from showtell.inference import people, tables
from showtell.inference.items import Item
from showtell.review.captioner import NO_DRAFT, Drafter, ListedPhoto, printable, read
from showtell.review.judging import ExportedRow, Judging, PageQuery, PostedVerdict
from showtell.review.lists import FEW_SPOT_CHECKS, Lists, held_out
from showtell.review.next_run import NextRunAdvisor
from trainer.captioners.kinds import LazyCaptioner
from trainer.request import Row

PROBLEMS_SHOWN = 100
MOST_AT_ONCE = 500  # the most captions that one Replace changes, all of which are previewed
_MOST_VALUES = 50  # a column with more values than this is not offered as a filter
_LETTER = r"[\p{Latin}\p{Cyrillic}\p{Greek}\d]"  # letters of scripts with spaces between words
_WORD_LETTER = "[a-z\u00df-\u024f\u0370-\u052f\u1e00-\u1fff]"  # the same in lower case, for `re`
_SHEET_NOTES = {
    "held out": "held out: write its caption yourself, because new models are evaluated on it",
    "spot check": "spot check: drawn at random, so mark it whether it is right or wrong",
}


class Worklist(Judging):
    template = "review.html"
    captioner: Drafter

    def __init__(
        self, items: Sequence[Item], model: LazyCaptioner, home: Home, options: Sequence[str] = ()
    ) -> None:
        super().__init__(home)
        # Pass a snapshot, or the captioning thread would reread the log after each new verdict.
        self._people = people.VerdictApplier(home.path, judged=frozenset(self.verdicts.latest()))
        self._card = model.card if model.folder or model.card.calibration else None
        self._recorded: set[ListedPhoto] = set()
        holds_out = not home.has_captioned_data() and (not self._card or home.holds_out())
        self.outlook = NextRunAdvisor(home, self.verdicts, self._card, holds_out, options)
        is_held_out = held_out(self.verdicts, len(items), holds_out)
        self.captioner = Drafter(items, model, self._people, is_held_out)
        checks = self.outlook.spot_checks()
        to_draw = 0 if checks["withdrawn"] else max(checks["needed"], FEW_SPOT_CHECKS)
        self.lists, self._columns = Lists(self.captioner, self.verdicts, to_draw), _columns(items)
        self.lists.update()

    def count(self) -> int:
        return len(self.captioner.items)

    def find(self, key: str) -> ListedPhoto:
        if photo := self.captioner.find(key):
            return photo
        raise InputError("That photo is not among those under review, or is not captioned yet.")

    def decided(self, photo: ListedPhoto, row: Row) -> Row:
        """Mark a caption for review if it was judged wrong, or its model must stop publishing."""
        if row["decision"] != "publish":
            return row
        said = self.verdicts.is_right(photo.file_hash, row["caption"], photo.subject.context)
        reason = people.JUDGED_WRONG if said is False else self.outlook.withdrawal()
        return row | {"decision": "review", "reason": reason} if reason else row

    def alternatives(self, key: str) -> list[Row]:
        rows = self.captioner.alternatives(photo := self.find(key))
        self._people.record(photo.file_hash, {"captions": rows}, photo.item.labels)
        with self._lock:
            return [self.decided(photo, row) for row in rows]

    def read(self, file_hash: str) -> bytes:
        return read(self.find(file_hash).item.photo, file_hash, self.captioner.pictures)

    def sheet_rows(self) -> Iterator[tuple[ExportedRow, tables.Cells, Context]]:
        self.lists.update()
        photos = self.lists.of("waiting") + self.lists.of("skipped") + self.lists.of("wrong")
        self._record_drafts(photos)
        for photo in photos:
            is_check, seen = photo in self.lists.spot_checks, photo.last.id if photo.last else None
            line, path = (
                self._log_fields(photo, photo.row, is_check),
                os.path.abspath(photo.item.photo),
            )
            sent = ExportedRow(
                photo.item.id, path, line, seen, photo.subject.context, photo.subject.row
            )
            ours = tables.result_cells(self.decided(photo, photo.row))
            reason = "spot check" if is_check else ours["reason"]
            shown = {"decision": ours["decision"], "reason": _SHEET_NOTES.get(reason, reason)}
            yield (
                sent,
                shown | {name: ours[name] for name in ("confidence", "doubt")},
                photo.context,
            )

    def say_outcome(self, with_next_run: bool) -> None:
        self.outlook.say(with_next_run)

    def state(self, wanted: PageQuery) -> dict[str, Any]:
        captioner = self.captioner
        done = len(captioner.results)  # read first, so the lists hold all that it counts
        with self._lock:
            listed = self._matching(wanted)
            first = captioner.photos.get(wanted.first or "")
            start = max(0, min(wanted.start, len(listed) - 1))
            # In the other lists, a verdict moves its photo and so shifts the other photos.
            if first and wanted.view != "waiting" and first in listed:
                start = listed.index(first)
            shown = listed[start : start + wanted.count]
            if first:
                shown = [first, *(photo for photo in shown if photo is not first)][: wanted.count]
            problems = [*map(printable, self.verdicts.damaged), *captioner.unreadable]
            checks = self.outlook.spot_checks()
            return {
                "files": len(captioner.items),
                "captioned": done,
                "copies": self.lists.repeats(),
                "counts": self.lists.counts(),
                "found": len(listed),
                "publishable": 0 if checks["withdrawn"] else len(self.lists.publishable),
                "spot_checks": checks,
                "problems": {"count": len(problems), "first": problems[:PROBLEMS_SHOWN]},
                "reasons": self.lists.reasons,
                "columns": self._columns,
                "next_run": self.outlook.next_run(),
                "start": start,
                "photos": list(map(self._description, shown)),
            }

    def replacements(self, wanted: PageQuery, phrase: str, by: str) -> dict[str, Any]:
        """Preview replacing the words `phrase` with `by`, in the captions that `wanted` selects."""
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
            shown = [
                self._description(photo) | {"before": old, "after": new}
                for photo, old, new in changes[:MOST_AT_ONCE]
            ]
        return {"found": len(changes), "changes": shown}

    def finished(self, ending: str) -> bytes:
        """Return the user's table with its current captions, in the file format `ending`."""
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

    def _matching(self, wanted: PageQuery) -> list[ListedPhoto]:
        """Return the photos that match the page's search and filters, without repeated rows."""
        self.lists.update()
        tests: list[Callable[[ListedPhoto], object]] = []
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
        rows = [row for photo in listed for row in photo.represents]
        for test in tests:
            rows = list(filter(test, rows))
        found, repeats = set(rows), set[ListedPhoto]()
        for photo in listed if self.lists.repeats() else ():
            repeats.update([row for row in photo.represents if row in found][1:])
        return [row for row in rows if row not in repeats]

    def _verdict_on(self, photo: ListedPhoto) -> str | None:
        """Return the photo's verdict, such as "accept". Any corrected caption gives "edit"."""
        if verdict := self.verdicts.of(photo.file_hash, photo.applies):
            return "edit" if verdict.corrected else "accept"
        return photo.last.verdict if photo.last else None

    def _lines(
        self, posted: Sequence[PostedVerdict]
    ) -> Iterator[tuple[PostedVerdict, Line, Applies | None]]:
        self.lists.update()
        for each in posted:
            line, photo = self._line(each), self.captioner.find(each.key or each.file_hash)
            if not (photo and self._is_already_saved(line, photo)):
                yield each, line, photo.applies if photo else None

    def _is_already_saved(self, line: Line, photo: ListedPhoto) -> bool:
        """Return whether the verdict `line` only repeats the photo's approved caption."""
        last, caption = photo.last, line.caption or ""
        is_same = line.gives_caption and last and last.gives_caption and last.caption == caption
        return bool(
            is_same and self.verdicts.is_right(photo.file_hash, caption, photo.subject.context)
        )

    def _line(self, posted: PostedVerdict) -> Line:
        """Build the stored record of a verdict. Only the reviewer's choice comes from the page."""
        line = Line(
            **posted.model_dump(include={"id", "file_hash", "name", "verdict", "caption", "undoes"})
        )
        if line.verdict == "undo":
            return line
        if (photo := self.find(posted.key or line.file_hash)).file_hash != line.file_hash:
            raise InputError("That row now has a different photo. Reload the page.")
        if line.verdict != "skip":
            _require_seen(photo, posted)
        caption = line.caption and " ".join(line.caption.split())
        draft = {"caption": posted.model_caption, "confidence": posted.confidence}
        # A typed caption that equals one of the model's alternatives still counts as the model's.
        for row in (*(photo.alternatives or ()), photo.row):
            if caption and words(row["caption"]) == words(caption):
                draft = row
        draft = draft if draft["caption"] else photo.row
        is_check = posted.in_turn and photo in self.lists.spot_checks
        changes = self._log_fields(photo, draft, is_check) | {"caption": caption}
        if photo.is_held_out and line.gives_caption:
            changes["verdict"] = "edit"
        return line.model_copy(update=changes)

    def _log_fields(self, photo: ListedPhoto, draft: Row, is_spot_check: bool) -> dict[str, Any]:
        """Return what a verdict on this photo is stored with, apart from the reviewer's choice."""
        name = os.path.basename(photo.name)
        known = {"file_hash": photo.file_hash, "name": name, "context": photo.context or None}
        if photo.is_held_out:
            return known | {"held_out": True}
        return known | {
            "model_caption": draft["caption"],
            "confidence": draft["confidence"],
            "model_id": self.captioner.model_id,
            "spot_check": photo.row["caption"] if is_spot_check else None,
        }

    def _record_drafts(self, photos: Iterable[ListedPhoto]) -> None:
        """Record that a model wrote these captions, so that no run takes them for a person's."""
        for photo in set(photos) - self._recorded:
            self._people.record(photo.file_hash, photo.row, photo.item.labels)
            self._recorded.add(photo)

    def _description(self, photo: ListedPhoto) -> dict[str, Any]:
        self._record_drafts([photo])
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
            "held_out_in_data": photo.file_hash in self.outlook.held_out_in_data,
            "spot_check": photo in self.lists.spot_checks,
            "view": photo.view,
            "seen": photo.last and photo.last.id,
            "lines": [line.id for line in lines if line.verdict != "right"],
            "verdict": verdict and {k: v for k, v in vars(verdict).items() if k != "path"},
        }


def _require_seen(photo: ListedPhoto, posted: PostedVerdict) -> None:
    last = photo.last
    if not last or last.id == posted.seen or photo.view not in ("reviewed", "wrong"):
        return
    if (last.gives_caption, last.caption) != (posted.gives_caption, posted.caption):
        decision = f"given the caption “{last.caption}”" if last.gives_caption else "marked wrong"
        raise Conflict(f"{photo.name} was {decision} elsewhere.")


def _has_word(term: str) -> Callable[[ListedPhoto], object]:
    """Return a test for a search term. It must start a word, so "men" does not find "women"."""
    literal = re.escape(term)  # first, since `re` scans quickly for a pattern's literal start
    is_word = re.match(_WORD_LETTER, term)
    search = re.compile(f"{literal}(?<!{_WORD_LETTER}{literal})" if is_word else literal).search
    return lambda photo: search(photo.text) or search(photo.judged_text)


def _caption(photo: ListedPhoto) -> str:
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
