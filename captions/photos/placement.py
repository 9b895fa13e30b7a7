"""Keeping near-duplicates in one split, so that no model is scored on a photo that it has seen."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from captions.photos import copies
from captions.photos.checked import Checked
from captions.photos.identity import PhotoIds
from captions.readers.splits import assign
from captions.records import SPLITS
from captions.settings import DataSettings


def keep_together(
    photos: Sequence[Checked], ids: PhotoIds, settings: DataSettings
) -> list[Checked]:
    """The same photos, with each group's members moved to one split where the data lets them."""
    found = copies.groups({one.hash: one.fingerprint for one in photos if one.fingerprint})
    group_of = {member: min(group) for group in found for member in group}
    members = defaultdict(list)
    for one in photos:
        members[group_of.get(one.hash)].append(one)
    targets = {name: _split_for(group, ids, settings) for name, group in members.items() if name}

    def placed(one: Checked) -> Checked:
        group = group_of.get(one.hash, "")
        # A photo that followed its copies into `train` stays there after they have gone.
        target = targets[group] if group else "train" * (ids.placed.get(one.hash) == "train")
        moves = target in one.photo.choices and not _is_fixed(one, settings)
        return replace(one, split=target if moves else one.split, group=group, fingerprint=b"")

    return list(map(placed, photos))


def to_remember(photos: Iterable[Checked], ids: PhotoIds, settings: DataSettings) -> dict[str, str]:
    """Changes to `PhotoIds.placed`: every drawn photo that is held out, or that was moved."""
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
    """Where any of them must be or has been, `train` first; else where one of them is drawn."""
    claims = {one.split if _is_fixed(one, settings) else ids.placed.get(one.hash) for one in group}
    if any(one.hash in ids.trained for one in group):
        claims.add("train")
    drawn = min(group, key=lambda one: one.hash).split
    return next((split for split in SPLITS if split in claims), drawn)
