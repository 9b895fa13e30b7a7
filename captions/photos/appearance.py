"""This module makes a photo look as a viewer shows it: upright, 8-bit sRGB and opaque."""

import io
import itertools
import re
from functools import lru_cache
from typing import cast

from PIL import ExifTags, Image, ImageChops, ImageCms, ImageStat

from captions.image_formats import unless_damaged

_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_NEARLY_WHITE = 240
_GREY = (96, 96, 96)  # shows white artwork, and any black outline that it has


def turn(image: Image.Image) -> Image.Transpose | None:
    if image.format == "PNG":
        image.load()  # EXIF may follow the pixels; load them here so that damage to them raises
    with unless_damaged():
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def is_deep(image: Image.Image) -> bool:
    """Whether the file has 16 bits per channel. Call this before Pillow loads a colour image."""
    stored = str(getattr(image, "tile", ""))
    return image.mode.startswith("I") or re.search(r"RGBA?;16[BLN]", stored) is not None


def in_8_bits(image: Image.Image) -> Image.Image:
    """Scale a 16-bit image to 8 bits. Scanners and sensors may fill only the low 8 to 14 bits."""
    if image.mode.startswith("I"):
        image = image.convert("I")
        white = _white(cast(int, image.getextrema()[1]), 65535)
        return image.point(lambda level: level * 255 / white + 0.5).convert("L")
    white = _white(max(high for _, high in ImageStat.Stat(image).extrema[:3]), 255)
    levels = [min(255, level * 255 // white) for level in range(256)]
    return image.point([*levels * 3, *range(256)][: 256 * len(image.getbands())])


def to_srgb(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or None if the colour profile is absent, sRGB or unusable."""
    profile = image.info.get("icc_profile")
    if not isinstance(profile, bytes) or image.mode == "LAB":  # convert() handles Lab
        return None
    base = "L" if image.mode != "P" and Image.getmodebase(image.mode) == "L" else "RGB"
    return _transform(profile, "CMYK" if image.mode == "CMYK" else base)


def in_srgb(image: Image.Image, transform: ImageCms.ImageCmsTransform) -> Image.Image:
    if not image.has_transparency_data:
        return transform.apply(image.convert(transform.input_mode))
    image = image.convert("RGBA")
    converted = transform.apply(image.convert(transform.input_mode))
    converted.putalpha(image.getchannel("A"))
    return converted


def background(image: Image.Image) -> tuple[int, int, int]:
    """Return the colour to put behind a transparent image: white, or grey for white artwork."""
    alpha = image.getchannel("A")
    drawn = image.convert("L").histogram(alpha.point(lambda level: 255 * (level > 16)))
    has_background = ImageStat.Stat(alpha).mean[0] < 0.9 * 255
    is_white = sum(drawn[_NEARLY_WHITE:]) > 0.9 * sum(drawn)
    return _GREY if has_background and is_white else (255, 255, 255)


def _white(brightest: float, full: int) -> int:
    return next((w for w in (full >> n for n in (8, 6, 4, 2)) if w and brightest <= w), full)


@lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            ImageCms.Flags.BLACKPOINTCOMPENSATION,
        )
    except ImageCms.PyCMSError:
        return None
    # sRGB profiles have dozens of names, so recognise one by its leaving colours unchanged.
    colours = bytes(itertools.chain(*itertools.product(range(0, 256, 17), repeat=3)))
    probe = Image.frombytes("RGB", (64, 64), colours).convert(mode)
    change = ImageStat.Stat(ImageChops.difference(transform.apply(probe), probe.convert("RGB")))
    return transform if max(change.mean) > 1 else None
