"""WebDataset's tars: a photo, and the texts and JSON that share its name."""

import posixpath
import re
import tarfile
from collections import Counter, defaultdict
from typing import Any

from captions.errors import InputError
from captions.files import suffix
from captions.limits import MAX_ROW_BYTES
from captions.readers.containers import texts
from captions.readers.containers.packed import check_expansion, opened
from captions.readers.document import Document, Unmapped, parse_json
from captions.readers.mappings.table import Table, table_of
from captions.readers.mappings.values import Embedded, Row
from captions.readers.source import HIDDEN
from captions.readers.splits import split_in_path
from captions.records import PHOTO_SUFFIXES

_PART = re.compile(r"\.[A-Za-z_]+$")  # of a sample, as in a.caption.txt or a.jpg.txt
_TEXTS = (".caption", ".txt", ".text")  # the first that a photo has is its caption


def read(document: Document) -> list[Table]:
    photos: list[tuple[tuple[str, int], Embedded]] = []
    fields: dict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
    seen: Counter[str] = Counter()  # tars that were joined repeat their names
    with opened(document, "a tar", tarfile.TarError) as file, tarfile.open(None, "r:", file) as tar:
        for member in tar:
            check_expansion(member.offset_data + member.size, document)
            name = posixpath.normpath(member.name)
            if not member.isreg() or member.issparse() or HIDDEN.search(name):
                continue
            seen[name] += 1
            key, place = (posixpath.splitext(name)[0], seen[name]), f"{document.path}, {name}"
            if suffix(name) in PHOTO_SUFFIXES:
                photos.append((key, Embedded(f"{member.offset_data}+{member.size}", name=name)))
            elif suffix(name) in (*_TEXTS, ".json", ".cls"):
                if member.size > MAX_ROW_BYTES:
                    raise InputError(f"{place} is past the limit of {MAX_ROW_BYTES // 10**6} MB.")
                file.seek(member.offset_data)
                text = document.decode(file.read(member.size), place)
                fields[key][suffix(name)] = _json(text, place) if name.endswith("json") else text
        file.seek(tar.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile stops in silence
            raise tarfile.ReadError(f"it is cut short or damaged at byte {tar.offset:,}")
    if not (photos and fields):
        raise Unmapped(f"{document.path} has no photos with texts of the same name. Unpack it.")
    owned = {key for key, _ in photos}
    for key in [key for key in fields if key not in owned]:
        short = (_PART.sub("", key[0]), key[1])
        for name, value in fields.pop(key).items():
            taken = name in fields[short] and short != key
            fields[key if taken else short][name] = value
    rows: list[Row] = []
    for key, photo in photos:
        found = fields.pop(key, None) or fields.pop((_PART.sub("", key[0]), key[1]), {})
        rows.append(_row(found, photo, f"{document.path}, {photo.name}", document))
    rows += [
        _row(found, None, f"{document.path}, {key}", document)
        for (key, _), found in fields.items()
        if found.keys() & set(_TEXTS)
    ]
    return [table_of("webdataset", rows, document)]


def _json(text: str, place: str) -> dict[str, Any]:
    value: Any = next((value for _, value in parse_json(text, place)), {})
    return value if isinstance(value, dict) else {"caption": value}


def _row(fields: dict[str, Any], photo: Embedded | None, place: str, document: Document) -> Row:
    row = {**fields.get(".json", {}), "image": photo}
    if ".cls" in fields:
        row["cls"] = fields[".cls"]
    if photo and (split := split_in_path(posixpath.dirname(photo.name))):
        row.setdefault("split", split)
    for name in reversed(_TEXTS):
        if name in fields:
            column = name[1:] if document.settings.caption_column else "caption"
            row[column] = texts.captions(fields[name], document)
    return place, row
