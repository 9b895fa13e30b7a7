"""This module chooses which files of a data source hold its captions and splits."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from copy import copy
from importlib import import_module
from typing import NamedTuple

from captions import progress
from captions.errors import InputError
from captions.readers.containers import texts
from captions.readers.document import Document, NoCaptions, Unclear, Unmapped
from captions.readers.mappings.table import Table
from captions.readers.resolver import Resolver
from captions.readers.source import container_of
from captions.readers.splits import SPLIT_LISTS, list_splits, split_in_path
from captions.records import PHOTO_SUFFIXES
from captions.settings import FORMATS
from captions.storage.files import base_name, join, parent, stem, suffix

LIST_OF_FORMATS = f" The formats are {', '.join(FORMATS)}."

_ARCHIVES = (".zip", ".gz", ".7z", ".rar")
_UNREAD = {
    ".xml": "XML, as CVAT and Pascal VOC write",
    **dict.fromkeys((".yaml", ".yml"), "YAML"),
    **dict.fromkeys((".xls", ".ods", ".numbers"), "a kind of spreadsheet other than xlsx"),
    **dict.fromkeys((".doc", ".docx", ".pdf", ".rtf", ".html"), "a laid-out document"),
    **dict.fromkeys((".db", ".sqlite", ".sql", ".mdb", ".lrcat"), "a database or catalogue"),
    **dict.fromkeys((".arrow", ".pkl", ".h5", ".hdf5", ".npy", ".npz", ".mat"), "a program's dump"),
}
# Google Takeout describes a(1).jpg in a.jpg(1).json, or in a.jpg.supplemental-metadata(1).json,
# which it may truncate. The name inside the file lacks the number.
_TAKEOUT = re.compile(r"(.*?)(\.\w+)(?:\.(?:s|su|sup[a-z-]*)?)?(\(\d+\))?\.json", re.IGNORECASE)
_CAPTION_FILE = re.compile("caption|metadata|dataset_|annotation|description", re.IGNORECASE)


class Part(NamedTuple):
    document: Document
    table: Table
    origin: str
    """The value of data.files that selects this file."""


class Candidates:
    """The sets of annotation files, one set per format, that may hold a data set's captions."""

    def __init__(self, resolver: Resolver) -> None:
        source = resolver.source
        self._source, self._resolver = source, resolver
        self._errors: dict[Document, InputError] = {}
        self._documents = [
            Document(info, source.files, source.settings, resolver) for info in source.annotations
        ]
        photos = {source.relative(path).lower(): path for path in resolver.real if not source.file}
        beside = {start: photos[name] for name in photos for start in texts.sidecar_names(name, "")}
        for document in self._documents:
            name = source.relative(document.path)
            if suffix(name) in (*texts.SUFFIXES, ".json"):
                document.photo = beside.get(os.path.splitext(name)[0].lower())
            takeout = _TAKEOUT.fullmatch(name)
            if takeout and beside and not document.photo and takeout[2].lower() in PHOTO_SUFFIXES:
                photo = f"{takeout[1]}{takeout[3] or ''}{takeout[2]}"
                missing = join(source.folder, photo) if takeout[3] else None
                document.photo = beside.get(photo.lower(), missing)
        self._lists = list_splits([each.path for each in self._documents if not each.photo])

    def __iter__(self) -> Iterator[list[Part]]:
        """Yield each set of files that share a format, the likeliest to hold the captions first."""
        source, format = self._source, self._source.settings.format
        wanted = [each for each in self._documents if source.is_wanted(each.path)]
        wanted = self._documents[:1] if source.file else wanted
        wanted = [each for each in wanted if container_of(each.path) != "metadata"]
        own = [each for each in wanted if not source.file and self._is_sidecar(each)]
        rest = sorted(set(wanted) - set(own), key=lambda each: each.path)
        light = ("json_values", "delimited", None)
        groups: dict[tuple[bool, int], list[Part]] = defaultdict(list)
        found = False
        for packed in (False, True):
            parts = self._parsed([d for d in rest if (container_of(d.path) not in light) == packed])
            for part in parts if packed else [*parts, *self._sidecars(own, rest)]:
                usual = part.table.columns.usual or bool(source.settings.files)
                if format in (None, part.table.format) or (source.file and not packed):
                    groups[not usual, FORMATS.index(part.table.format)].append(part)
            for key in sorted(key for key in groups if packed or not key[0]):
                found = True
                yield _preferred(groups.pop(key))
        # Photos often carry some old caption, which must not hide a table that needs a setting.
        unclear = any(not isinstance(e, Unmapped) or e.options for e in self._errors.values())
        is_fallback = not (format or found or unclear or source.settings.files)
        wants_metadata = not source.file and (format == "metadata" or is_fallback)
        if wants_metadata and (parts := self._metadata()):
            yield parts

    def refusal(self) -> InputError:
        errors = [e for each, e in self._errors.items() if each.path not in self._lists]
        unmapped = []
        for error in errors or self._errors.values():
            if not isinstance(error, Unmapped):
                return error
            unmapped.append(error)
        shown = sorted(unmapped, key=lambda error: not error.options)[:3]
        source, format = self._source, self._source.settings.format
        unread = {suffix(path): why for path in source.others if (why := _why_unread(path))}
        details = "".join(f" {each}" for each in [*shown, *unread.values()]) or LIST_OF_FORMATS
        message = (
            f"No captions in {format or 'a known'} format were found at {source.path}, which "
            f"{'is' if source.file else 'has'} {source.describe()}.{details}"
        )
        options = [option for error in shown for option in error.options]
        if format:
            return Unclear(message, [{"format": None}, *options])
        return NoCaptions(message, options)

    def left_out(self, chosen: list[Part]) -> list[str]:
        """Return the annotation files that go unread. Raise if a damaged one may hold captions."""
        taken, first = {part.document for part in chosen}, chosen[0].document.path
        for document, error in self._errors.items():
            name = self._source.relative(document.path)
            alike = suffix(name) == suffix(first) != ".txt"
            alike |= container_of(name) == container_of(first) == "tfrecord"
            is_broken = not isinstance(error, Unmapped) and document not in taken
            if is_broken and (_CAPTION_FILE.search(name) or split_in_path(name) or alike):
                raise error
        lists = {document for document, _ in self.lists(chosen)}
        others = (each for each in self._documents if each not in taken and each not in lists)
        return [self._source.relative(d.path) for d in others if self._source.is_wanted(d.path)]

    def lists(self, chosen: list[Part]) -> list[tuple[Document, str]]:
        """Return the text files that list the photos of a split, each with its split."""
        taken = {part.document for part in chosen}
        found = [each for each in self._documents if each.path in self._lists and each not in taken]
        return [(d, self._lists[d.path]) for d in found if self._is_list(d)]

    def _is_list(self, document: Document) -> bool:
        names = document.text.split("\n", 20)[:20]
        return base_name(document.path) in SPLIT_LISTS or any(map(self._resolver.has, names))

    def _parsed(self, documents: list[Document]) -> list[Part]:
        parts = []
        for document in documents:
            name = self._source.relative(document.path)
            try:
                for table in tables_in(document):
                    parts.append(Part(document, table, _pattern(name) if document.photo else name))
            except InputError as error:
                self._errors[document] = error.with_traceback(None)
        return parts

    def _metadata(self) -> list[Part]:
        from captions.readers.containers import metadata  # loads Pillow

        source, parts = self._source, []
        sidecars = {source.relative(each.path).lower(): each for each in self._documents}
        for done, info in enumerate(source.photos, 1):
            progress.advance("Reading photos' metadata", done, len(source.photos))
            name = source.relative(info.path).lower()
            beside = [sidecars[n] for n in texts.sidecar_names(name, ".xmp") if n in sidecars]
            # a.xmp belongs to both a.heic and a.jpg.
            beside = [copy(each) if each.photo else each for each in beside]
            photo = Document(info, source.files, source.settings)
            if table := metadata.read(photo, beside):
                for document in beside or [photo]:
                    document.photo = info.path
                    parts.append(Part(document, table, "*"))
                    table = table._replace(rows=[])  # the one table stands for both sidecars
        return parts

    def _is_sidecar(self, document: Document) -> bool:
        if suffix(document.path) not in texts.SUFFIXES or document.path in self._lists:
            return False
        return bool(document.photo) or self._resolver.has(stem(document.path))

    def _sidecars(self, own: list[Document], rest: list[Document]) -> Iterator[Part]:
        """Yield a one-row table for each text file that holds the captions of a single photo."""
        unread = [each for each in rest if each in self._errors and each.path not in self._lists]
        unread = [each for each in unread if suffix(each.path) in texts.SUFFIXES]
        beside = [each for each in own if each.photo]
        found = beside or [*own, *(each for each in unread if each.is_photo(stem(each.path)))]
        kinds = Counter((parent(each.path), suffix(each.path)) for each in found)
        captioned = {each.path.removesuffix(".caption") for each in found}
        paired = Counter(parent(d.path) for d in found if d.path[:-4] in captioned)
        folders = {parent(path) for path in self._resolver.real}
        for document in sorted({*own, *unread}, key=lambda each: each.path):
            folder, ending = parent(document.path), suffix(document.path)
            # Where .caption and .txt files are paired, as for kohya's trainers, .txt holds tags.
            tags = ending == ".txt" and 0 < kinds[folder, ".txt"] <= 2 * paired[folder]
            # Include a text file even if its photo is missing, so that the photo is reported.
            if kinds[folder, ending] and not tags and (beside or not _is_numbers(document)):
                name = self._source.relative(document.path)
                bare = stem(name) if folder in folders else os.path.splitext(name)[0]
                table = texts.read(document, bare)
                table = table._replace(columns=table.columns._replace(usual=bool(beside)))
                yield Part(document, table, _pattern(name))


def tables_in(document: Document) -> list[Table]:
    name = container_of(document.path)
    if name is None and (reason := _why_unread(document.path)):
        raise InputError(reason)
    if name in ("delimited", None):
        name = "json_values" if document.is_json() else "delimited"
    return import_module(f"{__package__}.containers.{name}").read(document)


def _why_unread(path: str) -> str:
    """Return advice if the file has a caption format that showtell cannot read, or else ""."""
    if suffix(path) in _ARCHIVES:
        return f"{path} is an archive. Unpack it."
    if kind := _UNREAD.get(suffix(path)):
        return f"{path} is {kind}, which showtell does not read. Export it as CSV, JSON or xlsx."
    return ""


def _is_numbers(document: Document) -> bool:
    """Whether a text file holds only numbers, as YOLO's bounding boxes do."""
    return re.fullmatch(rb"\s*\d[\d\s.e-]*", document.read()) is not None


def _pattern(name: str) -> str:
    return name.removesuffix(base_name(name)) + "*" + os.path.splitext(name)[1]


def _preferred(parts: list[Part]) -> list[Part]:
    named = [part for part in parts if _CAPTION_FILE.search(base_name(part.origin))]
    chosen = parts[0].document.settings.files
    return named if named and parts[0].table.format == "lines" and not chosen else parts
