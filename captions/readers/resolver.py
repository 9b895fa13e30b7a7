"""This module matches a name in an annotation file to exactly one photo, through an index.

Only listed photos can match, so no name can lead outside the folders that the user gave.
"""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import islice
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from captions.readers.source import Source, examples
from captions.readers.splits import SPLIT_NAMES, split_in_path
from captions.records import PHOTO_SUFFIXES
from captions.storage.files import FileInfo, base_name, join, parent, stem, suffix

_OUTSIDE = "the path leads outside the data's folders; set data.photo_folder to the photos' folder"
MISSING_PHOTO = "the photo is missing"
_ADDRESS = "no local photo has the file name in this URL, and showtell does not download photos"
_MAX_SAME_NAME = 32  # compare a name with at most this many photos, to keep the time linear
# Words in a folder's name that do not say which photos it holds.
_GENERIC = re.compile(r"(image|img|photo|picture|pic|file|upload|download|jpe?g|png)s?|media|data")
_UPLOAD = re.compile(r"^[0-9a-f]{8}-")  # what Label Studio puts before an uploaded file's name
_SEPARATOR = re.compile(r"[-_. #]")
_MOST_ALIASED = 6  # photos indexed under one part of a name; two already make it ambiguous

Folders = tuple[str, ...]
Marker = str | Folders  # a folder that photos are under, or the end of their folders


class Match(NamedTuple):
    path: str = ""
    problem: str = ""
    """The reason why no photo matched, or "" if one did."""
    claim: str = ""
    """The part of the photo's name that the path lacks. If set, no other name may match it."""
    guess: bool = False
    """True if only a guess, which is dropped if other rows name that folder's photos exactly."""


class _File(NamedTuple):
    path: str
    folders: tuple[str, ...]  # below the folder that the user named
    size: int
    split: str | None


def name_key(name: str) -> str:
    """Return a photo's name without its folder or extension, in lower case and Unicode NFKC."""
    name = base_name(_fold(name.strip().replace("\\", "/")))
    return stem(name) if suffix(name) in PHOTO_SUFFIXES else name


def local_part(name: str) -> tuple[str, str]:
    """Return the file path in a name or URL, and the URL's host, which is "" for a plain path."""
    name, host = name.strip().replace("\\", "/"), ""
    if re.match(r"(\w+://|//|/[^?]*\?)[^\[\]]*$", name):
        try:
            parts = urlsplit(name)
        except ValueError:
            return name, ""
        given = [value for values in parse_qs(parts.query).values() for value in values]
        names = (each for each in (unquote(parts.path), *given) if suffix(each) in PHOTO_SUFFIXES)
        name, host = next(names, unquote(parts.path)), parts.netloc
    return posixpath.normpath(name), host


class Resolver:
    def __init__(self, source: Source, photos: Sequence[FileInfo]) -> None:
        self.source = source
        self.real = {info.path: info.real or info.path for info in photos}
        """Each photo's path with links resolved, so that links to one file have equal values."""
        self._by_path = {posixpath.normpath(path): path for path in self.real}
        self._by_name: dict[str, list[_File]] = defaultdict(list)
        self._splits: dict[str, set[str | None]] = defaultdict(set)  # under each folder
        self._last: set[str] = set()  # the names of the folders that hold photos
        about = cache(self._about)
        for info in photos:
            folders, split = about(parent(info.path))
            self._by_name[name_key(info.path)].append(_File(info.path, folders, info.size, split))
        self._cached_index, self._search = cache(self._index), cache(self._searched)
        self._split = cache(lambda document: split_in_path(source.relative(document)))
        self.find = lru_cache(64)(self._find)  # a photo's captions tend to follow one another

    def has(self, name: str) -> bool:
        return name_key(name) in self._by_name

    def knows(self, name: str) -> bool:
        """Whether a name could match a photo or, if no photos were listed, looks like an id."""
        if not self.real:
            return re.fullmatch(r"\S*\d\S*", name) is not None
        return 0 < len(name) < 2000 and bool(self._keys(local_part(name)[0])[0])

    def namesakes(self, name: str) -> list[str]:
        """Return the photos that have the file name in `name`, and best match its folders."""
        if not self.has(name := name.replace("\\", "/")):
            return []
        folders = _folders(name)
        near = (self._among(name_key(name), marker, "") for marker in [*_tails(folders), ""])
        found = next(filter(None, near))
        return [file.path for file in _likeliest(found, name, folders, None, None) or found]

    def _find(self, name: str, document: str, split: str | None = None) -> Match:
        name, own = name.replace("\\", "/"), parent(document)
        for base in (own, self.source.photo_folders[0]):
            if path := self._by_path.get(posixpath.normpath(posixpath.join(base, name))):
                return Match(path, claim=own if base != own and own in self._splits else "")
        return self._search(name, own, self._split(document), split)

    def _searched(self, written: str, own: str, split: str | None, row_split: str | None) -> Match:
        name, host = local_part(written)
        if name.startswith("../"):
            return Match(problem=_OUTSIDE)
        ending = suffix(name)
        is_other = ending not in PHOTO_SUFFIXES and ending[1:2].isalpha()
        if is_other and base_name(name).lower() in self.source.other_names:
            return Match(problem=f"it is not a photo: showtell does not read {ending} files")
        foreign = bool(host or re.match(r"(\w:)?/", name))
        missing = Match(problem=_ADDRESS if host else _OUTSIDE if foreign else MISSING_PHOTO)
        folders = _folders(name)
        keys, claim, guess = self._keys(name)
        scope = next((each for each in ancestors(own) if each in self._splits), "")
        split = split if split in self._splits.get(scope, ()) else None
        # Look for a bare name near its file only, so that train's 1.jpg is never found in test.
        scopes = [scope, ""] if folders or scope != own else [scope]
        for marker in [*_tails(folders), *scopes]:
            found = [file for key in keys for file in self._among(key, marker, scope)]
            if len(found) > _MAX_SAME_NAME:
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
                other = self.source.relative(first.path)
                return Match(problem=f"{MISSING_PHOTO}; {other} is in another folder")
            claim += "/".join((host, *folders))
            guess = guess or is_elsewhere or not (foreign or _ends_with(folders, first.folders))
        if scope and not inside.startswith(join(scope, "")):
            claim += own
        if first.split and first.split != (row_split or split or first.split):
            claim += row_split or split or ""
        return Match(first.path, "", claim, guess)

    def _ambiguous(self, found: list[_File], more: str = "") -> Match:
        paths = examples(self.source.relative(file.path) for file in found) + more
        return Match(problem=f"the name fits {paths}; give its folder, or set data.photo_folder")

    def _keys(self, name: str) -> tuple[list[str], str, bool]:
        """Return the indexed photo names that `name` may mean, with how exact the match is.

        The second and third results are the values for `Match.claim` and `Match.guess`.
        """
        if (key := name_key(name)) in self._by_name:
            return [key], "", False
        if found := self._by_spelling.get(spelling := _spelling(key)):
            return found, key, False
        if _UPLOAD.match(key) and (found := self._by_spelling.get(_spelling(key[9:]))):
            return found, key, True
        if uploaded := [each for each in self._by_part.get(spelling, ()) if _UPLOAD.match(each)]:
            return [each for each in uploaded if _spelling(each[9:]) == spelling], key, True
        if suffix(name) in PHOTO_SUFFIXES or " " in key:  # only an id may fit a part of a name
            return [], key, False
        found = self._by_part.get(spelling) or [
            each for part in _parts(key) for each in self._by_spelling.get(part, ())
        ]
        return list(dict.fromkeys(found)), key, True

    @cached_property
    def _by_spelling(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for key in self._by_name:
            index[_spelling(key)].append(key)
        return index

    @cached_property
    def _by_part(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = defaultdict(list)
        for key in self._by_name:
            for part in _parts(key):
                if len(index[part]) < _MOST_ALIASED:
                    index[part].append(key)
        return index

    def _among(self, key: str, marker: Marker, scope: str) -> list[_File]:
        """Return the photos named `key` in folders matching `marker`, preferably under `scope`."""
        index = self._cached_index(key) if len(self._by_name[key]) > 1 else self._index(key)
        fewer, more = sorted((index.get(marker, {}), index.get(scope, {})), key=len)
        near = list(islice((file for file in fewer if file in more), _MAX_SAME_NAME + 1))
        return near or list(islice(index.get(marker, {}), _MAX_SAME_NAME + 1))

    def _index(self, key: str) -> dict[Marker, dict[_File, None]]:
        index: dict[Marker, dict[_File, None]] = defaultdict(dict)
        for file in self._by_name[key]:
            for marker in [*_tails(file.folders), *ancestors(parent(file.path)), ""]:
                index[marker][file] = None
        return index

    def _about(self, folder: str) -> tuple[tuple[str, ...], str | None]:
        relative = self.source.relative(f"{folder}/photo.jpg")
        folders, split = _folders(relative), split_in_path(parent(relative))
        self._last.update(folders[-1:])
        for each in ancestors(folder):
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
    """Whether two folder names disagree: `summer` and `winter` do, `train` and `train_img` not."""
    ours, theirs = (
        {
            SPLIT_NAMES.get(word, word)
            for word in re.findall(r"[^\W\d_]+|\d+", " ".join(folders))
            if not _GENERIC.fullmatch(word)
        }
        for folders in (written, found)
    )
    return not (ours <= theirs or theirs <= ours or _ends_with(written, found))


def _spelling(key: str) -> str:
    """Normalise a name, so that `0007`, `7` and `7.0` are equal, as are `a%20b` and `a_b`."""
    if number := re.fullmatch(r"0*(\d+?)(?:\.0)?", key):
        return number[1]
    return unquote(key).replace(" ", "_")


def _parts(key: str) -> set[str]:
    """Return the parts of a name that could be an id: its prefixes and suffixes with a digit."""
    cuts = [match.start() for match in _SEPARATOR.finditer(key)]
    parts = [part for cut in cuts for part in (key[:cut], key[cut + 1 :])]
    parts += re.findall(r"^[a-z]+(\d+)$", key)
    parts = [part for part in parts if re.search(r"\d", part)]
    return set(map(_spelling, [*parts, key[9:]] if _UPLOAD.match(key) else parts))


def _folders(path: str) -> Folders:
    return tuple(filter(None, _fold(path).split("/")[:-1]))


def _tails(folders: Folders) -> list[Marker]:
    return [folders[start:] for start in range(len(folders))]


def ancestors(folder: str) -> Iterator[str]:
    yield folder
    while folder != (folder := parent(folder)):
        yield folder


def _ends_with(folders: Sequence[str], end: tuple[str, ...]) -> bool:
    return tuple(folders[len(folders) - len(end) :]) == end


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()
