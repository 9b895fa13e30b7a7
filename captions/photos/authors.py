"""This module works out who wrote a data set's captions, from the home's records and verdicts."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path

from captions.errors import InputError
from captions.evidence import authorship, verdicts
from captions.evidence.authorship import Attribution, digest
from captions.photos import embedded
from captions.readers.dataset import Revise
from captions.readers.mappings.values import as_list
from captions.records import DRAFT, MODEL, PERSON, Photo
from captions.storage.files import Files

_SLACK = 2  # seconds by which a file system may round a file's time
_THREADS = 4

Times = dict[str, dict[str, float]]  # by a caption's digest: when each author first wrote it


def known_to(home: Path | None, files: Files) -> Revise | None:
    """Return a function that marks the captions that the home's models wrote, or else None."""
    if home is None:
        return None
    reviewed = list(_reviewed(home))
    if not reviewed and not any(line.author == MODEL for line in authorship.lines(home)):
        return None
    return partial(_revised, home, files, reviewed)


def _revised(
    home: Path, files: Files, reviewed: list[Attribution], photos: Sequence[Photo]
) -> list[Photo]:
    sizes = Counter(photo.product for photo in photos if photo.product)
    digests = [{text: _digests(text, sizes[p.product]) for text in p.captions} for p in photos]
    since = {each: math.inf for its in digests for texts in its.values() for each in texts}
    for line in chain(authorship.lines(home), reviewed):
        if line.author != PERSON and line.text in since:
            since[line.text] = min(since[line.text], line.time)
    # Open only photos with a caption that is marked as showtell's, or that matches a recorded one.
    doubtful = [
        photo
        for photo, its in zip(photos, digests, strict=True)
        if photo.sources or any(since[d] < photo.saved + _SLACK for d in chain(*its.values()))
    ]
    times = _times(doubtful, home, files, reviewed)
    known = [times.get(photo.product or photo.path, {}) for photo in photos]
    found = [
        replace(photo, sources=_sources(photo, texts, its)) if its else photo
        for photo, texts, its in zip(photos, digests, known, strict=True)
    ]
    return _unless_overwritten(found, known)


def _digests(caption: str, photos: int) -> list[str]:
    """Hash a table cell's text and, if it lists one caption per photo, each listed caption."""
    parts = re.split(r"(?<!\\)[,;|]", caption) if photos > 1 else []
    return [digest(each) for each in (caption, *(parts if len(parts) == photos else ()))]


def _times(
    photos: Sequence[Photo], home: Path, files: Files, reviewed: list[Attribution]
) -> dict[str, Times]:
    """Return when a person or model first wrote each caption, keyed by product or photo path."""
    hashes, names = _hashes([photo.path for photo in photos], home, files), defaultdict(set)
    for photo in photos:
        names[hashes[photo.path]].add(photo.product or photo.path)
    times: dict[str, Times] = defaultdict(lambda: defaultdict(dict))
    for line in chain(authorship.lines(home), reviewed, _earlier_data(home)) if photos else ():
        for name in names.get(line.photo, ()):
            authors = times[name][line.text]
            authors[line.author] = min(line.time, authors.get(line.author, math.inf))
    return times


def _sources(photo: Photo, digests: dict[str, list[str]], times: Times) -> dict[str, str]:
    sources = {}
    for caption, (whole, *parts) in digests.items():
        marked, authors = photo.sources.get(caption), times.get(whole, {})
        first = min(authors.get(PERSON, math.inf), photo.saved + _SLACK)
        ours = [
            author
            for author in (DRAFT, MODEL)
            if any(times.get(each, {}).get(author, math.inf) < first for each in (whole, *parts))
        ]
        if marked == MODEL:
            # If the model wrote only other captions for this photo, a person has edited this one.
            is_rewritten = MODEL not in authors and any(MODEL in each for each in times.values())
            sources[caption] = DRAFT if is_rewritten else MODEL
        elif marked and (DRAFT in authors or PERSON not in authors):
            sources[caption] = marked
        elif ours:
            sources[caption] = ours[0]
    return sources


def _unless_overwritten(photos: list[Photo], known: list[Times]) -> list[Photo]:
    """If model output has overwritten most human captions, stop scoring against ones it also wrote.

    Otherwise only the captions that it got right would remain references, and it would look
    perfect. `known` says who wrote each photo's captions, and when.
    """
    replaced, untouched, repeated = 0, 0, []
    for index, (photo, times) in enumerate(zip(photos, known, strict=True)):
        if not photo.references:
            theirs = {text for text, authors in times.items() if PERSON in authors}
            replaced += bool(theirs.difference(map(digest, photo.captions)))
        elif times and all(MODEL in times.get(digest(text), ()) for text in photo.references):
            repeated.append(index)
        else:
            untouched += 1
    # With no earlier run to compare with, suspect this if the model also wrote every reference.
    has_run = any(a.get(PERSON) == authorship.IN_THE_DATA for its in known for a in its.values())
    is_all_ours = not (has_run or untouched) and len(repeated) < len(photos)
    for index in repeated if replaced > untouched or is_all_ours else ():
        drafts = dict.fromkeys(photos[index].references, DRAFT)
        photos[index] = replace(photos[index], sources=photos[index].sources | drafts)
    return photos


def _hashes(paths: list[str], home: Path, files: Files) -> dict[str, str]:
    from captions.photos.normalise import PhotoError, read_file  # loads Pillow
    from captions.photos.pictures import Pictures

    pictures = Pictures(home, may_write=False)

    def hashed(path: str) -> str:
        with suppress(PhotoError):  # the survey reports it
            return pictures.identify(read_file(path, files))[: authorship.PHOTO_DIGITS]
        return ""

    paths = sorted(paths, key=embedded.order)
    with ThreadPoolExecutor(_THREADS) as pool:
        return dict(zip(paths, pool.map(hashed, paths), strict=True))


def _reviewed(home: Path) -> Iterator[Attribution]:
    given = verdicts.Verdicts(home / verdicts.FOLDER)
    for file_hash in list(given.latest()):
        photo, author = file_hash[: authorship.PHOTO_DIGITS], PERSON
        for line in given.lines(file_hash):
            time = 1.0
            with suppress(ValueError):
                time = datetime.fromisoformat(line.time).timestamp()
            if line.model_caption:
                author = DRAFT
                yield Attribution(photo, digest(line.model_caption), MODEL, time)
            if line.gives_caption and line.caption:
                yield Attribution(photo, digest(line.caption), author, time)


def _earlier_data(home: Path) -> Iterator[Attribution]:
    """Yield the human captions in earlier runs' TFRecords, if the home has no record of authors."""
    from captions.readers.containers import tfrecord

    if any(line.time == authorship.IN_THE_DATA for line in authorship.lines(home)):
        return
    for shard in home.glob("artifacts/CaptionExampleGen/captions/*/Split-*/*.tfrecord"):
        with suppress(InputError, OSError):  # a damaged or pruned cache
            for row in tfrecord.rows_of_shard(shard):
                photo = row["hash"][: authorship.PHOTO_DIGITS]
                for caption in as_list(row["captions"]):
                    yield Attribution(photo, digest(caption), PERSON, authorship.IN_THE_DATA)
