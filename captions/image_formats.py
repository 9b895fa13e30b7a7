"""Pillow, set up for the formats that a photo may have."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import pillow_heif
from PIL import Image, PngImagePlugin, features

from captions.errors import ShowtellError

# Named, because Pillow would hand some other formats to outside programs.
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "HEIF"]
if "avif" in features.get_supported_modules():
    FORMATS.append("AVIF")

# Pillow refuses a PNG whose colour profile is larger than this, which is 1 MB by default.
PngImagePlugin.MAX_TEXT_CHUNK = 16 * 2**20

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # of odd EXIF, naming no photo


@contextmanager
def unless_damaged() -> Iterator[None]:
    """Metadata that cannot be parsed counts as absent."""
    try:
        yield
    except (MemoryError, ShowtellError):  # such as a bucket's outage
        raise
    except Exception:  # Pillow's parsers raise many kinds
        return
