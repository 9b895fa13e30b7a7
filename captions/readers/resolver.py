"""From a name in an annotation file to exactly one photo, through an index that is built once.

Only listed photos can be the answer, so no name leads outside the folders that the user gave.
"""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from captions.files import FileInfo, base_name, parent, stem, suffix
from captions.readers import aliases
from captions.readers.source import Source, examples
from captions.readers.splits import split_in_path
from captions.records import PHOTO_SUFFIXES

_OUTSIDE = "the path leads outside the data's folders; data.photo_folder can name another"
_ADDRESS = "no local photo has the name that ends the address, and nothing is fetched"

Marker = str | tuple[str, ...]  # a folder that photos are under, or the end of their folders


class Match(NamedTuple):
    path: str = ""
    problem: str = ""
    """Why there is no path."""
    claim: str = ""
    """What in the name the path does not bear out. Two different claims cannot both be right."""
    guess: bool = False
    """Whether it is only to be believed if no name leads straight to the photo's folder."""


class _File(NamedTuple):
    path: str
    folders: tuple[str, ...]  # below the folder that the user named
    size: int
    split: str | None


def name_key(name: str) -> str:
    """A photo's name without folder, suffix or case, however its accents are stored."""
    name = base_name(_fold(name.strip().replace("\\", "/")))
    return stem(name) if suffix(name) in PHOTO_SUFFIXES else name


class Resolver:
    def __init__(self, source: Source, photos: Sequence[FileInfo]) -> None:
        self._source = source
        self.real = {info.path: info.real or info.path for info in photos}
        """Paths that lead to one file through links have the same value."""
        self._by_path = {posixpath.normpath(path): path for path in self.real}
        self._by_name: dict[str, list[_File]] = defaultdict(list)
        self._splits: dict[str, set[str | None]] = defaultdict(set)  # under each folder
        self._last: set[str] = set()  # the names of the folders that hold photos
        about = cache(self._about)
        for info in photos:
            folders, split = about(parent(info.path))
            self._by_name[name_key(info.path)].append(_File(info.path, folders, info.size, split))
        self._aliases = aliases.Aliases(self._by_name)
        self._crowd, self._search = cache(self._index), cache(self._searched)

    def has(self, name: str) -> bool:
        return name_key(name) in self._by_name

    def knows(self, name: str) -> bool:
        """Whether a name could be a photo's. Without photos, whether it looks like an id."""
        if not self.real:
            return re.fullmatch(r"\S*\d\S*", name) is not None
        return 0 < len(name) < 2000 and bool(self._keys(aliases.local_part(name)[0])[0])

    def find(self, name: str, document: str, split: str | None = None) -> Match:
        """The photo that `name` means in the annotation file `document`."""
        name, own = name.replace("\\", "/"), parent(document)
        for base in (own, self._source.photo_folders[0]):
            if path := self._by_path.get(posixpath.normpath(posixpath.join(base, name))):
                return Match(path, claim=own * (base != own and own in self._splits))
        return self._search(name, own, split_in_path(self._source.relative(document)), split)

    def _searched(self, written: str, own: str, split: str | None, row_split: str | None) -> Match:
        name, host = aliases.local_part(written)
        if name.startswith("../"):
            return Match(problem=_OUTSIDE)
        foreign = bool(host or re.match(r"(\w:)?/", name))
        missing = Match(
            problem=_ADDRESS if host else _OUTSIDE if foreign else "the photo is missing"
        )
        folders = tuple(filter(None, _fold(name).split("/")[:-1]))
        keys, claim, guess = self._keys(name)
        scope = next((each for each in _ancestors(own) if each in self._splits), "")
        split = split if split in self._splits.get(scope, ()) else None
        tails = [folders[start:] for start in range(len(folders))]
        found: list[_File] = []
        markers: list[Marker] = [*tails, scope, *[""] * bool(folders or scope != own)]
        for marker in markers:
            found = found or [
                file
                for key in keys
                for file in self._among(key, marker, scope)
                if suffix(name) not in PHOTO_SUFFIXES or suffix(name) == suffix(file.path)
                if folders or file.split in (split or file.split, None)
            ]
        for preferred in self._preferences(name, folders, row_split or split):
            found = list(filter(preferred, found)) or found
        if not found:
            return missing
        # Kaggle's Flickr30k holds a second copy of itself, one folder down.
        first = min(found, key=lambda file: len(file.path))
        inside = parent(first.path) + "/"
        if any(
            self.real[file.path] != self.real[first.path]
            and not (file.size == first.size and parent(file.path).startswith(inside))
            for file in found
        ):
            paths = examples(self._source.relative(file.path) for file in found)
            return Match(
                problem=f"the name fits {paths}; give its folder, or set data.photo_folder"
            )
        if folders and not _ends_with(_fold(os.path.abspath(inside)).split("/"), folders):
            if folders[-1:] != first.folders[-1:] and folders[-1] in self._last:
                return missing  # its own folder is there, and lacks it
            claim += "/".join((host, *folders))
            guess = guess or not (foreign or _ends_with(folders, first.folders))
        if not inside.startswith(scope.rstrip("/") + "/") and scope:
            claim += own
        if first.split and first.split != (row_split or split or first.split):
            claim += row_split or split or ""
        return Match(first.path, "", claim, guess)

    def _preferences(
        self, name: str, folders: tuple[str, ...], split: str | None
    ) -> Iterator[Callable[[_File], bool]]:
        yield lambda file: _ends_with(file.folders, folders) or _ends_with(folders, file.folders)
        yield lambda file: file.split in (split, None)
        yield lambda file: file.path.endswith(f"/{name}")

    def _keys(self, name: str) -> tuple[list[str], str, bool]:
        """The indexed names that it may mean, with the claim and whether that is a guess."""
        if (key := name_key(name)) in self._by_name:
            return [key], "", False
        keys, guess = self._aliases.of(key, is_id=suffix(name) not in PHOTO_SUFFIXES)
        return keys, key, guess

    def _among(self, key: str, marker: Marker, scope: str) -> list[_File]:
        """The photos of that name under a folder, or whose folders end so; near ones if any."""
        index = self._crowd(key) if len(self._by_name[key]) > 1 else self._index(key)
        fewer, more = sorted((index.get(marker, {}), index.get(scope, {})), key=len)
        return [file for file in fewer if file in more] or list(index.get(marker, {}))

    def _index(self, key: str) -> dict[Marker, dict[_File, None]]:
        index: dict[Marker, dict[_File, None]] = defaultdict(dict)
        for file in self._by_name[key]:
            tails: list[Marker] = [file.folders[start:] for start in range(len(file.folders))]
            for marker in [*tails, *_ancestors(parent(file.path)), ""]:
                index[marker][file] = None
        return index

    def _about(self, folder: str) -> tuple[tuple[str, ...], str | None]:
        relative = self._source.relative(f"{folder}/photo.jpg").rpartition("/")[0]
        folders, split = tuple(filter(None, _fold(relative).split("/"))), split_in_path(relative)
        self._last.update(folders[-1:])
        for each in _ancestors(folder):
            self._splits[each].add(split)
        return folders, split


def _ancestors(folder: str) -> Iterator[str]:
    """The folder itself first."""
    yield folder
    while folder != (folder := parent(folder)):
        yield folder


def _ends_with(folders: Sequence[str], end: tuple[str, ...]) -> bool:
    return tuple(folders[len(folders) - len(end) :]) == end


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()
