"""What Python callers may pass as photos."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from captions.errors import InputError
from showtell.inference.captioning import Source, find_photos

Given = str | Path | bytes | Image.Image | np.ndarray


def as_sources(photos: Given | Iterable[Given]) -> list[Source]:
    given = [photos] if isinstance(photos, Given) or not isinstance(photos, Iterable) else photos
    return [source for number, each in enumerate(given) for source in _expand(each, number)]


def _expand(photo: Any, number: int) -> Iterator[Source]:
    if isinstance(photo, str | Path):
        yield from find_photos([photo])
    elif isinstance(photo, bytes | Image.Image):
        yield photo
    elif isinstance(photo, np.ndarray):
        yield from (_image(each, number) for each in (photo if photo.ndim == 4 else [photo]))
    else:
        raise InputError(
            f"Photo {number} is a {type(photo).__name__}. Give a path, a file's bytes, a Pillow "
            "image or a NumPy array."
        )


def _image(pixels: np.ndarray, number: int) -> Image.Image:
    if pixels.dtype != np.uint8:
        raise InputError(
            f"Photo {number} is an array of {pixels.dtype}, whose range is unknown. Give uint8, "
            "such as (array * 255).round().astype('uint8') for values from 0 to 1."
        )
    if pixels.ndim < 2 or pixels.shape[2:] not in [(), (1,), (3,), (4,)] or not pixels.size:
        raise InputError(
            f"Photo {number} is an array of shape {pixels.shape}. Give (height, width) or "
            "(height, width, channels), with 1, 3 or 4 channels."
        )
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
