"""From a name in an annotation file to a photo.

Only listed photos can be the answer, so no name leads outside the folders that the user gave.
"""

import posixpath
import re
import unicodedata
from collections import defaultdict
from functools import cache
from urllib.parse import unquote, urlsplit

from captions.files import FileInfo, base_name, join, parent, stem, suffix
from captions.readers.source import Source, examples
from captions.readers.splits import split_in_path
from captions.records import PHOTO_SUFFIXES

_OUTSIDE = "the path leads outside the data's folders; data.photo_folder can name another"


class NotFound(Exception):
    """The message is the reason."""


def name_key(name: str) -> str:
    """A photo's name without folder, suffix or case, however its accents are stored."""
    name = base_name(_fold(name.strip().replace("\\", "/")))
    return stem(name) if suffix(name) in PHOTO_SUFFIXES else name


class PhotoFinder:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._by_path = {posixpath.normpath(info.path): info.path for info in source.photos}
        self._by_name: dict[str, list[FileInfo]] = defaultdict(list)
        for info in source.photos:
            self._by_name[name_key(info.path)].append(info)
        self._folders = {parent(info.path) for info in source.photos}
        self._territory = cache(self._folders_of)

    def find(self, name: str, document: str) -> str:
        """The photo that `name` means in the annotation file `document`."""
        name = name.replace("\\", "/")
        bases = (parent(document), self._source.photo_folders[0])
        for base in bases:
            if path := self._by_path.get(posixpath.normpath(posixpath.join(base, name))):
                return path
        if re.match(r"(https?|file)://[^\[\]]*$", name):
            name = unquote(urlsplit(name).path)
        name = posixpath.normpath(name)
        if name.startswith("../"):
            raise NotFound(_OUTSIDE)
        territory = self._territory(document)
        found = [
            info
            for info in self._by_name.get(name_key(name), ())
            if self._ends_alike(name, info.path) and ("/" in name or parent(info.path) in territory)
        ]
        if not found:
            raise NotFound(_OUTSIDE if re.match(r"(\w:)?/", name) else "the photo is missing")
        found = [info for info in found if parent(info.path) in territory] or found
        found = [info for info in found if info.path.endswith(f"/{name}")] or found
        # Kaggle's Flickr30k holds a second copy of itself, one folder down.
        first = min(found, key=lambda info: len(info.path))
        inside = parent(first.path) + "/"
        copies = [i for i in found if i.size == first.size and parent(i.path).startswith(inside)]
        if len(copies) < len(found) - 1:
            paths = examples(self._source.relative(info.path) for info in found)
            raise NotFound(f"the name fits {paths}; give its folder, or set data.photo_folder")
        return first.path

    def _ends_alike(self, name: str, path: str) -> bool:
        """One may have more leading folders than the other, but they may not disagree."""
        path = self._source.relative(path)
        if suffix(name) not in PHOTO_SUFFIXES:
            path = posixpath.splitext(path)[0]
        ours, theirs = (f"/{_fold(each).lstrip('/')}" for each in (name, path))
        return ours.endswith(theirs) or theirs.endswith(ours)

    def _folders_of(self, document: str) -> set[str]:
        """Where a bare name may be, so that train's missing 1.jpg is not taken from test."""
        own = join(parent(document), "")
        folders = {f for f in self._folders if join(f, "").startswith(own)} or self._folders
        split = split_in_path(self._source.relative(document))
        named = {f: split_in_path(self._source.relative(join(f, ""))) for f in folders}
        if split and split in named.values():
            return {folder for folder in folders if named[folder] in (split, None)}
        return folders


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()
