"""This module keeps near-duplicates and photos of one product in one split, to avoid leakage."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from captions.photos import copies
from captions.photos.identity import PhotoIds
from captions.readers.splits import assign
from captions.records import SPLITS, Checked, Skip
from captions.settings import DataSettings

# An image that more products than this share, such as a size chart, belongs to none of them.
_MOST_PRODUCTS = 3
_LEAKS = "its teacher captions are not used, since it or a photo of its group is held out"
_WRONG = "its teacher captions are not used, since a reviewer marked one of its captions wrong"


def keep_together(
    photos: Sequence[Checked], ids: PhotoIds, settings: DataSettings
) -> list[Checked]:
    """Move near-duplicates, and photos of one product, into one split unless the data sets it."""
    placed = []
    for members in _linked(photos):
        target = _split_for(members, ids, settings)
        is_trained = any(one.hash in ids.trained for one in members)
        for one in members:
            stays = one.photo.split if is_trained else _is_fixed(one, settings)
            moves = target in one.photo.choices and not stays
            placed.append(replace(one, split=target) if moves else one)
    return placed


def teachable(
    taught: Sequence[Checked],
    theirs: Sequence[Checked],
    ids: PhotoIds,
    settings: DataSettings,
    wrong: Container[str],
) -> list[Checked | Skip]:
    """Put a teacher model's photos (`taught`) in `train`, skipping any that leak a held-out photo.

    `theirs` are the photos with people's captions, with their splits and fingerprints. `wrong` has
    the file hashes of the photos that have a caption which a reviewer marked wrong.
    """

    def scene(one: Checked) -> str:
        return one.photo.labels.get(settings.group_by or "", "")

    def is_held_out(one: Checked) -> bool:
        split = one.photo.split or ids.placed.get(one.hash) if one.photo.is_taught else one.split
        return split in ("eval", "test")

    everything = [*theirs, *taught]
    scenes = {scene(one) for one in everything if is_held_out(one)} - {""}
    seen = {key for one in theirs for key in (one.hash, one.picture)}
    results: list[Checked | Skip] = []
    for members in _linked(everything):
        would_leak = any(is_held_out(one) or scene(one) in scenes for one in members)
        captioned = {one.group for one in members if one.group and not one.photo.is_taught}
        for one in (one for one in members if one.photo.is_taught):
            if one.hash in seen or one.picture in seen or one.group in captioned:
                continue  # prefer a person's caption, and use a repeated photo only once
            seen.add(one.hash)
            if would_leak or one.file_hash in wrong:
                results.append(Skip(one.photo.path, _LEAKS if would_leak else _WRONG, fault=False))
            else:
                results.append(replace(one, split="train", photo=replace(one.photo, split="train")))
    return results


def _linked(photos: Sequence[Checked]) -> list[list[Checked]]:
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    found = copies.groups({one.hash: one.fingerprint for one in photos if one.fingerprint})
    group_of = {member: min(group) for group in found for member in group}
    photos = [replace(one, group=group_of.get(one.hash, ""), fingerprint=b"") for one in photos]
    products = defaultdict(set)
    for one in (one for one in photos if one.photo.product):
        products[one.group or one.hash].add(one.photo.product)
    shared = {picture for picture, its in products.items() if len(its) > _MOST_PRODUCTS}
    joined = DisjointSet(one.group or one.hash for one in photos)
    firsts: dict[str, str] = {}
    for picture in products.keys() - shared:
        for product in products[picture]:
            joined.merge(picture, firsts.setdefault(product, picture))
    sets = defaultdict(list)
    for one in photos:
        if (picture := one.group or one.hash) in shared:
            one = replace(one, photo=replace(one.photo, product=""))
        sets[joined[picture]].append(one)
    return list(sets.values())


def to_remember(photos: Iterable[Checked], ids: PhotoIds, settings: DataSettings) -> dict[str, str]:
    """Return the splits to store for later runs, by photo hash. "" deletes a stored split.

    A photo needs no entry if the data names its split, or if it is in `train` by its own hash.
    """
    placed = {}
    for one in photos:
        if _is_fixed(one, settings):
            continue
        if not one.split == assign(one.photo, one.hash, settings) == "train":
            placed[one.hash] = one.split
        elif one.hash in ids.placed:
            placed[one.hash] = ""
    return placed


def _is_fixed(one: Checked, settings: DataSettings) -> bool:
    return bool(one.photo.split or one.photo.labels.get(settings.group_by or ""))


def _split_for(group: Sequence[Checked], ids: PhotoIds, settings: DataSettings) -> str:
    """Choose the split for related photos: one already assigned (`train` wins), else by hash."""
    claims = {one.split if _is_fixed(one, settings) else ids.placed.get(one.hash) for one in group}
    if any(one.hash in ids.trained for one in group):
        claims.add("train")
    if len({one.hash for one in group}) == 1 and group[0].photo.references:
        claims &= {"train"}  # a photo that was moved to `train` stays after its copies are gone
    has_references = any(one.photo.references for one in group)  # drafts alone cannot evaluate
    drawn = min(group, key=lambda one: one.hash).split if has_references else "train"
    return next((split for split in SPLITS if split in claims), drawn)
