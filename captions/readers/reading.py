"""This module merges annotation rows into one record per photo, and finds each photo's file."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from captions.errors import InputError
from captions.limits import MAX_CAPTION_CHARACTERS
from captions.readers.choice import Part
from captions.readers.document import Document, Note
from captions.readers.mappings import cells
from captions.readers.mappings.columns import plain
from captions.readers.mappings.repairs import repaired
from captions.readers.mappings.table import entries
from captions.readers.mappings.values import MISSING, Caption, Entry, Marked, Rejected
from captions.readers.overlap import Overlap
from captions.readers.resolver import MISSING_PHOTO, Match, Resolver, name_key
from captions.readers.source import COMPANION, COMPANIONS_LEFT_OUT
from captions.readers.splits import split_in_path
from captions.records import PHOTO_SUFFIXES, SPLITS, Cause, Photo, Skip
from captions.storage.files import base_name, parent, stem, suffix
from captions.text.tokenizer import clean, tokenize


@dataclass(slots=True)
class _Pending:
    """A photo whose captions are still being collected from the rows that name it."""

    id: str
    match: Match
    split: str | None
    origin: tuple[str, str]
    entry: Entry
    captions: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    faults: list[Skip] = field(default_factory=list)
    marked: dict[str, str] = field(default_factory=dict)  # showtell's captions, with their sources
    saved: float = 0

    @property
    def sources(self) -> dict[str, str]:
        """Map each caption that showtell wrote to its author, unless a person wrote it too."""
        unmarked = set(map(plain, self.captions)) if self.marked else set()
        return {text: source for text, source in self.marked.items() if plain(text) not in unmarked}


class Reading:
    def __init__(
        self,
        resolver: Resolver,
        parts: list[Part],
        lists: list[tuple[Document, str]],
        need_photos: bool,
    ) -> None:
        self._source, self._resolver, self._need_photos = resolver.source, resolver, need_photos
        self.parts, self.format = parts, parts[0].table.format
        self.skipped: list[Skip] = []
        self.notes: list[Note] = []
        self.overlap = Overlap()
        self._listed = self._read_lists(lists)
        self._drafts: dict[tuple[object, str], _Pending] = {}
        self._mentions: list[tuple[Entry, Match, _Pending | None]] = []  # only for `in_order`
        for document, table, origin in parts:
            name = self._source.relative(document.path)
            split = split_in_path(parent(name) if document.photo or "*" in origin else name)
            for entry in entries(table, document):
                if entry.name:
                    found = self._add(entry, document, (origin, table.part), entry.split or split)
                else:
                    found = Match(problem=f"{table.no_photo} ({entry.place})"), None
                    self.skipped.append(Skip(entry.place, table.no_photo, whole_photo=False))
                if not document.needs_captions:
                    self._mentions.append((entry, *found))
            self.notes += document.notes
            document.notes = []
        self._settle_claims()
        self.missing = [d.entry.name for d in self._drafts.values() if d.match.problem]
        splits = [d.split for d in self._drafts.values() if not d.match.problem and d.captions]
        self.found = len(splits)
        self.is_good = self.found > len(self.missing) and (None in splits or "train" in splits)
        """Whether most photos that the annotations name were found, and some can be trained on."""

    def photos(self) -> list[Photo]:
        drafts = self._usable()
        given = {draft.split for draft in drafts}
        # Where the data lacks a split, divide a given split by hash: this maps it to its parts.
        divided: dict[str | None, tuple[str, ...]] = {None: SPLITS}
        if not given & {"eval", None}:
            divided["train"] = ("train", "eval")
        if self.format == "coco" and "test" not in given:  # COCO's test captions are not public
            divided["eval"] = ("eval", "test")
        uses = Counter(draft.id for draft in self._drafts.values())
        return [
            Photo(
                id=self._item(draft.id if uses[draft.id] == 1 else "", draft.match.path),
                path=draft.match.path,
                captions=(*draft.captions, *draft.sources),
                split=None if draft.split in divided else draft.split,
                labels=self._grouped(draft.labels, draft.match.path),
                choices=divided.get(draft.split, SPLITS),
                product=draft.entry.product,
                sources=draft.sources,
                saved=draft.saved,
            )
            for draft in drafts
        ]

    def rows_without_captions(self) -> list[Photo]:
        return [
            Photo(d.id, path, (), d.split, self._grouped(d.labels, path), product=d.entry.product)
            for d in self._drafts.values()
            if not (d.match.problem or d.captions or d.marked) and (path := d.match.path)
        ]

    def in_order(self) -> Iterator[tuple[Entry, Match]]:
        for entry, own, draft in self._mentions:
            match = draft.match if draft and not own.problem else own  # another name may win it
            given = "" if entry.position else entry.id  # a row's id is that of its first photo
            yield entry._replace(id=given or _usual_id(match.path)), match

    def uncaptioned(self) -> list[str]:
        """Return the photos that no row names, in the folders that also hold named photos."""
        named = {photo for photo, _ in self._drafts}
        folders = {parent(d.match.path) for d in self._drafts.values() if not d.match.problem}
        stems = {posixpath.splitext(draft.match.path)[0] for draft in self._drafts.values()}
        items = []
        for path, real in self._resolver.real.items():
            if real in named or parent(path) not in folders:
                continue
            origin, is_companion = COMPANION.subn("", posixpath.splitext(path)[0])
            if is_companion and (origin in stems or origin in self._resolver.real):
                self.notes.append(Note(COMPANIONS_LEFT_OUT, self._item("", path)))
            else:
                items.append(self._item("", path))
        return items

    def _add(
        self, entry: Entry, document: Document, origin: tuple[str, str], split: str | None
    ) -> tuple[Match, _Pending | None]:
        match, photo = self._locate(entry, document)
        if self._listed and not split:
            split = self._listed.get(photo) or self._listed.get(name_key(entry.name))
        draft = self._drafts.get((photo, match.claim))
        if draft is None:
            identity = entry.id or _usual_id(match.path)
            draft = _Pending(identity, match, split, origin, entry._replace(captions=()))
            self._drafts[photo, match.claim] = draft
        draft.split = draft.split or split
        draft.labels = {**entry.labels, **draft.labels}
        # Skip captions that another file already gave, but keep new ones: rows may span shards.
        elsewhere = draft.origin != origin
        known = {plain(text) or text for text in draft.captions} if elsewhere else ()
        new = []
        for written in entry.captions:
            text, fault = self._caption(written, entry.place)
            if split and split != draft.split:
                fault = f"the caption is in {split}, but its photo is already in {draft.split}"
            if fault:
                is_fault, reason = not isinstance(written, Rejected), f"{fault} ({entry.place})"
                cause = Cause.NO_CAPTION if is_fault and not text else None
                draft.faults.append(Skip(entry.name, reason, False, is_fault, cause))
            elif isinstance(written, Marked):
                draft.marked.setdefault(text, written.source)
            elif not known or (plain(text) or text) not in known:
                new.append(text)
                draft.saved = max(draft.saved, document.mtime)
        if not entry.embedded:
            self.overlap.add(photo, origin, new, draft.origin, draft.captions)
        draft.captions += new
        return match, draft

    def _locate(self, entry: Entry, document: Document) -> tuple[Match, object]:
        """Find the photo file that a row names. Also return a key that all links to it share."""
        name = entry.name.replace("\\", "/")
        if inside := entry.embedded:
            path = f"{document.path}::{inside.where}/{name}"
            return Match(path), (inside.digest, inside.name) if inside.digest else path
        if not document.photo:
            match = self._resolver.find(name, document.path, entry.split)
        elif document.photo in self._resolver.real:
            match = Match(document.photo)
        else:
            match = Match(problem=MISSING_PHOTO)
        if match.problem:
            path = document.photo or posixpath.join(parent(document.path), name)
            match = Match(path, f"{match.problem} ({entry.place})" if self._need_photos else "")
        elif self.format == "sidecar" and not self._resolver.has(name) and "/" not in name:
            match = match._replace(claim="")  # a_1.txt and a_2.txt
        elif self.format == "sidecar" and self._resolver.has(name):
            match = Match(match.path)  # two folders of texts are compared as two files are
        return match, self._resolver.real.get(match.path, match.path)

    def _settle_claims(self) -> None:
        """Undo inexact matches of a row's photo name to a file, if other rows contest them.

        A rival row matches the same file or, against a guess, names a file in its folder exactly.
        """
        rivals = defaultdict(list)
        for (photo, _), draft in self._drafts.items():
            rivals[photo].append(draft)
        straight = {
            (draft.origin, parent(draft.match.path))
            for draft in self._drafts.values()
            if not draft.match.guess and not draft.match.problem
        }
        for drafts in rivals.values():
            for draft in (each for each in drafts if each.match.claim):
                path, entry = draft.match.path, draft.entry
                if len(drafts) > 1:
                    why = f"also named as {drafts[draft is drafts[0]].entry.name[:120]}"
                elif draft.match.guess and (draft.origin, parent(path)) in straight:
                    why = "not used, as other rows name the photos of its folder exactly"
                else:
                    if draft.match.guess:
                        what = "Names that partly match a photo's name are taken to mean it"
                        self.notes.append(Note(what, f"{entry.name} as {path}"))
                    continue
                problem = f"{MISSING_PHOTO} ({entry.place}); {self._item('', path)} is {why}"
                draft.match = Match(entry.name, problem)

    def _usable(self) -> list[_Pending]:
        lists_are_whole = "train" in self._listed.values() and self._need_photos
        usable = []
        for draft in self._drafts.values():
            item = self._item("", draft.match.path)
            if draft.match.problem:
                self.skipped.append(Skip(item, draft.match.problem, cause=Cause.PHOTO_NOT_FOUND))
            elif not (draft.captions or draft.marked):
                first = draft.faults[0] if draft.faults else without_caption(item)
                is_fault = first.fault or any(skip.fault for skip in draft.faults)
                self.skipped.append(Skip(item, first.reason, True, is_fault, first.cause))
            elif lists_are_whole and not draft.split:
                self.skipped.append(Skip(item, "it is not in train.txt or any other split list"))
            else:
                self.skipped += draft.faults
                usable.append(draft)
        return usable

    def _read_lists(self, lists: list[tuple[Document, str]]) -> dict[object, str]:
        listed: dict[object, str] = {}
        for document, split in lists:
            for name in filter(None, map(str.strip, document.text.split("\n"))):
                path = self._resolver.find(name, document.path).path if "/" in name else ""
                key = self._resolver.real.get(path) or name_key(name)
                if listed.setdefault(key, split) != split:
                    raise InputError(
                        f"{document.path} lists {name}, which the {listed[key]} list has too. "
                        "Remove the photo from one of the two lists."
                    )
        return listed

    def _caption(self, text: Caption, place: str) -> tuple[str, str]:
        """Return the cleaned caption, and the reason to skip it, which is "" if it is usable."""
        if isinstance(text, Rejected):
            return "", text.reason
        if isinstance(text, Marked):
            text = text.text
        if len(text) <= cells.LONGEST:
            text, changes = repaired(text)
            self.notes += [Note(change, place) for change in changes]
        if len(text) > MAX_CAPTION_CHARACTERS:
            limit = f"{MAX_CAPTION_CHARACTERS:,} characters"
            return text, f"the caption is longer than the limit of {limit}"
        text = " ".join(clean(text).split())
        if text.lower() in MISSING:
            return text, f"the caption is {text!r}, which stands for a missing value"
        if not any(map(str.isalnum, text)) and not tokenize(text):
            return text, "the caption has no words" if text else "the caption is empty"
        return text, ""

    def _grouped(self, labels: dict[str, str], path: str) -> dict[str, str]:
        """Return a row's values, with the grouping column spelt as `data.group_by` spells it."""
        group = self._source.settings.group_by
        if group is None or group in labels:
            return labels
        labels = {group if plain(k) == plain(group) else k: value for k, value in labels.items()}
        if group == "folder":
            readable = re.sub(r"::\d+\+\d+[^/]*", "", path)  # without the place inside a container
            labels.setdefault(group, clean(parent(self._source.relative(readable))))
        return labels

    def _item(self, identity: str, path: str) -> str:
        name = clean(identity or self._source.relative(path))
        return f"{self._source.span}/{name}" if self._source.span else name


def without_caption(item: str) -> Skip:
    return Skip(item, "it has no caption", cause=Cause.NO_CAPTION)


def _usual_id(path: str) -> str:
    return stem(path) if suffix(path) in PHOTO_SUFFIXES else base_name(path)
