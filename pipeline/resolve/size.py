"""This module measures the size of a run's data from its annotations, without opening photos."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from captions.evidence import verdicts
from captions.photos import reviewed
from captions.readers import teacher
from captions.readers.splits import one_of_each_group, with_eval_share
from captions.records import Photo
from captions.settings import USUAL_EVAL_SHARE, DataSettings
from captions.text.tokenizer import tokenize
from components.beam.storage import AnyFiles
from pipeline.home import splits
from pipeline.home.folder import Home
from trainer.model.family import DataSize

SCENES = 1500  # how many synthetic scenes a run without data trains on


def measure(data: DataSettings, home: Home) -> tuple[DataSize, bool]:
    """Return the data's size, and whether it has captions from outside `showtell review`."""
    if data.path is None:
        return DataSize(SCENES, captions=SCENES), True
    current = verdicts.current(home.reviews)
    # Do not warn here, because CaptionExampleGen reports the same problems later.
    found = reviewed.load(data, AnyFiles(), current, warn=False, home=home.path)
    photos = found.photos
    shares = with_eval_share(data, photos, splits.read(home).eval_share)
    # Add only held-out verdicts, since others may be for photos that were already counted.
    added = [reviewed.as_photo(each) for each in current if each.held_out or not photos]
    groups = size_of(one_of_each_group([*photos, *added], data), shares).eval
    theirs = {photo.path for photo in photos}
    with_taught = teacher.added_to(found, data, AnyFiles()).photos
    added += [replace(p, split="train") for p in with_taught if p.path not in theirs]
    size = size_of([*photos, *added], shares)._replace(eval_groups=groups)
    return size, bool(photos) or not current


def size_of(photos: Sequence[Photo], data: DataSettings) -> DataSize:
    """Estimate the size of each split. Unassigned photos are divided by the split ratios."""
    counts, captions = dict.fromkeys(("train", "eval", "test"), 0.0), 0.0
    for photo in photos:
        if photo.split or "train" not in photo.choices:
            names = [photo.split] if photo.split else photo.choices
            shares = dict.fromkeys(names, 1 / len(names))
        else:
            test_share = data.test_share if "test" in photo.choices else 0.0
            shares = {"eval": data.eval_share or USUAL_EVAL_SHARE, "test": test_share}
            shares["train"] = 1 - sum(shares.values())
        for name, share in shares.items():
            counts[name] += share
        captions += shares.get("train", 0) * len(photo.captions)
    sample = photos[:: len(photos) // 2000 + 1]
    lengths = [len(tokenize(caption)) for photo in sample for caption in photo.captions] or [1]
    train, held_out, test = map(round, counts.values())
    return DataSize(train, held_out, test, round(captions), fmean(lengths), max(lengths))
