"""Accept photos from Python callers as paths, bytes, Pillow images, arrays or a DataFrame."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from captions.errors import InputError
from captions.readers.columns import given_context
from captions.settings import DataSettings
from showtell.inference.frames import FrameFile, is_frame
from showtell.inference.items import Held, Item, read_items

Given = str | Path | bytes | Image.Image | np.ndarray
Contexts = Mapping[str, Any] | Iterable[Mapping[str, Any]] | None
_HOW = "context={{{!r}: VALUE}}"


def as_items(
    photos: Given | Iterable[Given],
    columns: Sequence[str],
    context: Contexts,
    settings: DataSettings | None,
    usual_column: str | None,
) -> list[Item]:
    """List the photos to caption, each with the column values that `context` gives for it."""
    if not (context is None or isinstance(context, Mapping)):
        items = as_items(photos, (), None, settings, usual_column)
        rows = list(context) if isinstance(context, Iterable) else []
        if len(rows) != len(items) or not all(isinstance(row, Mapping) for row in rows):
            raise InputError(f"context must be a dict, or a list of {len(items):,} dicts.")
        own = (given_context(row, columns, _HOW, f"photo {n}") for n, row in enumerate(rows))
        return [replace(i, context=its, labels=its) for i, its in zip(items, own, strict=True)]
    if is_frame(photos):
        file = FrameFile(photos)
        data = file.with_photo_folder(settings or DataSettings())
        paths = [file.path] if len(photos) else []
        return read_items(paths, columns, context, data, file, usual_column, _HOW)
    given = [photos] if isinstance(photos, Given) or not isinstance(photos, Iterable) else photos
    given, items = list(given), []
    if all(isinstance(photo, str | Path) for photo in given):
        return read_items(map(str, given), columns, context, settings, None, usual_column, _HOW)
    for number, photo in enumerate(given):
        if isinstance(photo, str | Path):
            items += read_items([photo], columns, context, settings, None, usual_column, _HOW)
            continue
        its = given_context(context or {}, columns, _HOW)
        for held in _in_memory(photo, number):
            items.append(replace(Item.of("", its, held=held), id=str(len(items))))
    return items


def _in_memory(photo: Any, number: int) -> Iterator[Held]:
    if isinstance(photo, bytes | Image.Image):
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
