"""This module reads WebDataset tars, in which a file is named `<sample key>.<field>`."""

import posixpath
import tarfile
from collections import Counter, defaultdict
from typing import Any

from captions.errors import InputError
from captions.limits import MAX_ROW_BYTES
from captions.readers.containers import texts
from captions.readers.containers.packed import check_expansion, opened
from captions.readers.document import Document, Note, Unmapped, parse_json
from captions.readers.mappings.table import Table, table_of
from captions.readers.mappings.values import Embedded, Row
from captions.readers.source import COMPANION, COMPANIONS_LEFT_OUT, HIDDEN
from captions.readers.splits import split_in_path
from captions.records import PHOTO_SUFFIXES
from captions.storage.files import suffix

_MOST_DOTS = 20
_TEXTS = ("caption", "txt", "text")  # the first that a photo has is its caption

Name = tuple[str, int]  # a member's name and its occurrence, since joined tars repeat names


def read(document: Document) -> list[Table]:
    photos: dict[Name, Embedded] = {}
    values: dict[Name, Any] = {}
    seen: Counter[str] = Counter()
    with opened(document, "a tar", tarfile.TarError) as file, tarfile.open(None, "r:", file) as tar:
        for member in tar:
            check_expansion(member.offset_data + member.size, document)
            name = posixpath.normpath(member.name)
            if not member.isreg() or member.issparse() or HIDDEN.search(name):
                continue
            seen[name] += 1
            ending, place = suffix(name), f"{document.path}, {name}"
            if ending in PHOTO_SUFFIXES:
                where = f"{member.offset_data}+{member.size}"
                photos[name, seen[name]] = Embedded(where, name=name)
            elif ending[1:] in (*_TEXTS, "json", "cls"):
                if member.size > MAX_ROW_BYTES:
                    raise InputError(
                        f"{place} is over the limit of {MAX_ROW_BYTES // 10**6} MB for a text "
                        "file. Shorten or remove it."
                    )
                file.seek(member.offset_data)
                text = document.decode(file.read(member.size), place)
                values[name, seen[name]] = _json(text, place) if ending == ".json" else text
        file.seek(tar.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile stops in silence
            raise tarfile.ReadError(f"it is cut short or damaged at byte {tar.offset:,}")
    if not (photos and values):
        raise Unmapped(f"{document.path} has no photos with texts of the same name. Unpack it.")
    return [table_of("webdataset", _rows(photos, values, document), document)]


def _rows(photos: dict[Name, Embedded], values: dict[Name, Any], document: Document) -> list[Row]:
    """Pair a tar's photos with their texts. `a.1.txt` belongs only to `a.1.jpg`, if it exists."""
    owners = {(start, n) for name, n in photos for start in _starts(name)[:2]}
    fields: dict[Name, dict[str, Any]] = defaultdict(dict)
    dotted = set()
    for (name, n), value in values.items():
        *longer, key = _starts(name)
        owner = next((start for start in longer if (start, n) in owners), key)
        fields[owner, n][name[len(owner) + 1 :].lower()] = value
        dotted |= {(key, n)} if owner != key and suffix(owner) not in PHOTO_SUFFIXES else set()
    rows, keys = [], set()
    for (name, n), photo in photos.items():
        starts, place = _starts(name), f"{document.path}, {name}"
        own = fields.get((starts[1], n), {}) | fields.get((name, n), {})
        shared = fields.get(key_n := (starts[-1], n), {})
        shared = {k: v for k, v in shared.items() if key_n not in dotted or "." not in k}
        if len(starts) > 2 and not own and COMPANION.fullmatch(starts[1][len(starts[-1]) :]):
            document.notes.append(Note(COMPANIONS_LEFT_OUT, place))
            continue
        if key_n in keys and shared and not own:
            document.notes.append(Note("Photos in one tar sample share its captions", place))
        keys.add(key_n)
        rows.append(_row(shared | own, photo, place, document))
    return rows + [
        _row(found, None, f"{document.path}, {key}", document)
        for (key, n), found in fields.items()
        if (key, n) not in owners
        and (key, n) not in keys
        and any(field.rpartition(".")[2] in _TEXTS for field in found)
    ]


def _starts(name: str) -> list[str]:
    """Return a name's prefixes at each dot: `d/a.b.txt`, `d/a.b`, and the sample's key `d/a`."""
    folder, slash, base = name.rpartition("/")
    parts = base.split(".", _MOST_DOTS)
    return [folder + slash + ".".join(parts[:count]) for count in range(len(parts), 0, -1)]


def _json(text: str, place: str) -> dict[str, Any]:
    value: Any = next((value for _, value in parse_json(text, place)), {})
    return value if isinstance(value, dict) else {"caption": value}


def _row(fields: dict[str, Any], photo: Embedded | None, place: str, document: Document) -> Row:
    row: dict[str, Any] = {}
    # Later fields overwrite earlier ones: `txt` beats `en.txt`, and text files beat JSON.
    ranks = {name: rank for rank, name in enumerate(("caption.txt", *reversed(_TEXTS)), 1)}
    for name in sorted(fields, key=lambda name: (ranks.get(name, 0), "." not in name)):
        if name.endswith("json"):
            row |= fields[name]
        elif name.endswith("cls"):
            row[name] = fields[name]
        else:
            is_usual = name in ranks and not document.settings.caption_column
            row["caption" if is_usual else name] = texts.captions(fields[name], document)
    if photo and (split := split_in_path(posixpath.dirname(photo.name))):
        row.setdefault("split", split)
    return place, row | {"image": photo}
