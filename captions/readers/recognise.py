"""Which files of a source hold its captions and its splits, and in what format."""

import re
from typing import NamedTuple

from captions import progress
from captions.errors import InputError
from captions.files import base_name, parent, suffix
from captions.readers.document import Document
from captions.readers.finder import name_key
from captions.readers.formats import READERS
from captions.readers.source import Source, examples
from captions.readers.splits import SPLIT_LISTS, split_in_path


class Layout(NamedTuple):
    format: str
    documents: list[Document]
    listed: dict[str, str]
    """The split of each photo that is in a list, by `name_key`."""


def recognise(source: Source) -> Layout:
    documents = source.documents()
    unreadable: dict[str, InputError] = {}
    name, chosen = _choose(source, documents[:1] if source.file else documents, unreadable)
    if name == "sidecar":  # a text whose photo is gone is still one of them
        folders = {parent(document.path) for document in chosen}
        chosen = [
            each
            for each in documents
            if each.photo
            or (suffix(each.path) == ".txt" and parent(each.path) in folders and not _split(each))
        ]
    taken = set(chosen)
    others = [document for document in documents if document not in taken]
    for path, error in unreadable.items():
        if not chosen or _may_hold_captions(source.relative(path), chosen[0].path):
            raise error
    if not chosen:
        name, chosen = _last_resort(source, documents)
        others = [document for document in others if document not in chosen]
    if unread := [source.relative(each.path) for each in others if not _split(each)]:
        progress.warn(f"{source.path} is read as {name}, which leaves out {examples(unread)}.")
    return Layout(name, chosen, _listed([each for each in others if _split(each)]))


def _choose(
    source: Source, documents: list[Document], unreadable: dict[str, InputError]
) -> tuple[str, list[Document]]:
    wanted = source.settings.format
    for name in [wanted] if wanted else READERS:
        chosen = []
        for document in documents:
            try:
                if document.path not in unreadable and READERS[name].claims(
                    document, source.settings
                ):
                    chosen.append(document)
            except InputError as error:
                unreadable[document.path] = error
        if chosen:
            return name, chosen
    return "", []


def _may_hold_captions(name: str, chosen: str) -> bool:
    """A stray broken file is passed over; one that looks like part of the data is not."""
    telling = re.search("caption|metadata|dataset_|annotation", name, re.IGNORECASE)
    return bool(telling or split_in_path(name) or suffix(name) == suffix(chosen) != ".txt")


def _last_resort(source: Source, documents: list[Document]) -> tuple[str, list[Document]]:
    """Give a lone file to its likeliest reader, which can say exactly what the file lacks."""
    candidates = documents[:1] if source.file else [d for d in documents if not _split(d)]
    name = source.settings.format
    if len(candidates) == 1 and name != "sidecar":
        only = candidates[0]
        if not (only.values if only.is_json else only.text.strip()):
            raise InputError(f"{only.path} is empty.")
        if name:
            return name, candidates
        if not only.is_json:
            return "table", candidates
        if not isinstance(only.json, dict):
            return "jsonl" if only.json is None else "json", candidates
    seen = examples(source.relative(document.path) for document in candidates)
    raise InputError(
        f"No captions in {name or 'a known'} format were found at {source.path}"
        f"{f' (looked at {seen})' if seen else ''}. The formats are {', '.join(READERS)}; "
        "data.format, data.photo_column and data.caption_column can settle it."
    )


def _split(document: Document) -> str | None:
    return None if document.photo else SPLIT_LISTS.get(base_name(document.path))


def _listed(lists: list[Document]) -> dict[str, str]:
    listed: dict[str, str] = {}
    for document in lists:
        split = SPLIT_LISTS[base_name(document.path)]
        for line in filter(str.strip, document.text.split("\n")):
            if listed.setdefault(key := name_key(line), split) != split:
                raise InputError(
                    f"{document.path} lists {line.strip()}, which the {listed[key]} list has too. "
                    "Remove it from one."
                )
    return listed
