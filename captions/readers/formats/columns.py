"""Which column is which, in tables and in flat JSON."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from captions.errors import InputError
from captions.readers.formats.entry import Entry, captions_of, labels_of, split_of, text_of
from captions.readers.source import examples
from captions.settings import DataSettings

# Likeliest first, and without case, spaces or punctuation.
_IDS = ("imageid", "photoid", "imgid", "cocoid")
_PHOTOS = (
    *("filename", "imagepath", "imgpath", "photopath", "imagefile", "imagefilename", "imagename"),
    *("imgname", "photoname", "photofile", "image", "img", "photo", "picture", "filepath", "file"),
    *("path", "images", "photos", "imageurl", "url", *_IDS),
)
_CAPTIONS = (
    *("caption", "captions", "captiontext", "imagecaption", "text", "sentence", "sentences"),
    *("description", "descriptions", "desc", "alttext", "alt", "comment", "raw", "prompt"),
)
_SPLITS = ("split", "datasplit", "splitname", "subset", "partition", "set")
_COUNTERS = ("commentnumber", "captionnumber", "captionid")


class Columns(NamedTuple):
    photo: str
    captions: tuple[str, ...]
    split: str | None
    id: str | None
    used: frozenset[str]

    def entry(self, row: Mapping[str, Any], place: str) -> Entry:
        texts = [text for name in self.captions for text in captions_of(row.get(name), place)]
        if len(self.captions) > 1:  # a photo need not fill every one of caption_1, caption_2...
            texts = [text for text in texts if text]
        photo = row.get(self.photo)
        return Entry(
            name=text_of(photo.get("path", photo) if isinstance(photo, dict) else photo, place),
            captions=texts,
            place=place,
            split=split_of(row.get(self.split), place) if self.split else None,
            id=text_of(row.get(self.id), place) if self.id else "",
            labels=labels_of(row, self.used),
        )


@lru_cache(maxsize=256)
def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def is_header(names: Iterable[str], settings: DataSettings) -> bool:
    names = list(names)
    return bool(_pick(names, settings.photo_column, _PHOTOS) and _captions(names, settings))


def find_columns(names: Iterable[str], settings: DataSettings, path: str) -> Columns:
    names = list(names)
    photo = _pick(names, settings.photo_column, _PHOTOS)
    captions = _captions(names, settings)
    split = _pick(names, settings.split_column, _SPLITS)
    identity = _pick(names, settings.id_column, tuple(n for n in _IDS if n != plain(photo or "")))
    for role, found, wanted in (
        ("photo", photo, True),
        ("caption", captions, True),
        ("split", split, settings.split_column),
        ("id", identity, settings.id_column),
    ):
        if wanted and not found:
            raise InputError(
                f"{path} has no {role} column among {examples(map(repr, names), 12)}. "
                f"Name it with data.{role}_column."
            )
    assert photo
    used = {photo, *captions, split, identity, *(n for n in names if plain(n) in _COUNTERS)}
    labels = {name for name in names if plain(name) == plain(settings.group_by or "")}
    return Columns(photo, captions, split, identity, frozenset(filter(None, used - labels)))


def read_objects(
    rows: list[tuple[str, dict[str, Any]]], settings: DataSettings, path: str
) -> Iterator[Entry]:
    """Entries from JSON objects and their places. A key may be absent from some."""
    spellings: dict[str, str] = {}
    for _, row in rows:
        for key in row:
            spellings.setdefault(plain(key), key)
    columns = find_columns(spellings.values(), settings, path)
    for place, row in rows:
        yield columns.entry({spellings[plain(key)]: value for key, value in row.items()}, place)


def _pick(names: list[str], chosen: str | None, usual: tuple[str, ...]) -> str | None:
    if chosen in names:
        return chosen
    spelt = {plain(name): name for name in reversed(names)}
    return next((spelt[n] for n in ([plain(chosen)] if chosen else usual) if n in spelt), None)


def _captions(names: list[str], settings: DataSettings) -> tuple[str, ...]:
    if settings.caption_column:
        return tuple(filter(None, [_pick(names, settings.caption_column, ())]))
    unnumbered = {name: plain(name).rstrip("0123456789") for name in names}
    best = next((usual for usual in _CAPTIONS if usual in unnumbered.values()), None)
    return tuple(name for name in names if unnumbered[name] == best)
