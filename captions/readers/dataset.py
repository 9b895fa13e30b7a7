"""This module loads a data set's photos and captions from its settings. It decodes no photo."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from captions import progress
from captions.errors import InputError
from captions.readers import columns
from captions.readers.choice import Candidates, Part, tables_in
from captions.readers.document import Document, Note, Unclear
from captions.readers.mappings.values import Entry
from captions.readers.reading import Reading, without_caption
from captions.readers.resolver import Match, Resolver
from captions.readers.source import Source, examples, not_photos, sources
from captions.readers.suggestions import Option, for_missing
from captions.records import DRAFT, MODEL, DataSet, Photo, Skip
from captions.settings import DataSettings
from captions.storage.files import Files, suffix

Revise = Callable[[Sequence[Photo]], list[Photo]]
"""A function that returns the same photos with the authors of their captions filled in."""

BY_MODEL = "a model wrote the caption"
_SOURCE_NOTES = {
    MODEL: "Captions that a model wrote are left out of training and scoring",
    DRAFT: "Captions that began as a model's draft are used for training, but never for scoring",
}
_MOST_TRIES = 6  # the most alternative settings to try, since each try reads all the annotations
_LARGEST_PRODUCT = 50  # photos; a product id that more share is a placeholder or a category


def load(
    settings: DataSettings,
    files: Files,
    *,
    need_photos: bool = True,
    warn: bool = True,
    revise: Revise | None = None,
) -> DataSet:
    """Read a data set. Without `need_photos`, captions count even if their photo is absent.

    `revise` is a function that marks the captions which a model wrote.
    """
    try:
        found = _load(settings, files, need_photos, revise)
    except Unclear as error:
        error.suggested_settings = suggest(error.options, settings, files, need_photos)
        raise
    for note in found.notes if warn else ():
        progress.warn(note)
    for remark in found.remarks if warn else ():
        progress.say(remark)
    return found


def read_rows(path: str, settings: DataSettings, files: Files) -> list[tuple[Entry, Match]]:
    """Read a table of photos to be captioned, and match each photo's name to a file."""
    source = Source(path if "/" in path else f"./{path}", settings, files)
    resolver = Resolver(source, source.photos)
    document = Document(source.annotations[0], files, settings, resolver, needs_captions=False)
    parts = [Part(document, table, path) for table in tables_in(document)]
    reading = Reading(resolver, parts, [], need_photos=True)
    for note in _counted(reading.notes):
        progress.warn(note)
    return list(reading.in_order())


def suggest(
    options: Sequence[Option], settings: DataSettings, files: Files, need_photos: bool = True
) -> dict[str, object]:
    """Return the first of the settings in `options` with which over half the photos are found."""
    waiting, best = list(options), {}
    for _ in range(_MOST_TRIES):
        if not waiting:
            break
        option = waiting.pop(0)
        further: Sequence[Option] = ()
        try:
            found = _load(settings.model_copy(update=option), files, need_photos)
            further = found.options
            if len(found.photos) > sum(s.whole_photo and s.fault for s in found.skipped):
                best, waiting = option, []
        except InputError as error:
            further = error.options if isinstance(error, Unclear) else ()
        waiting[:0] = [option | each for each in further if each.keys() - option.keys()]
    return {f"data.{key}": value for key, value in best.items()}


def fingerprint(settings: DataSettings, files: Files) -> str:
    """Return a hash that changes when any data file is added, removed, moved or modified."""
    digest = hashlib.sha256()
    for source in sources(settings, files):
        for info in (*source.annotations, *source.photos):
            digest.update(ascii(info[:3]).encode())
    return digest.hexdigest()


def require_captions(found: DataSet, path: str | None) -> None:
    if found.by_model and not found.photos:
        raise InputError(
            f"A model wrote the captions of all {len(found.by_model):,} photos in {path}, and a "
            "model's captions are never used for training or scoring. Give captions that people "
            "wrote, or accept and correct these with `showtell review`."
        )


def without_placeholders(photos: Sequence[Photo]) -> list[Photo]:
    """Clear any product id that too many photos share, since it cannot name a single product."""
    sizes = Counter(photo.product for photo in photos if photo.product)
    return [replace(p, product="") if sizes[p.product] > _LARGEST_PRODUCT else p for p in photos]


def _load(
    settings: DataSettings, files: Files, need_photos: bool, revise: Revise | None = None
) -> DataSet:
    parts = [_read(source, need_photos, bool(revise)) for source in sources(settings, files)]
    photos = sorted((photo for part in parts for photo in part.photos), key=lambda each: each.id)
    photos = without_placeholders(photos)
    if settings.group_by and photos and not any(settings.group_by in p.labels for p in photos):
        names = sorted({"folder", *(name for photo in photos for name in photo.labels)})
        raise InputError(
            f"data.group_by is {settings.group_by!r}, but {settings.path} has no such column. "
            f"It can be {examples(names, 12)}."
        )
    found = DataSet(
        "+".join(dict.fromkeys(part.format for part in parts)),
        tuple(columns.checked(revise(photos) if revise else photos, settings)),
        *(
            tuple(each for part in parts for each in getattr(part, name))
            for name in ("skipped", "spans", "notes", "options", "remarks", "uncaptioned")
        ),
    )
    return _without_models(found) if any(photo.sources for photo in found.photos) else found


def _without_models(found: DataSet) -> DataSet:
    photos, by_model, skipped, notes = [], [], [], []
    for photo in found.photos:
        drafts = {text: source for text, source in photo.sources.items() if source != MODEL}
        kept = tuple(text for text in photo.captions if photo.sources.get(text) != MODEL)
        skipped += [Skip(photo.id, BY_MODEL, not kept, False)] * (len(photo.captions) - len(kept))
        notes += [Note(_SOURCE_NOTES[source], photo.id) for source in photo.sources.values()]
        if kept:
            photos.append(replace(photo, captions=kept, sources=drafts))
        else:
            by_model.append(photo)
    return replace(
        found,
        photos=tuple(photos),
        by_model=tuple(by_model),
        skipped=(*found.skipped, *skipped),
        notes=(*found.notes, *_counted(notes)),
    )


def _read(source: Source, need_photos: bool, opens_photos: bool) -> DataSet:
    """Read one data folder or file, in the first format that works or else the best one."""
    # Scoring against one file need not list the folder that it happens to lie in.
    is_listed = need_photos or opens_photos or not source.file
    resolver = Resolver(source, source.photos if is_listed else [])
    candidates, best = Candidates(resolver), None
    for parts in candidates:
        reading = Reading(resolver, parts, candidates.lists(parts), need_photos)
        if best is None or reading.found > best.found:
            best = reading
        if best.is_good:
            break
    if best is None:
        raise candidates.refusal()
    items = best.uncaptioned() if need_photos else []
    notes = best.notes + ([] if source.settings.files else best.overlap.notes())
    sentences = _counted(notes)
    if unread := candidates.left_out(best.parts):
        sentences.append(
            f"{source.path} is read in the {best.format} format, which leaves out these files: "
            f"{examples(unread)}."
        )
    photos, skipped = best.photos(), best.skipped
    endings = Counter(map(suffix, source.others))
    remarks = [not_photos(source.path, endings)] if endings else []
    if items and not source.shares_photos():
        skipped += map(without_caption, items)
    elif items and not source.span:
        remarks.append(f"These photos are not listed in {source.path}: {examples(items)}.")
    options = list({repr(note.option): note.option for note in notes if note.option}.values())
    if len(best.missing) > best.found:
        options = for_missing(best.missing, best.parts[0].document.path, source)
    spans = (source.span,) if source.span else ()
    found = DataSet(
        best.format, (*photos,), (*skipped,), spans, (*sentences,), (*options,), (*remarks,)
    )
    return replace(found, uncaptioned=tuple(best.rows_without_captions()))


def _counted(notes: list[Note]) -> list[str]:
    places = defaultdict(list)
    for note in notes:
        places[note.what].append(note.place)
    return [f"{what}. Found {len(at):,}: {examples(at, 2)}." for what, at in places.items()]
