"""This module finds near-duplicates: one photo saved at another size, quality or format.

Perceptual hashes find the candidates. They cannot tell a copy from a look-alike, such as the same
product in another colour, so small thumbnails decide.
"""

import io
from collections.abc import Iterator, Mapping

import imagehash
import numpy as np
from PIL import Image

_SIDE, _COLOUR_SIDE = 48, 8
_FIELDS = np.dtype(
    [
        ("bands", "u2", 8),  # pHash and dHash. Copies nearly always share one of their quarters.
        ("size", "u4", 2),
        ("colour", "u1", (_COLOUR_SIDE**2, 3)),
        ("grey", "u1", _SIDE**2),
    ]
)
# Copies may differ by this many levels of 255, in mean colour and in any pixel of a thumbnail.
# Look-alikes from one studio have the same size, so at equal sizes only JPEG noise is allowed.
_MEAN, _SAME_SIZE, _RESIZED_COLOUR, _RESIZED_GREY = 2.5, 8, 10, 18
_SMALL_SIDE, _MOST_LEEWAY = 160, 2.5  # small photos have noisier thumbnails, so get more leeway
_MOST_LEEWAY_AT_ONE_SIZE = 1.5  # any more, and a small shape that has moved by a pixel would pass
_NEIGHBOURS = 16  # photos compared among those with equal hashes, which keeps the time linear
_PAIRS_AT_ONCE = 2**12


def fingerprint(photo: bytes) -> bytes:
    with Image.open(io.BytesIO(photo)) as image:
        size = np.array(image.size, "u4")
        drafted = image.draft(None, (3 * _SIDE, 3 * _SIDE))  # a JPEG decodes at a fraction
        box = drafted[1] if drafted else None
        small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box).convert("RGB")
    grey = small.convert("L")
    bits = np.packbits([imagehash.phash(grey).hash, imagehash.dhash(grey).hash])
    parts = (bits, size, small.reduce(_SIDE // _COLOUR_SIDE), grey)
    return b"".join(part.tobytes() for part in parts)


def groups(fingerprints: Mapping[str, bytes]) -> list[list[str]]:
    from scipy.cluster.hierarchy import DisjointSet  # slow to import; workers never need it

    keys = sorted(fingerprints)
    if len(keys) < 2:
        return []
    photos = np.frombuffer(b"".join(fingerprints[key] for key in keys), _FIELDS)
    codes = np.unique(np.concatenate([pair @ [len(keys), 1] for pair in _candidates(photos)]))
    pairs = np.stack(np.divmod(codes, len(keys)), 1)  # [pairs, 2], each once
    batches = np.array_split(pairs, len(pairs) // _PAIRS_AT_ONCE + 1)
    pairs = pairs[np.concatenate([_are_copies(*photos[batch.T]) for batch in batches])]
    joined = DisjointSet(np.unique(pairs).tolist())
    for one, other in pairs.tolist():
        joined.merge(one, other)
    return [[keys[index] for index in sorted(members)] for members in joined.subsets()]


def _candidates(photos: np.ndarray) -> Iterator[np.ndarray]:
    """Yield index pairs [n, 2] of photos with similar colours and partly equal image hashes."""
    means = photos["colour"].mean(1)  # [photos, 3]
    for number, band in enumerate(photos["bands"].T):
        order = np.lexsort([means[:, number % 3], band])
        for distance in range(1, _NEIGHBOURS + 1):
            a, b = order[:-distance], order[distance:]
            near = (band[a] == band[b]) & (abs(means[a] - means[b]).max(1) <= _MEAN)
            yield np.sort(np.stack([a[near], b[near]], 1))


def _are_copies(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    colour, grey = (abs(a[name].astype("i2") - b[name]) for name in ("colour", "grey"))
    resized = (a["size"] != b["size"]).any(1)
    leeway = np.clip(_SMALL_SIDE / np.minimum(a["size"], b["size"]).min(1), 1, _MOST_LEEWAY)
    same_size = _SAME_SIZE * np.minimum(leeway, _MOST_LEEWAY_AT_ONE_SIZE)
    return (colour.max((1, 2)) <= np.where(resized, _RESIZED_COLOUR * leeway, same_size)) & (
        grey.max(1) <= np.where(resized, _RESIZED_GREY * leeway, same_size)
    )
