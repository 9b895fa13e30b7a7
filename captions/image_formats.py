"""This module sets up Pillow for the image formats that showtell accepts."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import pillow_heif
from PIL import Image, PngImagePlugin, features

from captions.errors import ShowtellError

# The formats are listed because Pillow would run outside programs to open some others.
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "HEIF"]
if "avif" in features.get_supported_modules():
    FORMATS.append("AVIF")

# Raise Pillow's limit on the size of a PNG's colour profile, which is 1 MB by default.
PngImagePlugin.MAX_TEXT_CHUNK = 16 * 2**20

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # we use MAX_PIXELS
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # odd EXIF; names no photo


@contextmanager
def unless_damaged() -> Iterator[None]:
    """Ignore errors inside the block, so that metadata that cannot be parsed counts as absent."""
    try:
        yield
    except (MemoryError, ShowtellError):  # such as a bucket's outage
        raise
    except Exception:  # Pillow's parsers raise many kinds
        return
