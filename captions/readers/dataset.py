"""From the data settings to a list of photos with their captions. No photo is opened."""

import hashlib
import posixpath
from collections import Counter
from dataclasses import dataclass, field

from captions import progress
from captions.errors import InputError
from captions.files import Files, base_name, parent, stem, suffix
from captions.limits import MAX_CAPTION_CHARACTERS
from captions.readers.document import Document
from captions.readers.finder import NotFound, PhotoFinder, name_key
from captions.readers.formats import READERS
from captions.readers.formats.columns import plain
from captions.readers.formats.entry import Entry
from captions.readers.recognise import recognise
from captions.readers.source import Source, examples, sources
from captions.readers.splits import split_in_path
from captions.records import PHOTO_SUFFIXES, SPLITS, DataSet, Photo, Skip
from captions.settings import DataSettings
from captions.text.tokenizer import clean, tokenize

__all__ = ["SPLITS", "DataSet", "Photo", "Skip", "fingerprint", "load"]


def load(settings: DataSettings, files: Files, *, need_photos: bool = True) -> DataSet:
    """Read the annotations. Without `need_photos`, captions count even if their photo is absent."""
    formats, photos, skipped, drops = [], [], [], []
    for source in sources(settings, files):
        reading = _Reading(source, need_photos)
        formats.append(reading.format)
        photos += reading.photos()
        skipped += reading.skipped
        drops += [source.drop] if source.drop else []
    if settings.group_by and photos and not any(settings.group_by in p.labels for p in photos):
        names = sorted({"folder", *(name for photo in photos for name in photo.labels)})
        raise InputError(
            f"data.group_by is {settings.group_by!r}, but {settings.path} has no such column. "
            f"It can be {examples(names, 12)}."
        )
    photos.sort(key=lambda photo: photo.id)
    return DataSet("+".join(dict.fromkeys(formats)), tuple(photos), tuple(skipped), tuple(drops))


def fingerprint(settings: DataSettings, files: Files) -> str:
    """Changes when any file that `load` could use is added, removed, moved or written to."""
    digest = hashlib.sha256()
    for source in sources(settings, files):
        for info in (*source.annotations, *source.photos):
            digest.update(ascii(tuple(info)).encode())
    return digest.hexdigest()


@dataclass(slots=True)
class _Draft:
    """A photo, while the entries that mention it are gathered."""

    id: str
    split: str | None
    document: str
    captions: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    faults: list[Skip] = field(default_factory=list)
    problem: str | None = None


class _Reading:
    """The photos of one source."""

    def __init__(self, source: Source, need_photos: bool) -> None:
        self._source, self._need_photos = source, need_photos
        self.format, documents, self._listed = recognise(source)
        # Scoring against one file need not list the folder that it happens to lie in.
        self._finder = PhotoFinder(source) if need_photos or not source.file else None
        self._drafts: dict[str, _Draft] = {}
        self.skipped: list[Skip] = []
        documents.reverse()
        while documents:  # one by one, to let go of each parsed file
            self._read(documents.pop())

    def photos(self) -> list[Photo]:
        self._skip_uncaptioned()
        drafts = self._usable()
        given = {draft.split for draft in drafts.values()}
        # The split that is given, and what the stable hash makes of it in place of a missing one.
        divided: dict[str | None, tuple[str, ...]] = {None: SPLITS}
        if not given & {"eval", None}:
            divided["train"] = ("train", "eval")
        if self.format == "coco" and "test" not in given:  # COCO's test captions are not public
            divided["eval"] = ("eval", "test")
        uses = Counter(draft.id for draft in self._drafts.values())
        drop = self._source.drop
        photos = []
        for path, draft in drafts.items():
            identity = draft.id if uses[draft.id] == 1 else self._source.relative(path)
            photos.append(
                Photo(
                    id=clean(f"{drop}/{identity}" if drop else identity),
                    path=path,
                    captions=tuple(draft.captions),
                    split=None if draft.split in divided else draft.split,
                    labels=self._grouped(draft.labels, path),
                    choices=divided.get(draft.split, SPLITS),
                )
            )
        return photos

    def _read(self, document: Document) -> None:
        name = self._source.relative(document.path)
        split = split_in_path(parent(name) if self.format == "sidecar" else name)
        for entry in READERS[self.format].read(document, self._source.settings):
            if isinstance(entry, Skip):
                self.skipped.append(entry)
            elif not entry.name:
                self.skipped.append(Skip(entry.place, "it names no photo", whole_photo=False))
            else:
                self._add(entry, document, entry.split or split)

    def _add(self, entry: Entry, document: Document, split: str | None) -> None:
        path, problem = self._locate(entry.name, document)
        if self._listed:
            split = split or self._listed.get(name_key(entry.name))
        draft = self._drafts.get(path)
        if draft is None:
            name = stem(path) if suffix(path) in PHOTO_SUFFIXES else base_name(path)
            draft = self._drafts[path] = _Draft(entry.id or name, split, document.path)
            draft.problem = problem and f"{problem} ({entry.place})"
        draft.split = draft.split or split
        draft.labels = {**entry.labels, **draft.labels}
        for text in entry.captions:
            if split and split != draft.split:
                fault = f"the caption is in {split}, but its photo is already in {draft.split}"
            else:
                text, fault = _caption(text)
            if fault:
                draft.faults.append(Skip(entry.name, f"{fault} ({entry.place})", False))
            elif draft.document == document.path or text not in draft.captions:
                draft.captions.append(text)  # a second copy of the file adds nothing

    def _locate(self, name: str, document: Document) -> tuple[str, str | None]:
        """The photo's path or, if it is not there, where it was expected and what is wrong."""
        try:
            if self._finder:
                return document.photo or self._finder.find(name, document.path), None
            problem = None
        except NotFound as error:
            problem = str(error) if self._need_photos else None
        return posixpath.join(parent(document.path), name.replace("\\", "/")), problem

    def _usable(self) -> dict[str, _Draft]:
        lists_are_whole = "train" in self._listed.values() and self._need_photos
        usable = {}
        for path, draft in self._drafts.items():
            if not draft.problem and not draft.captions:
                draft.problem = draft.faults[0].reason if draft.faults else "it has no caption"
            if not draft.problem and lists_are_whole and not draft.split:
                draft.problem = "it is in none of the lists of splits"
            if draft.problem:
                self.skipped.append(Skip(self._item(path), draft.problem))
            else:
                self.skipped += draft.faults
                usable[path] = draft
        return usable

    def _skip_uncaptioned(self) -> None:
        """Report photos that lie among captioned ones; other folders are not part of the data."""
        if not self._need_photos:
            return
        folders = {parent(path) for path, draft in self._drafts.items() if not draft.problem}
        items = [
            self._item(info.path)
            for info in self._source.photos
            if info.path not in self._drafts and parent(info.path) in folders
        ]
        if not self._source.shares_photos():
            self.skipped += [Skip(item, "it has no caption") for item in items]
        elif items and not self._source.drop:
            progress.say(f"Photos that {self._source.path} does not name: {examples(items)}.")

    def _grouped(self, labels: dict[str, str], path: str) -> dict[str, str]:
        """The labels, with the group under the name that `group_by` spells."""
        group = self._source.settings.group_by
        if group is None or group in labels:
            return labels
        labels = {group if plain(k) == plain(group) else k: value for k, value in labels.items()}
        if group == "folder":
            labels.setdefault(group, clean(parent(self._source.relative(path))))
        return labels

    def _item(self, path: str) -> str:
        name = clean(self._source.relative(path))
        return f"{self._source.drop}/{name}" if self._source.drop else name


def _caption(text: str) -> tuple[str, str]:
    """The caption on one line, and what is wrong with it, if anything."""
    if len(text) > MAX_CAPTION_CHARACTERS:
        return "", f"the caption is longer than the limit of {MAX_CAPTION_CHARACTERS:,} characters"
    text = " ".join(clean(text).split())
    if not any(map(str.isalnum, text)) and not tokenize(text):
        return "", "the caption has no words" if text else "the caption is empty"
    return text, ""
