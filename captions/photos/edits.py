"""This module detects that one photo is a cropped, mirrored or watermarked copy of another.

The two photos are aligned, and must then agree in most patches that have any detail. Photos of
similar things, or of one product in two colours, do not agree.
"""

import io
import itertools

import numpy as np
from PIL import Image, ImageOps

LEAST_SIDE = 100  # a smaller photo has too little detail to tell a crop from a look-alike
_SIDE, _PATCH = 64, 8  # pixels on a side of the compared image, and of one patch
_FIRST_CUTS, _MOST_CUT = (0.0, 0.1, 0.2), 0.3  # as shares of a side, at each edge
_STEPS = (0.04, 0.02, 0.01, 0.005, 0.0025)
_MAX_COARSE_ERROR = 25  # a mean difference, of 255, above which no finer fit is tried
_DETAIL, _NOISE, _SLACK = 6, 4, 0.25  # levels of 255, and a share of a patch's deviation
_LEAST_PATCHES, _AGREEING = 10, 0.55

Cuts = tuple[float, ...]  # left, top, right, bottom


def thumbnail(photo: bytes) -> Image.Image | None:
    with Image.open(io.BytesIO(photo)) as image:
        if min(image.size) < LEAST_SIDE:
            return None
        drafted = image.draft(None, (4 * _SIDE, 4 * _SIDE))  # a JPEG decodes at a fraction
        size, box = (2 * _SIDE, 2 * _SIDE), drafted[1] if drafted else None
        return image.convert("RGB").resize(size, Image.Resampling.LANCZOS, box)


def is_edit(one: Image.Image, other: Image.Image) -> bool:
    return agreement(one, other) >= _AGREEING


def agreement(one: Image.Image, other: Image.Image) -> float:
    ways = [(a, c) for a, b in ((one, other), (other, one)) for c in (b, ImageOps.mirror(b))]
    tried = [(*_coarse_fit(*way), way) for way in ways]
    best = [
        each for each in sorted(tried, key=lambda each: each[0])[:2] if each[0] < _MAX_COARSE_ERROR
    ]
    return max((_agreeing(*way, _fine_fit(*way, cuts)) for _, cuts, way in best), default=0.0)


def _coarse_fit(whole: Image.Image, part: Image.Image) -> tuple[float, Cuts]:
    small, wanted = whole.convert("L").reduce(4), _pixels(part.convert("L"), 12)
    every = itertools.product(_FIRST_CUTS, repeat=4)
    return min((float(abs(_pixels(small, 12, cuts) - wanted).mean()), cuts) for cuts in every)


def _fine_fit(whole: Image.Image, part: Image.Image, cuts: Cuts) -> Cuts:
    whole, wanted = whole.convert("L"), _pixels(part.convert("L"), 32)

    def difference(cuts: Cuts) -> float:
        return float(abs(_pixels(whole, 32, cuts) - wanted).mean())

    least = difference(cuts)
    for step in _STEPS:
        before = None
        while before != cuts:
            before = cuts
            for edge, change in itertools.product(range(4), (step, -step)):
                cut = min(max(cuts[edge] + change, 0), _MOST_CUT)
                moved = (*cuts[:edge], cut, *cuts[edge + 1 :])
                if (found := difference(moved)) < least:
                    least, cuts = found, moved
    return cuts


def _agreeing(whole: Image.Image, part: Image.Image, cuts: Cuts) -> float:
    def patches(pixels: np.ndarray) -> np.ndarray:  # [patches, pixels, 3]
        count = _SIDE // _PATCH
        grid = pixels.reshape(count, _PATCH, count, _PATCH, 3)
        return grid.swapaxes(1, 2).reshape(count**2, -1, 3)

    a, b = patches(_pixels(whole, _SIDE, cuts)), patches(_pixels(part, _SIDE))
    detail = np.minimum(a.std(1).max(1), b.std(1).max(1))
    apart = np.sqrt(((a - b) ** 2).mean(1)).max(1)
    tint = (a - b).mean(1).std(1)  # how far the channels have moved apart
    agrees = ((apart < _NOISE + _SLACK * detail) & (tint < _NOISE))[detail > _DETAIL]
    return float(agrees.mean()) if len(agrees) >= _LEAST_PATCHES else 0.0


def _pixels(image: Image.Image, side: int, cuts: Cuts = (0, 0, 0, 0)) -> np.ndarray:
    left, top, right, bottom = (image.width * cut for cut in cuts)
    box = left, top, image.width - right, image.height - bottom
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR, box), np.float32)
