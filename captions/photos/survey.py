"""This module opens every photo of a data set and summarises it, for a run or `showtell check`."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from captions import progress
from captions.errors import InputError
from captions.evidence.verdicts import FOLDER, Verdict, marked_wrong
from captions.photos import copies, embedded, placement, reviewed
from captions.photos.identity import PhotoIds, content_hash
from captions.photos.normalise import (
    PhotoError,
    identity_bytes_of_format_1,
    normalise,
    picture_digest,
    read_file,
)
from captions.photos.pictures import Pictures
from captions.readers import teacher
from captions.readers.source import examples
from captions.readers.splits import assign, group_of, with_eval_share
from captions.records import SPLITS, Cause, Checked, DataSet, Photo, Skip
from captions.settings import DataSettings, VocabularySettings
from captions.storage.files import Files, LocalFiles
from captions.text.lengths import outsize_above
from captions.text.tokenizer import tokenize
from captions.text.vocabulary import kept_words, unknown_rate

_THREADS = 4
_BATCH = 256
_CHANGED = "the file has changed since it was reviewed"
_ONLY_DRAFTS = "it is held out, and its captions are a model's drafts, so they cannot be references"

InspectMany = Callable[[list[Photo]], Iterable[Checked | Skip]]


class Survey:
    """A data set whose photos have all been opened and placed in splits."""

    def __init__(
        self,
        dataset: DataSet,
        results: Sequence[Checked | Skip],
        settings: DataSettings,
        vocabulary: VocabularySettings,
        verdicts: Sequence[Verdict],
    ) -> None:
        self.format, self.spans = dataset.format, dataset.spans
        self.notes, self.options = dataset.notes, dataset.options
        self.settings, self.vocabulary = settings, vocabulary
        self.checked = [result for result in results if isinstance(result, Checked)]
        self.checked.sort(key=lambda one: (SPLITS.index(one.split), one.photo.id))
        self.taught = [one for one in self.checked if one.photo.is_taught]
        self._theirs = [one for one in self.checked if not one.photo.is_taught]
        self.photos = [one.photo for one in self._theirs]  # those that people captioned
        self.splits = {name: [one for one in self.checked if one.split == name] for name in SPLITS}
        self.skipped = [*dataset.skipped, *(each for each in results if isinstance(each, Skip))]
        self.skipped.sort(key=lambda skip: (skip.item, skip.reason))
        self.reviews = reviewed.count(verdicts, self.checked)  # what became of the verdicts
        words = {name: Counter[str]() for name in SPLITS}
        self.word_counts, self.eval_word_counts = words["train"], words["eval"]
        self.lengths: list[int] = []  # the number of tokens in each caption, in rising order
        for one in self.checked:
            for caption in one.photo.captions:
                tokens = tokenize(caption, vocabulary.keep_case)
                words[one.split].update(tokens)
                self.lengths.append(len(tokens))
        self.lengths.sort()

    def summary(self) -> dict[str, Any]:
        known = kept_words(self.word_counts, self.vocabulary)
        lengths = self.lengths or [0]
        return {
            "format": self.format,
            "drops": list(self.spans),
            "splits": {
                name: {"images": len(photos), "captions": _captions(photos)}
                for name, photos in self.splits.items()
            },
            "skipped": [{"item": skip.item, "reason": skip.reason} for skip in self.skipped],
            "vocabulary": {
                "size": len(known),
                "unknown_rate": unknown_rate(self.word_counts, known),
                "eval_unknown_rate": unknown_rate(self.eval_word_counts, known),
            },
            "caption_length": {
                "mean": fmean(lengths),
                "min": lengths[0],
                "median": lengths[len(lengths) // 2],
                "p99": lengths[len(lengths) * 99 // 100],
                "max": lengths[-1],
            },
            "outsize_captions": self.outsize_captions(),
            "duplicates": self.duplicates(),
            "reviews": self.reviews,
            "taught": {"images": len(self.taught), "captions": _captions(self.taught)},
        }

    def samples(self, count: int) -> list[dict[str, Any]]:
        """Return `count` evenly spaced photos, with their captions as a run will store them."""
        count, keep_case = min(count, len(self._theirs)), self.vocabulary.keep_case
        return [
            {
                "id": one.photo.id,
                "file": one.photo.path,
                "split": one.split,
                "captions": list(one.photo.captions),
                "tokens": [len(tokenize(caption, keep_case)) for caption in one.photo.captions],
            }
            for one in (self._theirs[n * len(self._theirs) // count] for n in range(count))
        ]

    def repeated_captions(self) -> dict[str, Any]:
        """Return the share of duplicate captions. If high, the caption column may be wrong."""
        counts = Counter(caption for photo in self.photos for caption in photo.captions)
        commonest, most = counts.most_common(1)[0] if counts else (None, 0)
        share = 1 - len(counts) / counts.total() if counts else 0.0
        return {"share": share, "commonest": commonest if most > 1 else None}

    def outsize_captions(self) -> list[dict[str, Any]]:
        limit = outsize_above(self.lengths)
        found = [
            (len(tokenize(caption, self.vocabulary.keep_case)), photo.id)
            for photo in self.photos
            for caption in photo.captions
            if self.lengths[-1] > limit and len(caption) > limit
        ]
        return [{"item": id, "tokens": n} for n, id in sorted(found, reverse=True) if n > limit]

    def copies(self) -> list[list[Checked]]:
        return self._sets(lambda one: one.group or one.hash)

    def products(self) -> list[list[Checked]]:
        sets = self._sets(lambda one: group_of(one.photo, self.settings))
        return [same for same in sets if len({one.hash for one in same}) > 1]

    def _sets(self, key: Callable[[Checked], str]) -> list[list[Checked]]:
        sets = defaultdict(list)
        for one in self.checked:
            sets[key(one)].append(one)
        return [same for name, same in sets.items() if name and len(same) > 1]

    def groups(self) -> dict[str, int]:
        """Count each split's photos. A product's photos, or a photo's copies, count as one."""
        return {
            name: len({group_of(c.photo, self.settings) or c.group or c.hash for c in photos})
            for name, photos in self.splits.items()
        }

    def duplicates(self) -> list[dict[str, Any]]:
        return [
            {
                "ids": [checked.photo.id for checked in same],
                "splits": [checked.split for checked in same],
                "across_splits": len({checked.split for checked in same}) > 1,
                "identical": len({checked.hash for checked in same}) == 1,
            }
            for same in self.copies()
        ]

    def require_usable(self) -> None:
        """Raise InputError if too much of the data is skipped, or if train or eval is empty."""
        photos = self._theirs
        for what, whole, kept in (
            ("photos", True, len(photos)),
            ("captions", False, _captions(photos)),
        ):
            skips = [skip for skip in self.skipped if skip.whole_photo == whole and skip.fault]
            total = len(skips) + kept
            if skips and (not photos or len(skips) / total > self.settings.max_skipped):
                is_lost = any(skip.cause is Cause.PHOTO_NOT_FOUND for skip in skips)
                advice = " Fix or remove them, or raise data.max_skipped to train without them."
                if is_lost:
                    advice = " If the photos are elsewhere, set data.photo_folder."
                raise InputError(
                    f"{len(skips):,} of {total:,} {what} in {self.settings.path} would be skipped, "
                    f"and data.max_skipped allows {100 * self.settings.max_skipped:g}%. For "
                    f"example, {'; '.join(f'{s.item}: {s.reason}' for s in skips[:3])}. "
                    "To list them all, run `showtell check "
                    f"{shlex.quote(str(self.settings.path))}` with the same settings.{advice}"
                )
        if not photos:
            raise InputError(
                f"The annotations at {self.settings.path} name no photos. Check the path, and "
                "data.photo_column."
            )
        if self.settings.pseudo_labels and not self.taught:
            raise InputError(
                f"data.pseudo_labels: no photo of {self.settings.pseudo_labels} can be used for "
                "training. Have the teacher model caption other photos that no person has "
                "captioned, and that are not copies of an eval or test photo, or of the same "
                "product as one."
            )
        counts = ", ".join(f"{name} {len(split):,}" for name, split in self.splits.items())
        why = ""
        if any(checked.group for checked in photos) or self.products():
            why = (
                " Near-duplicates share a split, as do the photos of one product. They stay in "
                "train once a model has learned from one of them. A new --home splits them afresh."
            )
        if any(checked.photo.sources for checked in photos):
            why += " Captions that began as a model's draft are only for training."
        if self.format == reviewed.FORMAT and not (self.splits["train"] and self.splits["eval"]):
            raise InputError(f"Too few photos have been reviewed ({counts}). {reviewed.MORE}")
        for name, remedy in (
            ("train", "Add training photos. A file or folder named val or test is all held out."),
            ("eval", "Add photos, give some the split `val`, or raise data.eval_share." + why),
        ):
            if not self.splits[name]:
                raise InputError(
                    f"The {name} split of {self.settings.path} is empty ({counts}). {remedy}"
                )


def inspect(photo: Photo, files: Files, by_file: bool = True) -> Checked | Skip:
    """Open, validate and hash one photo, or return a Skip that says why it is unusable."""
    try:
        original = read_file(photo.path, files)
        data = normalise(original, keep_lossless=by_file)
    except PhotoError as error:
        return Skip(photo.path, str(error), fault=not photo.is_taught)
    digest = file_hash = content_hash(original)
    if (converted := data is not original) and not by_file:
        digest = content_hash(identity_bytes_of_format_1(original))
    return Checked(
        *(photo, digest, len(data), "", file_hash, converted, copies.fingerprint(data)),
        read_as=file_hash,
        picture=picture_digest(original),
    )


def place(
    inspected: Iterable[Checked | Skip],
    ids: PhotoIds,
    settings: DataSettings,
    verdicts: Sequence[Verdict] = (),
) -> list[Checked | Skip]:
    """Give each opened photo its id and split, and add reviewers' captions and photos."""
    pictures = Pictures(ids.home)
    known = {*ids.trained, *ids.placed, *ids.noted, *(verdict.file_hash for verdict in verdicts)}

    def identify(result: Checked | Skip) -> Checked | Skip:
        if isinstance(result, Skip):
            return result
        file_hash = pictures.find(result.picture, result.file_hash, known)
        identity = ids.of(file_hash, result.hash if result.converted else file_hash)
        split = assign(result.photo, identity, settings)
        return replace(result, hash=identity, file_hash=file_hash, split=split)

    results: list[Checked | Skip] = []
    taught: list[Checked] = []
    for one in map(identify, inspected):
        if isinstance(one, Checked) and one.photo.is_taught:
            taught.append(one)
        else:
            results.append(one)
    new = reviewed.new_photos(verdicts, (one for one in results if isinstance(one, Checked)))
    for photo in new:
        found = identify(inspect(photo, LocalFiles(), ids.by_file))
        results.append(_lost(photo, found.reason) if isinstance(found, Skip) else found)
    theirs = [one for one in results if isinstance(one, Checked)]
    # A teacher's photo affects the split of other photos only once a model has trained on it.
    learnt = [one for one in taught if one.hash in ids.trained]
    usable = placement.keep_together([*theirs, *learnt], ids, settings)
    usable = [one for one in usable if not one.photo.is_taught]
    skipped = [result for result in results if isinstance(result, Skip)]
    added: list[Checked | Skip] = []
    if taught:
        fingerprints = {one.hash: one.fingerprint for one in theirs}
        theirs = [replace(one, fingerprint=fingerprints[one.hash]) for one in usable]
        wrong = marked_wrong(ids.home / FOLDER) if ids.home else set()
        added = placement.teachable(taught, theirs, ids, settings, wrong)
    by_file = {verdict.file_hash: verdict for verdict in verdicts}
    usable = [
        reviewed.with_verdict(one, by_file.get(one.file_hash), settings.context) for one in usable
    ]
    placed = [
        _for_its_split(one) if one.photo.captions else _lost(one.photo, _CHANGED) for one in usable
    ]
    return [*placed, *added, *skipped]


def _for_its_split(one: Checked) -> Checked | Skip:
    """Keep only the human-written captions of an eval or test photo. Skip it if it has none."""
    if one.split == "train" or not one.photo.sources:
        return one
    if not one.photo.references:
        return Skip(one.photo.id, _ONLY_DRAFTS, fault=False)
    return replace(one, photo=replace(one.photo, captions=one.photo.references, sources={}))


def _lost(photo: Photo, reason: str) -> Skip:
    """Return the Skip for a reviewed photo whose copy in the home is missing or damaged."""
    cause = f"the home's copy of the reviewed photo {photo.id} cannot be used: {reason}"
    return Skip(photo.path, f"{cause}. Restore it from a backup, or review it again", fault=False)


def inspect_all(
    dataset: DataSet,
    settings: DataSettings,
    files: Files,
    ids: PhotoIds,
    verdicts: Sequence[Verdict] = (),
    inspect_many: InspectMany | None = None,
) -> list[Checked | Skip]:
    photos = sorted(dataset.photos, key=lambda photo: embedded.order(photo.path))
    inspected = inspect_many(photos) if inspect_many else _in_threads(photos, files, ids.by_file)
    return place(inspected, ids, settings, verdicts)


def _in_threads(photos: list[Photo], files: Files, by_file: bool) -> list[Checked | Skip]:
    results: list[Checked | Skip] = []
    with ThreadPoolExecutor(_THREADS) as pool:
        for start in range(0, len(photos), _BATCH):  # in batches, so that Ctrl-C is prompt
            batch = photos[start : start + _BATCH]
            results += pool.map(lambda photo: inspect(photo, files, by_file), batch)
            progress.advance("Checking photos", len(results), len(photos))
    return results


def check(
    settings: DataSettings,
    vocabulary: VocabularySettings,
    files: Files,
    ids: PhotoIds | None = None,
    verdicts: Sequence[Verdict] = (),
    home: Path | None = None,
    inspect_many: InspectMany | None = None,
) -> Survey:
    """Read the data, open every photo and assign splits. Warn of leaks between the splits."""
    dataset = teacher.added_to(reviewed.load(settings, files, verdicts, home=home), settings, files)
    ids = ids or PhotoIds()
    settings = with_eval_share(settings, dataset.photos, ids.eval_share)
    results = inspect_all(dataset, settings, files, ids, verdicts, inspect_many)
    found = Survey(dataset, results, settings, vocabulary, verdicts)
    if leaks := [" = ".join(d["ids"]) for d in found.duplicates() if d["across_splits"]]:
        progress.warn(
            f"Copies of one photo are in different splits: {examples(leaks)}. "
            "A held-out copy of a training photo is left out of the scores."
        )
    divided = [same for same in found.products() if len({one.split for one in same}) > 1]
    if divided:
        names = (
            " and ".join({one.split: f"{one.photo.id} ({one.split})" for one in same}.values())
            for same in divided
        )
        progress.warn(
            f"Photos of one product are in different splits, for {len(divided):,} products: "
            f"{examples(names, 3)}. A held-out photo is left out of the scores if its product is "
            "in train. Give each product one split."
        )
    if verdicts:
        progress.say(reviewed.describe(found.reviews))
    if found.taught:
        progress.say(teacher.describe(found.summary()["taught"]))
    return found


def _captions(photos: list[Checked]) -> int:
    return sum(len(checked.photo.captions) for checked in photos)
