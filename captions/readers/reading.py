"""One way to read a source: its tables' entries, resolved and gathered into photos."""

import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from captions.errors import InputError
from captions.limits import MAX_CAPTION_CHARACTERS
from captions.readers.choice import Part
from captions.readers.document import Document, Note
from captions.readers.mappings import cells
from captions.readers.mappings.columns import plain
from captions.readers.mappings.mending import mended
from captions.readers.mappings.table import entries
from captions.readers.mappings.values import MISSING, Caption, Entry, Marked, Rejected
from captions.readers.overlap import Overlap
from captions.readers.resolver import MISSING_PHOTO, Match, Resolver, name_key
from captions.readers.source import COMPANION, COMPANIONS_LEFT_OUT, Source
from captions.readers.splits import split_in_path
from captions.records import PHOTO_SUFFIXES, SPLITS, Photo, Skip
from captions.storage.files import base_name, parent, stem, suffix
from captions.text.tokenizer import clean, tokenize


@dataclass(slots=True)
class _Draft:
    """A photo, while the entries that mention it in one way are gathered."""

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
        """A caption that is also there without a mark is taken as unmarked."""
        unmarked = set(map(plain, self.captions)) if self.marked else set()
        return {text: source for text, source in self.marked.items() if plain(text) not in unmarked}


class Reading:
    def __init__(
        self,
        source: Source,
        resolver: Resolver,
        parts: list[Part],
        lists: list[tuple[Document, str]],
        need_photos: bool,
    ) -> None:
        self._source, self._resolver, self._need_photos = source, resolver, need_photos
        self.parts, self.format = parts, parts[0].table.format
        self.skipped: list[Skip] = []
        self.notes: list[Note] = []
        self.overlap = Overlap()
        self._listed = self._read_lists(lists)
        self._drafts: dict[tuple[object, str], _Draft] = {}
        for document, table, origin in parts:
            name = source.relative(document.path)
            split = split_in_path(parent(name) if document.photo or "*" in origin else name)
            for entry in entries(table, document):
                if isinstance(entry, Skip):
                    self.skipped.append(entry)
                elif not entry.name:
                    self.skipped.append(Skip(entry.place, "it names no photo", whole_photo=False))
                else:
                    self._add(entry, document, (origin, table.part), entry.split or split)
            self.notes += document.notes
            document.notes = []
        self._settle_claims()
        self.missing = [d.entry.name for d in self._drafts.values() if d.match.problem]
        found = [d for d in self._drafts.values() if not d.match.problem and d.captions]
        self.found = len(found)
        self.is_good = self.found > len(self.missing) and any(
            draft.split in (None, "train") for draft in found
        )
        """Whether it finds most of its photos, and has some to train on."""

    def photos(self) -> list[Photo]:
        drafts = self._usable()
        given = {draft.split for draft in drafts}
        # The split that is given, and what the stable hash makes of it in place of a missing one.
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

    def match_of(self, entry: Entry, document: Document) -> Match:
        """The photo of an entry that was read, now that rival names are settled."""
        match, photo = self._locate(entry, document)
        return match if match.problem else self._drafts[photo, match.claim].match

    def uncaptioned(self) -> list[str]:
        """Photos that lie among captioned ones; other folders are not part of the data."""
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
    ) -> None:
        match, photo = self._locate(entry, document)
        if self._listed and not split:
            split = self._listed.get(photo) or self._listed.get(name_key(entry.name))
        draft = self._drafts.get((photo, match.claim))
        if draft is None:
            path = match.path
            name = stem(path) if suffix(path) in PHOTO_SUFFIXES else base_name(path)
            draft = _Draft(entry.id or name, match, split, origin, entry._replace(captions=()))
            self._drafts[photo, match.claim] = draft
        draft.split = draft.split or split
        draft.labels = {**entry.labels, **draft.labels}
        # A second copy of a file adds nothing, but an embedded photo's rows may span two shards.
        elsewhere = draft.origin != origin
        known = {plain(text) or text for text in draft.captions} if elsewhere else ()
        new = []
        for written in entry.captions:
            text, fault = self._caption(written, entry.place)
            if split and split != draft.split:
                fault = f"the caption is in {split}, but its photo is already in {draft.split}"
            if fault:
                is_fault = not isinstance(written, Rejected)
                draft.faults.append(Skip(entry.name, f"{fault} ({entry.place})", False, is_fault))
            elif isinstance(written, Marked):
                draft.marked.setdefault(text, written.source)
            elif not known or (plain(text) or text) not in known:
                new.append(text)
                draft.saved = max(draft.saved, document.mtime)
        if not entry.embedded:
            self.overlap.add(photo, origin, new, draft.origin, draft.captions)
        draft.captions += new

    def _locate(self, entry: Entry, document: Document) -> tuple[Match, object]:
        """The photo's path or where it was expected, and what is the same for its every path."""
        name = entry.name.replace("\\", "/")
        if inside := entry.embedded:
            path = f"{document.path}::{inside.where}/{name}"
            return Match(path), (inside.digest, inside.name) if inside.digest else path
        if document.photo:
            match = Match(
                document.photo, MISSING_PHOTO * (document.photo not in self._resolver.real)
            )
        else:
            match = self._resolver.find(name, document.path, entry.split)
        if match.problem:
            path = document.photo or posixpath.join(parent(document.path), name)
            match = Match(path, f"{match.problem} ({entry.place})" * self._need_photos)
        elif self.format == "sidecar" and not self._resolver.has(name) and "/" not in name:
            match = match._replace(claim="")  # a_1.txt and a_2.txt
        elif self.format == "sidecar" and self._resolver.has(name):
            match = Match(match.path)  # two folders of texts are compared as two files are
        return match, self._resolver.real.get(match.path, match.path)

    def _settle_claims(self) -> None:
        """A name that only resembles a photo's must not take one that belongs to another name."""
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
                    why = "among photos that are named in another way"
                else:
                    what = "Names that fit a photo only in part are taken to mean it"
                    self.notes += [Note(what, f"{entry.name} as {path}")] * draft.match.guess
                    continue
                problem = f"{MISSING_PHOTO} ({entry.place}); {self._item('', path)} is {why}"
                draft.match = Match(entry.name, problem)

    def _usable(self) -> list[_Draft]:
        lists_are_whole = "train" in self._listed.values() and self._need_photos
        usable = []
        for draft in self._drafts.values():
            problem, is_fault = draft.match.problem, True
            if not problem and not (draft.captions or draft.marked):
                problem = draft.faults[0].reason if draft.faults else "it has no caption"
                is_fault = not draft.faults or any(skip.fault for skip in draft.faults)
            if not problem and lists_are_whole and not draft.split:
                problem = "it is in none of the lists of splits"
            if problem:
                self.skipped.append(Skip(self._item("", draft.match.path), problem, True, is_fault))
            else:
                self.skipped += draft.faults
                usable.append(draft)
        return usable

    def _read_lists(self, lists: list[tuple[Document, str]]) -> dict[object, str]:
        listed: dict[object, str] = {}
        for document, split in lists:
            for name in filter(None, map(str.strip, document.text.split("\n"))):
                path = self._resolver.find(name, document.path).path if "/" in name else ""
                if (
                    listed.setdefault(key := self._resolver.real.get(path) or name_key(name), split)
                    != split
                ):
                    raise InputError(
                        f"{document.path} lists {name}, which the {listed[key]} list has too. "
                        "Remove it from one."
                    )
        return listed

    def _caption(self, text: Caption, place: str) -> tuple[str, str]:
        """The caption on one line, and what is wrong with it, if anything."""
        if isinstance(text, Rejected):
            return "", text.reason
        if isinstance(text, Marked):
            text = text.text
        if len(text) <= cells.LONGEST:
            text, changes = mended(text)
            self.notes += [Note(change, place) for change in changes]
        if len(text) > MAX_CAPTION_CHARACTERS:
            limit = f"{MAX_CAPTION_CHARACTERS:,} characters"
            return "", f"the caption is longer than the limit of {limit}"
        text = " ".join(clean(text).split())
        if text.lower() in MISSING:
            return "", f"the caption is {text!r}, which stands for a missing value"
        if not any(map(str.isalnum, text)) and not tokenize(text):
            return "", "the caption has no words" if text else "the caption is empty"
        return text, ""

    def _grouped(self, labels: dict[str, str], path: str) -> dict[str, str]:
        """The labels, with the group under the name that `group_by` spells."""
        group = self._source.settings.group_by
        if group is None or group in labels:
            return labels
        labels = {group if plain(k) == plain(group) else k: value for k, value in labels.items()}
        if group == "folder":
            labels.setdefault(group, clean(parent(self._source.relative(_readable(path)))))
        return labels

    def _item(self, identity: str, path: str) -> str:
        name = clean(identity or self._source.relative(path))
        return f"{self._source.drop}/{name}" if self._source.drop else name


def _readable(path: str) -> str:
    """Without the place inside a container."""
    return re.sub(r"::\d+\+\d+[^/]*", "", path)
