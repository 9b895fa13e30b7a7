"""This module decides each photo's split: the one that the data names, or else one by its hash."""

import hashlib
import re
from collections.abc import Sequence

from captions.records import Photo
from captions.settings import USUAL_EVAL_SHARE, DataSettings
from captions.storage.files import base_name

# Sizes count groups of photos. Two thirds of 78 calibrate, and 52 certify 0.9 with two errors.
_FIRST_EVAL = 78
_AMPLE_EVAL = 225  # once eval has this many groups, its share falls as the data grows
_MOST_HELD_OUT = 0.3

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("eval", "evaluation", "val", "valid", "validation", "dev"), "eval"),
    **dict.fromkeys(("test", "testing"), "test"),
}

# Files that list the photos of one split, as Flickr8k and Flickr30k Entities have them.
SPLIT_LISTS = {
    "Flickr_8k.trainImages.txt": "train",
    "Flickr_8k.devImages.txt": "eval",
    "Flickr_8k.testImages.txt": "test",
    **{f"{name}.txt": split for name, split in SPLIT_NAMES.items()},
}
_LIST = re.compile(rf"(.*?)({'|'.join(sorted(SPLIT_NAMES, key=len)[::-1])})([^/]*\.txt)", re.I)


def list_splits(paths: Sequence[str]) -> dict[str, str]:
    """Map each file that lists a split's photos, such as `train.txt`, to the name of the split."""
    found = {path: _LIST.fullmatch(base_name(path)) for path in paths}
    named = {path: (SPLIT_NAMES[m[2].lower()], m[1], m[3]) for path, m in found.items() if m}
    kinds = set(named.values())
    sets = {(before, after) for split, before, after in kinds if split != "train"}
    return {
        path: SPLIT_LISTS.get(base_name(path), split)
        for path, (split, before, after) in named.items()
        if base_name(path) in SPLIT_LISTS
        or (("train", before, after) in kinds and (before, after) in sets)
    }


def split_in_path(path: str) -> str | None:
    """Return the split named in a path such as `captions_val2017.json` or `train/metadata.csv`."""
    for part in reversed(path.split("/")):
        words = map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+", part))
        named = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
        if named:
            return named.pop() if len(named) == 1 else None
    return None


def group_of(photo: Photo, settings: DataSettings) -> str:
    value = "" if photo.split else photo.labels.get(settings.group_by or "")
    return f"{settings.group_by} {value}" if value else photo.product


def one_of_each_group(photos: Sequence[Photo], settings: DataSettings) -> list[Photo]:
    """Return the human-captioned photos, keeping one for each product or data.group_by value."""
    usable = (photo for photo in photos if photo.references)
    return list({group_of(p, settings) or number: p for number, p in enumerate(usable)}.values())


def drawn(photos: Sequence[Photo], settings: DataSettings) -> int:
    """Count the photos whose split is chosen by hash. A product's or scene's photos count once."""
    free = [photo for photo in photos if not photo.split and "train" in photo.choices]
    return len(one_of_each_group(free, settings))


def with_eval_share(
    settings: DataSettings, photos: Sequence[Photo], earlier: float | None
) -> DataSettings:
    """Choose `eval_share` if it is unset, so that even a small data set can certify a precision.

    The share never rises above an `earlier` run's, or trained photos would move into `eval`.
    """
    if settings.eval_share or not (count := drawn(photos, settings)):
        return settings
    share = min(earlier, _AMPLE_EVAL / count) if earlier else _FIRST_EVAL / count
    most = min(_MOST_HELD_OUT, (1 - settings.test_share) / 2)
    return settings.model_copy(update={"eval_share": max(min(share, most), USUAL_EVAL_SHARE)})


def assign(photo: Photo, content_hash: str, settings: DataSettings) -> str:
    """Return a photo's split. It depends on no other photo, so it stays fixed as the data grows."""
    if photo.split:
        return photo.split
    key = photo.labels.get(settings.group_by or "") or content_hash
    draw = int.from_bytes(hashlib.sha256(key.encode()).digest()[:6], "big") / 2**48
    if "train" not in photo.choices:
        return "eval" if draw < 0.5 else "test"
    if draw < (settings.eval_share or USUAL_EVAL_SHARE):
        return "eval"
    # Test is drawn from the other end, so that changing one share leaves the other split alone.
    return "test" if "test" in photo.choices and draw >= 1 - settings.test_share else "train"
