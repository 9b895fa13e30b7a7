"""This module reads `data.pseudo_labels`: a teacher model's output from `caption` or `backfill`."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from captions.errors import InputError
from captions.limits import MAX_CAPTION_CHARACTERS
from captions.readers import columns, dataset
from captions.readers.choice import tables_in
from captions.readers.document import Document, Unmapped
from captions.readers.mappings.columns import pick
from captions.readers.mappings.marks import PREFIX, column_for
from captions.readers.mappings.products import product_of
from captions.readers.mappings.table import Table, entries, sample_of
from captions.readers.mappings.values import Entry, as_list
from captions.readers.resolver import Resolver, ancestors
from captions.readers.source import examples, sources
from captions.readers.splits import SPLIT_NAMES
from captions.records import PERSON, TEACHER, Cause, DataSet, Photo, Skip
from captions.settings import DataSettings
from captions.storage.files import FileInfo, Files, base_name, join, parent, stem
from captions.text.tokenizer import clean, tokenize

MARKED_WRONG = "marked wrong"
# A teacher's caption that went to review for one of these reasons is not trained on.
FAULTS = ("empty photo", "cut short", "contradicts its context")

_PART = re.compile(r"part-\d+\.jsonl")


class _Answer(NamedTuple):
    caption: str
    reason: str
    source: str


def added_to(data: DataSet, settings: DataSettings, files: Files) -> DataSet:
    """Add the photos that a teacher model captioned (`data.pseudo_labels`) to the data set."""
    if not settings.pseudo_labels:
        return data
    photos, skipped = _read(data, settings, files)
    names = {base_name(photo.path) for photo in photos}
    # With a teacher, photos that no person has captioned are expected.
    kept = (
        replace(skip, fault=False) if skip.cause is Cause.NO_CAPTION else skip
        for skip in data.skipped
        if not (skip.cause is Cause.NO_CAPTION and base_name(skip.item) in names)
    )
    return replace(data, photos=(*data.photos, *photos), skipped=(*kept, *skipped))


def describe(counts: Mapping[str, int]) -> str:
    return (
        "The training data includes {captions:,} captions that a teacher wrote for {images:,} "
        "photos. These captions are never used for scoring."
    ).format(**counts)


def _read(data: DataSet, settings: DataSettings, files: Files) -> tuple[list[Photo], list[Skip]]:
    """Read the photos that a teacher model captioned, taking columns and splits from `data`."""
    rows = {os.path.realpath(photo.path): photo for photo in (*data.uncaptioned, *data.by_model)}
    found: dict[tuple[str, ...], Photo] = {}
    answers: dict[tuple[str, ...], list[_Answer]] = defaultdict(list)
    missing: list[str] = []
    for photo, its_answers, exists in _mentions(settings, files):
        if not exists:
            missing += [photo.path] if any(each.caption for each in its_answers) else []
            continue
        if row := rows.get(os.path.realpath(photo.path)):
            split, product = row.split or photo.split, row.product or photo.product
            photo = replace(photo, labels=row.labels | photo.labels, split=split, product=product)
        key = photo.path, *(photo.labels.get(name, "") for name in settings.context)
        found.setdefault(key, photo)
        answers[key] += its_answers
    _require_photos(settings, list(dict.fromkeys(missing)), len(found))

    photos = []
    reasons = dict.fromkeys(missing, "the teacher's photo is missing")
    for key, photo in found.items():
        if captions := _usable(answers[key]):
            photos.append(
                replace(photo, captions=captions, sources=dict.fromkeys(captions, TEACHER))
            )
        else:
            why = next(filter(None, (each.reason for each in answers[key])), "no caption")
            reasons[photo.path] = f"the teacher wrote no usable caption: {why}"
    if not photos:
        raise InputError(
            f"data.pseudo_labels: {settings.pseudo_labels} has no usable captions. Give the output "
            "of `showtell caption` or `showtell backfill`, or unset the setting."
        )
    for_context = settings.model_copy(update={"path": settings.pseudo_labels, "facts": []})
    photos = dataset.without_placeholders(columns.checked(photos, for_context))
    return photos, [Skip(path, reason, fault=False) for path, reason in reasons.items()]


def fingerprint(settings: DataSettings, files: Files) -> str:
    """Return a hash that changes with the data's files, or with those of `data.pseudo_labels`."""
    of_the_data = dataset.fingerprint(settings, files)
    if not settings.pseudo_labels:
        return of_the_data
    photos = (_stat(photo.path, files) for photo, _, _ in _mentions(settings, files))
    digest = hashlib.sha256(of_the_data.encode())
    for info in (*_files_at(settings.pseudo_labels, files), *filter(None, photos)):
        digest.update(ascii(info[:3]).encode())
    return digest.hexdigest()


def _files_at(path: str, files: Files) -> list[FileInfo]:
    if file := files.stat(path):
        return [file]
    parts = [info for info in files.list(path) if _PART.fullmatch(base_name(info.path))]
    if not parts:
        raise InputError(
            f"data.pseudo_labels: {path} is neither a file that `showtell caption --output` wrote, "
            "nor a folder that `showtell backfill` wrote."
        )
    return sorted(info for info in parts if info.size)


def _mentions(settings: DataSettings, files: Files) -> Iterator[tuple[Photo, list[_Answer], bool]]:
    """Yield each photo in `data.pseudo_labels`, with its captions and whether its file exists."""
    spans = sources(settings, files)
    resolver = Resolver(spans[-1], [info for span in spans for info in span.photos])
    for info in _files_at(str(settings.pseudo_labels), files):
        document, tables = _opened(info, settings, files, resolver)
        for table in tables:
            listed = [entry for entry in entries(table, document) if entry.name]
            start = _working_folder(listed, document.path, files)
            galleries = {entry.place for entry in listed if entry.position}
            for entry in listed:
                path = _joined(start, entry.name)
                exists = _stat(path, files) is not None
                if not exists:  # the photos have moved into the data, or a table names them by id
                    match = resolver.find(entry.name, document.path)
                    exists = not (match.problem or match.guess)
                    path = match.path if exists else path
                photo = _photo(entry, path, table, settings, entry.place in galleries)
                if settings.group_by == "folder":
                    photo.labels.setdefault("folder", clean(parent(spans[-1].relative(path))))
                yield photo, _answers(entry, table, document), exists


def _opened(
    info: FileInfo, settings: DataSettings, files: Files, resolver: Resolver
) -> tuple[Document, list[Table]]:
    """Open a file of pseudo-labels with the data's column settings, or else with the defaults."""
    named = settings.model_dump(include={"photo_column", "caption_column"})
    with suppress(Unmapped):
        document = Document(info, files, DataSettings(**named), resolver, needs_captions=False)
        return document, tables_in(document)
    document = Document(info, files, DataSettings(), resolver, needs_captions=False)
    return document, tables_in(document)


def _working_folder(listed: Sequence[Entry], path: str, files: Files) -> str:
    """Guess where `showtell caption` ran: the folder above `path` that has most `listed` photos."""
    names = [entry.name for entry in sample_of(listed)]

    def found_under(folder: str) -> int:
        return sum(_stat(_joined(folder, name), files) is not None for name in names)

    return max(ancestors(parent(path)), key=found_under)


def _joined(folder: str, name: str) -> str:
    path = name if "://" in name or name.startswith("/") else join(folder, name)
    return path if "://" in path else os.path.normpath(path)


def _stat(path: str, files: Files) -> FileInfo | None:
    with suppress(InputError):  # a web address, which is never fetched
        return files.stat(path) or files.stat(path.partition("::")[0])
    return None


def _photo(
    entry: Entry, path: str, table: Table, settings: DataSettings, in_gallery: bool
) -> Photo:
    row = dict(entry.labels)
    for name, cell in zip(entry.written.names, entry.written.cells, strict=False):
        if name in ("row", "context") and isinstance(cell, dict):  # a backfill's line has these
            row |= {column: str(value) for column, value in cell.items()}
    labels = {name: row[name] for name in (*settings.context, *settings.facts) if name in row}
    if settings.group_by and (column := pick(list(row), settings.group_by)):
        labels[settings.group_by] = row[column]
    split = row.get(settings.split_column or table.columns.split or "split", "")
    product = entry.product or product_of(row) or (entry.place if in_gallery else "")
    identity = f"taught/{clean(stem(path))}"
    return Photo(identity, path, (), SPLIT_NAMES.get(split.lower()), labels, product=product)


def _answers(entry: Entry, table: Table, document: Document) -> list[_Answer]:
    row = dict(zip(entry.written.names, entry.written.cells, strict=False))

    def cell(row: dict[str, Any], name: str) -> str:
        column = column_for(entry.position, name)
        return str(row.get(PREFIX + column, row.get(column)) or "")

    if table.columns.marks or ("error" in row and not table.columns.captions):
        n_best = [each for each in as_list(row.get("captions")) if isinstance(each, dict)]
        return [
            _Answer(cell(r, "caption"), cell(r, "error") or cell(r, "reason"), cell(r, "source"))
            for r in n_best or [row]
        ]
    if not table.columns.captions:
        raise InputError(
            f"data.pseudo_labels: {document.path} has no caption column among "
            f"{examples(map(repr, row), 12)}. Name it with data.caption_column."
        )
    # `caption --into` writes no source column, and joins a gallery's captions in one cell.
    texts = [] if entry.position else as_list(row.get(table.columns.captions[0]))
    return [_Answer(text, "", "") for text in texts if isinstance(text, str)]


def _usable(answers: Sequence[_Answer]) -> tuple[str, ...]:
    """Return a photo's teacher captions to train on, or only reviewer-approved ones if any.

    If a reviewer marked one wrong and approved none, return no captions.
    """
    accepted = [each for each in answers if each.source == PERSON]
    if not accepted and any(each.reason == MARKED_WRONG for each in answers):
        return ()
    texts = (each.caption for each in accepted or answers if each.reason not in FAULTS)
    texts = (" ".join(clean(text).split()) for text in texts if len(text) <= MAX_CAPTION_CHARACTERS)
    return tuple(dict.fromkeys(filter(tokenize, texts)))


def _require_photos(settings: DataSettings, missing: list[str], found: int) -> None:
    if len(missing) > settings.max_skipped * (len(missing) + found):
        raise InputError(
            f"data.pseudo_labels: {len(missing):,} of the {len(missing) + found:,} photos that "
            f"{settings.pseudo_labels} names are missing, and data.max_skipped allows "
            f"{100 * settings.max_skipped:g}%. For example, {examples(missing, 3)}. Move the file "
            "to the folder in which `showtell caption` ran, or the photos into the data's folder."
        )
