"""From a name in an annotation file to exactly one photo, through an index that is built once.

Only listed photos can be the answer, so no name leads outside the folders that the user gave.
"""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

from captions.readers import aliases
from captions.readers.source import Source, examples
from captions.readers.splits import SPLIT_NAMES, split_in_path
from captions.records import PHOTO_SUFFIXES
from captions.storage.files import FileInfo, base_name, join, parent, stem, suffix

_OUTSIDE = "the path leads outside the data's folders; data.photo_folder can name another"
MISSING_PHOTO = "the photo is missing"
_ADDRESS = "no local photo has the name that ends the address, and nothing is fetched"
_CROWD = 32  # namesakes that a name is compared with, which keeps the time linear
# Words in a folder's name that do not say which photos it holds.
_GENERIC = re.compile(r"(image|img|photo|picture|pic|file|upload|download|jpe?g|png)s?|media|data")

Folders = tuple[str, ...]
Marker = str | Folders  # a folder that photos are under, or the end of their folders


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
        self._split = cache(lambda document: split_in_path(source.relative(document)))
        self.find = lru_cache(64)(self._find)  # a photo's captions tend to follow one another

    def has(self, name: str) -> bool:
        return name_key(name) in self._by_name

    def knows(self, name: str) -> bool:
        """Whether a name could be a photo's. Without photos, whether it looks like an id."""
        if not self.real:
            return re.fullmatch(r"\S*\d\S*", name) is not None
        return 0 < len(name) < 2000 and bool(self._keys(aliases.local_part(name)[0])[0])

    def _find(self, name: str, document: str, split: str | None = None) -> Match:
        """The photo that `name` means in the annotation file `document`."""
        name, own = name.replace("\\", "/"), parent(document)
        for base in (own, self._source.photo_folders[0]):
            if path := self._by_path.get(posixpath.normpath(posixpath.join(base, name))):
                return Match(path, claim=own * (base != own and own in self._splits))
        return self._search(name, own, self._split(document), split)

    def _searched(self, written: str, own: str, split: str | None, row_split: str | None) -> Match:
        name, host = aliases.local_part(written)
        if name.startswith("../"):
            return Match(problem=_OUTSIDE)
        ending = suffix(name)
        is_other = ending not in PHOTO_SUFFIXES and ending[1:2].isalpha()
        if is_other and base_name(name).lower() in self._source.other_names:
            return Match(problem=f"it is not a photo: showtell does not read {ending} files")
        foreign = bool(host or re.match(r"(\w:)?/", name))
        missing = Match(problem=_ADDRESS if host else _OUTSIDE if foreign else MISSING_PHOTO)
        folders = tuple(filter(None, _fold(name).split("/")[:-1]))
        keys, claim, guess = self._keys(name)
        scope = next((each for each in _ancestors(own) if each in self._splits), "")
        split = split if split in self._splits.get(scope, ()) else None
        markers: list[Marker] = [*(folders[start:] for start in range(len(folders))), scope]
        # A bare name stays near its file, so that train's missing 1.jpg is not taken from test.
        for marker in markers + [""] * bool(folders or scope != own):
            found = [file for key in keys for file in self._among(key, marker, scope)]
            if len(found) > _CROWD:
                return self._ambiguous(found[:3], " and many more")
            if found := _likeliest(found, name, folders, split, row_split):
                break
        else:
            return missing
        # Kaggle's Flickr30k holds a second copy of itself, one folder down.
        first = min(found, key=lambda file: len(file.path))
        inside = parent(first.path) + "/"
        if any(
            self.real[file.path] != self.real[first.path]
            and not (file.size == first.size and parent(file.path).startswith(inside))
            for file in found
        ):
            return self._ambiguous(found)
        if host or not _ends_with(_fold(os.path.abspath(inside)).split("/"), folders):
            if folders and folders[-1:] != first.folders[-1:] and folders[-1] in self._last:
                return missing  # its own folder is there, and lacks it
            is_elsewhere = ending in PHOTO_SUFFIXES and _contradict(folders, first.folders)
            if is_elsewhere and not foreign:
                other = self._source.relative(first.path)
                return Match(problem=f"{MISSING_PHOTO}; {other} is in another folder")
            claim += "/".join((host, *folders))
            guess = guess or is_elsewhere or not (foreign or _ends_with(folders, first.folders))
        if scope and not inside.startswith(join(scope, "")):
            claim += own
        if first.split and first.split != (row_split or split or first.split):
            claim += row_split or split or ""
        return Match(first.path, "", claim, guess)

    def _ambiguous(self, found: list[_File], more: str = "") -> Match:
        paths = examples(self._source.relative(file.path) for file in found) + more
        return Match(problem=f"the name fits {paths}; give its folder, or set data.photo_folder")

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
        near = list(islice((file for file in fewer if file in more), _CROWD + 1))
        return near or list(islice(index.get(marker, {}), _CROWD + 1))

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


def _likeliest(
    found: list[_File], name: str, folders: Folders, split: str | None, row_split: str | None
) -> list[_File]:
    if (ending := suffix(name)) in PHOTO_SUFFIXES:
        found = [file for file in found if suffix(file.path) == ending]
    if split and not folders:
        found = [file for file in found if file.split in (split, None)]
    alike = (f for f in found if _ends_with(f.folders, folders) or _ends_with(folders, f.folders))
    found = list(alike) or found
    if wanted := row_split or split:
        found = [file for file in found if file.split in (wanted, None)] or found
    return [file for file in found if file.path.endswith(f"/{name}")] or found


def _contradict(written: Folders, found: Folders) -> bool:
    """`summer` is not `winter`, but `train` may have been renamed to `train_images`."""
    ours, theirs = (
        {
            SPLIT_NAMES.get(word, word)
            for word in re.findall(r"[^\W\d_]+|\d+", " ".join(folders))
            if not _GENERIC.fullmatch(word)
        }
        for folders in (written, found)
    )
    return not (ours <= theirs or theirs <= ours or _ends_with(written, found))


def _ancestors(folder: str) -> Iterator[str]:
    """The folder itself first."""
    yield folder
    while folder != (folder := parent(folder)):
        yield folder


def _ends_with(folders: Sequence[str], end: tuple[str, ...]) -> bool:
    return tuple(folders[len(folders) - len(end) :]) == end


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()
