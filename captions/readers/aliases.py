"""Other ways to write a photo's name: in an address, padded, or with a prefix or a suffix."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from urllib.parse import parse_qs, unquote, urlsplit

from captions.records import PHOTO_SUFFIXES
from captions.storage.files import suffix

_UPLOAD = re.compile(r"^[0-9a-f]{8}-")  # what Label Studio puts before an uploaded file's name
_SEPARATOR = re.compile(r"[-_. #]")
_MOST = 6  # photos under one alias that are kept; two already make it useless


def local_part(name: str) -> tuple[str, str]:
    """The path in a name, and the host if it is an address."""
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


class Aliases:
    """Works on names without folder, suffix or case. The indexes are built on first use."""

    def __init__(self, keys: Collection[str]) -> None:
        self._keys = keys

    def of(self, key: str, is_id: bool) -> tuple[list[str], bool]:
        """The photos' names that `key` may mean, and whether only a part of either fits."""
        if found := self._whole.get(_spelling(key)):
            return found, False
        if _UPLOAD.match(key) and (found := self._whole.get(_spelling(key[9:]))):
            return found, True
        if uploaded := [k for k in self._parts.get(_spelling(key), ()) if _UPLOAD.match(k)]:
            return [name for name in uploaded if _spelling(name[9:]) == _spelling(key)], True
        if not is_id or " " in key:
            return [], False
        found = self._parts.get(_spelling(key)) or [
            name for part in _parts(key) for name in self._whole.get(part, ())
        ]
        return list(dict.fromkeys(found)), True

    @cached_property
    def _whole(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for key in self._keys:
            index[_spelling(key)].append(key)
        return index

    @cached_property
    def _parts(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = defaultdict(list)
        for key in self._keys:
            for part in _parts(key):
                if len(index[part]) < _MOST:
                    index[part].append(key)
        return index


def _spelling(key: str) -> str:
    """One for `0007`, `7` and `7.0`, and for `a b`, `a%20b` and `a_b`."""
    if number := re.fullmatch(r"0*(\d+?)(?:\.0)?", key):
        return number[1]
    return unquote(key).replace(" ", "_")


def _parts(key: str) -> set[str]:
    """What is left without a prefix or without a suffix, if it has a digit, as ids do."""
    cuts = [match.start() for match in _SEPARATOR.finditer(key)]
    parts = [part for cut in cuts for part in (key[:cut], key[cut + 1 :])]
    parts += re.findall(r"^[a-z]+(\d+)$", key)
    parts = [part for part in parts if re.search(r"\d", part)]
    return set(map(_spelling, [*parts, key[9:]] if _UPLOAD.match(key) else parts))
