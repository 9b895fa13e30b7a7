"""Which files of a source hold its captions and its splits, and in what format."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple

from captions.errors import InputError
from captions.files import base_name, parent, stem, suffix
from captions.readers.containers import texts
from captions.readers.document import Document, Unclear, Unmapped
from captions.readers.mappings.table import Table
from captions.readers.resolver import Resolver
from captions.readers.source import Source, container_of
from captions.readers.splits import SPLIT_LISTS, list_splits, split_in_path
from captions.settings import FORMATS

_NOT_TEXT = (".zip", ".gz", ".7z", ".rar", ".xls", ".ods", ".arrow", ".pkl")
_TELLING = re.compile("caption|metadata|dataset_|annotation|description", re.IGNORECASE)


class Part(NamedTuple):
    document: Document
    table: Table
    origin: str
    """The value of data.files that reads it."""


class Choice:
    """The ways to read a source. Files are parsed only as far as the ways are asked for."""

    def __init__(self, source: Source, resolver: Resolver) -> None:
        self._source, self._resolver = source, resolver
        self._errors: dict[Document, InputError] = {}
        self._documents = [
            Document(info, source.files, source.settings, resolver.knows)
            for info in source.annotations
        ]
        beside = {}
        for path in () if source.file else resolver.real:  # a.txt or a.jpg.txt
            name = source.relative(path).lower()
            beside[os.path.splitext(name)[0]] = beside[name] = path
        for document in self._documents:
            if suffix(document.path) in (*texts.SUFFIXES, ".json"):
                name = source.relative(document.path).lower()
                document.photo = beside.get(os.path.splitext(name)[0])
        self._lists = list_splits([each.path for each in self._documents if not each.photo])

    def candidates(self) -> Iterator[list[Part]]:
        """Sets of files in one format, the likeliest first."""
        source, format = self._source, self._source.settings.format
        wanted = [each for each in self._documents if source.is_wanted(each.path)]
        wanted = self._documents[:1] if source.file else wanted
        own = [each for each in wanted if not source.file and self._is_one_photos(each)]
        rest = sorted(set(wanted) - set(own), key=lambda each: each.path)
        light = ("json_values", "delimited", None)
        groups: dict[tuple[bool, int], list[Part]] = defaultdict(list)
        for packed in (False, True):
            parts = self._parsed([d for d in rest if (container_of(d.path) not in light) == packed])
            for part in parts if packed else [*parts, *self._sidecars(own, rest)]:
                usual = part.table.columns.usual or bool(source.settings.files)
                if format in (None, part.table.format) or (source.file and not packed):
                    groups[not usual, FORMATS.index(part.table.format)].append(part)
            for key in sorted(key for key in groups if packed or not key[0]):
                yield _telling(groups.pop(key))

    def refusal(self) -> InputError:
        """Why there is no candidate."""
        errors = [e for each, e in self._errors.items() if each.path not in self._lists]
        errors = errors or list(self._errors.values())
        if broken := [error for error in errors if not isinstance(error, Unmapped)]:
            return broken[0]
        errors.sort(key=lambda error: -bool(getattr(error, "options", ())))
        source, format = self._source, self._source.settings.format
        return Unclear(
            f"No captions in {format or 'a known'} format were found at {source.path}, which "
            f"{'is' if source.file else 'has'} {source.describe()}. "
            + (
                " ".join(map(str, errors[:3]))
                or f"The formats are {', '.join(FORMATS)}; unpack any other archive."
            ),
            [{"format": None}] * bool(format)
            + [option for error in errors[:3] for option in getattr(error, "options", ())],
        )

    def left_out(self, chosen: list[Part]) -> list[str]:
        """Raises if a broken file looks like part of the data; a stray one is passed over."""
        taken, first = {part.document for part in chosen}, chosen[0].document.path
        for document, error in self._errors.items():
            name = self._source.relative(document.path)
            alike = suffix(name) == suffix(first) != ".txt"
            alike |= container_of(name) == container_of(first) == "tfrecord"
            is_broken = not isinstance(error, Unmapped) and document not in taken
            if is_broken and (_TELLING.search(name) or split_in_path(name) or alike):
                raise error
        lists = {document for document, _ in self.lists(chosen)}
        others = (each for each in self._documents if each not in taken and each not in lists)
        return [self._source.relative(d.path) for d in others if self._source.is_wanted(d.path)]

    def lists(self, chosen: list[Part]) -> list[tuple[Document, str]]:
        """The files that name the photos of a split."""
        taken = {part.document for part in chosen}
        found = [each for each in self._documents if each.path in self._lists and each not in taken]
        return [(d, self._lists[d.path]) for d in found if self._is_list(d)]

    def _is_list(self, document: Document) -> bool:
        names = document.text.split("\n", 20)[:20]
        return base_name(document.path) in SPLIT_LISTS or any(map(self._resolver.has, names))

    def _parsed(self, documents: list[Document]) -> list[Part]:
        parts = []
        for document in documents:
            path, name = document.path, container_of(document.path)
            try:
                if name is None and suffix(path) in _NOT_TEXT:
                    raise InputError(f"{path} is not text. Unpack it, or export it as CSV.")
                if name in ("delimited", None):
                    name = "json_values" if document.is_json() else "delimited"
                for table in import_module(f"{__package__}.containers.{name}").read(document):
                    origin = self._source.relative(path)
                    parts.append(
                        Part(document, table, _pattern(origin) if document.photo else origin)
                    )
            except InputError as error:
                self._errors[document] = error.with_traceback(None)
        return parts

    def _is_one_photos(self, document: Document) -> bool:
        if suffix(document.path) not in texts.SUFFIXES or document.path in self._lists:
            return False
        return bool(document.photo) or self._resolver.has(stem(document.path))

    def _sidecars(self, own: list[Document], rest: list[Document]) -> Iterator[Part]:
        """Texts beside their photos or, if there are none, in a folder like the photos'."""
        unread = [each for each in rest if each in self._errors and each.path not in self._lists]
        unread = [each for each in unread if suffix(each.path) in texts.SUFFIXES]
        beside = [each for each in own if each.photo]
        found = beside or [*own, *(each for each in unread if each.is_photo(stem(each.path)))]
        kinds = Counter((parent(each.path), suffix(each.path)) for each in found)
        captioned = {each.path.removesuffix(".caption") for each in found}
        twins = Counter(parent(d.path) for d in found if d.path[:-4] in captioned)
        folders = {parent(path) for path in self._resolver.real}
        for document in sorted({*own, *unread}, key=lambda each: each.path):
            folder, ending = parent(document.path), suffix(document.path)
            # With both, as kohya's trainers keep them, the .txt files hold tags.
            tags = ending == ".txt" and 0 < kinds[folder, ".txt"] <= 2 * twins[folder]
            # A text whose photo is gone is still one of them.
            if kinds[folder, ending] and not tags and (beside or not _is_numbers(document)):
                name = self._source.relative(document.path)
                bare = stem(name) if folder in folders else os.path.splitext(name)[0]
                table = texts.read(document, bare)
                table = table._replace(columns=table.columns._replace(usual=bool(beside)))
                yield Part(document, table, _pattern(name))


def _is_numbers(document: Document) -> bool:
    """YOLO keeps boxes in a folder like that of the photos."""
    return re.fullmatch(rb"\s*\d[\d\s.e-]*", document.read()) is not None


def _pattern(name: str) -> str:
    return name.removesuffix(base_name(name)) + "*" + os.path.splitext(name)[1]


def _telling(parts: list[Part]) -> list[Part]:
    """Without a header, keywords look like captions, and only the file's name tells."""
    named = [part for part in parts if _TELLING.search(base_name(part.origin))]
    chosen = parts[0].document.settings.files
    return named if named and parts[0].table.format == "lines" and not chosen else parts
